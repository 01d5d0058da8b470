"""`attnbench run`"""

from __future__ import annotations

import argparse
from pathlib import Path

from attnbench._cli import options


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--env", default="current", help=f"{options.ENV_HELP} (default: current)")
    parser.add_argument("--out", type=Path, metavar="RUN.json", help="default: a new folder in attnbench-runs/")
    options.add_format(parser)
    options.add_known(parser)
    options.add_selection(parser)


def execute(args: argparse.Namespace) -> int:
    from attnbench._cli import stages
    from attnbench._diff import verdicts
    from attnbench._views.formats import render_run

    selection, known = stages.selection_from(args, sides=1), stages.known_from(args)
    stages.require_writable(args.out, [kernel.files[0].path for kernel in selection.kernels])
    [run] = stages.measure(
        [args.env], selection, lambda: [args.out] if args.out else stages.run_paths([args.env], None)
    )
    stages.emit(lambda colour: render_run(run, args.format, known, colour=colour), None)
    return verdicts.of_run(run, known).exit_code
