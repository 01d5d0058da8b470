"""`attnbench compare`"""

from __future__ import annotations

import argparse
from pathlib import Path

from attnbench._cli import options
from attnbench._errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("environments", nargs="+", metavar="ENV", help=f"the baseline first: {options.ENV_HELP}")
    parser.add_argument("--runs", type=Path, metavar="DIR", help="for the run files (default: in attnbench-runs/)")
    options.add_format(parser)
    options.add_out(parser)
    options.add_rules(parser)
    options.add_selection(parser)
    options.add_placement(parser)


def execute(args: argparse.Namespace) -> int:
    from attnbench._cli import output, stages
    from attnbench._cli.rules import rules_from
    from attnbench._compare.comparison import diff_runs
    from attnbench._report import reports
    from attnbench._runner import run_files

    names = args.environments
    if len(names) < 2:
        raise InputError("compare needs two environments or more. `attnbench run --env ENV` runs one.")
    selection, rules = stages.selection_from(args, len(names)), rules_from(args)
    files = run_files.run_paths(names, args.runs) if args.runs else []
    run_files.require_writable(args.out, [*selection.kernel_paths, Path(args.suite), args.known])
    if args.out and args.out.resolve() in (file.resolve() for file in files):
        raise InputError(f"{args.out} is one of the run files, and the report would replace it. Choose another name.")
    runs = stages.measure_as_asked(args, names, selection, files, rules.threshold)
    return output.show(reports.of_diff(diff_runs(runs, rules), rules.known), args.format, args.out)
