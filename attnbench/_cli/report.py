"""`attnbench report`"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from attnbench._cli import collector, options
from attnbench._errors import InputError
from attnbench._report import formats

if TYPE_CHECKING:
    from attnbench._report.reports import Report


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", type=Path, metavar="RUN", help="run files, or tritonbench's CSV or JSON")
    options.add_format(parser)
    options.add_out(parser)
    add("--plots", type=Path, metavar="DIR", help="also write each plot here, as an SVG file")
    add("--trend", action=argparse.BooleanOptionalAction, help="default: for runs of 3 days, or 3 of one environment")
    options.add_threshold(parser)
    options.add_known(parser)
    add("--across-devices", action="store_true", help="judge times although the hosts or GPUs differ")
    parser.set_defaults(fail_on=[], baseline="", require=[])
    parser.epilog = "The exit code is 0 once the report is written, whatever it says. `attnbench diff` is the gate."


@collector.paused()
def execute(args: argparse.Namespace) -> int:
    from attnbench._cli import stages
    from attnbench._runner import run_files

    run_files.require_writable(args.out, [*args.runs, args.known])
    if args.plots:
        run_files.require_writable(args.plots / "plot.svg")
    report, form = _report(args), formats.chosen(args.format, args.out)
    stages.emit(lambda colour: formats.render(report, form, colour=colour), args.out)
    if args.plots:
        _write_plots(report, args.plots)
    return 0


def _report(args: argparse.Namespace) -> Report:
    from attnbench._cli.rules import rules_from
    from attnbench._compare import trend
    from attnbench._compare.comparison import diff_runs
    from attnbench._model.run import Run
    from attnbench._report import reports
    from attnbench._report.foreign.files import load

    rules = rules_from(args)
    sources = [load(path) for path in args.runs]
    runs = [source for source in sources if isinstance(source, Run)]
    if len(runs) < len(sources):
        if args.trend:
            raise InputError("tritonbench's files have no date and no samples, which a trend needs. Drop --trend.")
        return reports.unjudged(sources, rules.known)
    if args.trend or (args.trend is None and trend.is_history(runs)):
        return reports.of_trends(trend.trends(runs, rules), rules.known)
    if len(runs) == 1:
        return reports.of_run(runs[0], rules.known)
    return reports.side_by_side(diff_runs(runs, rules), rules.known)


def _write_plots(report: Report, folder: Path) -> None:
    from attnbench._model.storage import write_whole
    from attnbench._report import plots, svg
    from attnbench._text import counted, printable

    files = plots.by_file_name([*plots.trend_plots(report), *plots.speed_plots(report)])
    for name, plot in files.items():
        write_whole(folder / name, svg.document(plot))
    done = f"Wrote {counted(len(files), 'plot')} to {folder}" if files else "No plots: no cell has a time."
    print(printable(done), file=sys.stderr)
