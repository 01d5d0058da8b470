"""`attnbench diff`"""

from __future__ import annotations

import argparse
from pathlib import Path

from attnbench._cli import collector, options


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="run files, the baseline first")
    options.add_format(parser)
    options.add_out(parser)
    options.add_rules(parser)


@collector.paused()
def execute(args: argparse.Namespace) -> int:
    from attnbench._cli import output
    from attnbench._cli.rules import rules_from
    from attnbench._compare.comparison import diff_runs
    from attnbench._report import reports
    from attnbench._report.foreign.files import load_own
    from attnbench._runner import run_files

    rules = rules_from(args)
    run_files.require_writable(args.out, [*args.runs, args.known])
    diff = diff_runs([load_own(path) for path in args.runs], rules)
    return output.show(reports.of_diff(diff, rules.known), args.format, args.out)
