"""`attnbench doctor`"""

from __future__ import annotations

import argparse

from attnbench._cli import options


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--env", default="current", help=f"{options.ENV_HELP} (default: current)")
    parser.add_argument("--device", default="auto", help="cpu, cuda[:N] or xpu[:N]")


def execute(args: argparse.Namespace) -> int:
    from attnbench._cli import stages
    from attnbench._envs.resolve import resolve
    from attnbench._report.doctor import health_text
    from attnbench._runner import doctor, progress
    from attnbench._suites.selection import Selection

    with progress.shown() as shown:
        report = doctor.examine(
            resolve(args.env, report=shown.say, needs=Selection(device=args.device).needs), args.device, shown
        )
    stages.emit(lambda colour: health_text(report, colour=colour), None)
    return report.verdict.exit_code
