"""`attnbench run`"""

from __future__ import annotations

import argparse
from pathlib import Path

from attnbench._cli import options


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--env", default="current", help=f"{options.ENV_HELP} (default: current)")
    parser.add_argument("--out", type=Path, metavar="RUN.json", help="default: a new folder in attnbench-runs/")
    parser.add_argument("--list", action="store_true", help="print the ids of the cases, and run nothing")
    options.add_format(parser)
    options.add_known(parser)
    options.add_require(parser)
    options.add_selection(parser)
    options.add_placement(parser)


def execute(args: argparse.Namespace) -> int:
    from attnbench._cli import output, stages
    from attnbench._cli.rules import known_from, required_from
    from attnbench._compare.speed import DEFAULT_THRESHOLD
    from attnbench._report import reports

    selection, known, required = stages.selection_from(args, sides=1), known_from(args), required_from(args)
    if args.list:
        cases = selection.planned_cases(gpu=_expects_gpu(args, selection.wanted_device))
        stages.emit(lambda _: "".join(f"{case}\n" for case in cases), None)
        return 0
    [run] = stages.measure_as_asked(args, [args.env], selection, [args.out] if args.out else [], DEFAULT_THRESHOLD)
    return output.show(reports.of_run(run, known, required), args.format, None)


def _expects_gpu(args: argparse.Namespace, device: str) -> bool:
    """Without torch, which would know. A named suite may be smaller on a CPU."""
    from attnbench._envs.gpu import detect_target

    if device != "auto" or args.devices:
        return "cpu" not in (device, *args.devices)
    return args.on == "slurm" or bool(detect_target())
