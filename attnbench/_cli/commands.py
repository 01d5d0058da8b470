"""One function for each command. It is imported once the arguments are parsed, so that `--help` is quick."""

from __future__ import annotations

import argparse
import contextlib
import gc
import os
import shlex
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from attnbench._bisect import bisection
from attnbench._bisect.predicate import EXIT_CODES, Predicate
from attnbench._cli import options, programs, streams
from attnbench._cli.parser import ABORT
from attnbench._compare import trend
from attnbench._compare.comparison import diff_runs
from attnbench._compare.rules import Rules
from attnbench._envs.gpu import detect_target
from attnbench._envs.resolve import resolve
from attnbench._errors import AttnbenchError, ExecutionError, InputError
from attnbench._explain import explanation
from attnbench._files import write_whole
from attnbench._model.run import Run
from attnbench._report import formats, plots, reports, svg, upstream
from attnbench._report.bisection import render as render_bisection
from attnbench._report.doctor import health_text
from attnbench._report.explanation import report as explanation_report
from attnbench._report.foreign import load, load_own
from attnbench._report.profiles import profile_text
from attnbench._report.reports import Report
from attnbench._runner import progress, run_files
from attnbench._runner.doctor import examine
from attnbench._runner.measuring import measure
from attnbench._suites.selection import Selection
from attnbench._text import counted, one_line, printable


@contextlib.contextmanager
def _gc_paused() -> Iterator[None]:
    """Records hold no cycles, and searching them for some takes half the time of a large diff."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def run(args: argparse.Namespace) -> int:
    selection = options.selection_from(args, sides=1)
    known, required = options.known_from(args), options.required_from(args)
    if args.list:
        cases = selection.planned_cases(gpu=_expects_gpu(args, selection.wanted_device))
        cases += [case for kernel in selection.kernels for case in selection.added_cases(kernel.name)]
        _emit(lambda _: "".join(f"{case}\n" for case in dict.fromkeys(cases)), None)
        return 0
    [measured] = _measure_as_asked(
        args, [programs.with_packages(args.env, args)], selection, [args.out] if args.out else [], Rules(known=known)
    )
    return _show(reports.of_run(measured, known, required), args.format, None)


def _expects_gpu(args: argparse.Namespace, device: str) -> bool:
    """Without torch, which would know. A named suite may be smaller on a CPU."""
    if device != "auto" or args.devices:
        return "cpu" not in (device, *args.devices)
    return args.on == "slurm" or bool(detect_target())


def compare(args: argparse.Namespace) -> int:
    if args.base is not None and len(args.environments) > 1:
        raise InputError("--base compares two versions of your code in one environment. Name one, or none for current.")
    if args.base is not None and (args.resume or args.devices or args.on == "slurm"):
        raise InputError("--base runs in one piece, on one device. Leave out --resume, --devices and --on.")
    given = args.environments if args.base is None else (args.environments or ["current"]) * 2
    names = [programs.with_packages(name, args) for name in given]
    if len(names) < 2:
        raise InputError("compare needs two environments or more. `attnbench run --env ENV` runs one.")
    selection, rules = options.selection_from(args, len(names)), options.rules_from(args)
    files = run_files.run_paths(names, args.runs) if args.runs else []
    run_files.require_writable(args.out, [*selection.kernel_paths, Path(args.suite), args.known])
    if args.out and args.out.resolve() in (file.resolve() for file in files):
        raise InputError(f"{args.out} is one of the run files, and the report would replace it. Choose another name.")
    with programs.against_base(args.base, selection) as selection:
        runs = _measure_as_asked(args, names, selection, files, rules)
    return _show(reports.of_diff(diff_runs(runs, rules), rules.known), args.format, args.out)


@_gc_paused()
def diff(args: argparse.Namespace) -> int:
    rules = options.rules_from(args)
    run_files.require_writable(args.out, [*args.runs, args.known])
    found = diff_runs([load_own(path) for path in args.runs], rules)
    return _show(reports.of_diff(found, rules.known), args.format, args.out)


@_gc_paused()
def report(args: argparse.Namespace) -> int:
    run_files.require_writable(args.out, [*args.runs, args.known])
    if args.plots:
        run_files.require_writable(args.plots / "plot.svg")
    shown, form = _report(args), formats.chosen(args.format, args.out)
    _emit(lambda colour: formats.render(shown, form, colour=colour), args.out)
    if args.plots:
        _write_plots(shown, args.plots)
    return 0


def _report(args: argparse.Namespace) -> Report:
    rules = options.rules_from(args)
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
    files = plots.by_file_name([*plots.trend_plots(report), *plots.speed_plots(report)])
    for name, plot in files.items():
        write_whole(folder / name, svg.document(plot))
    done = f"Wrote {counted(len(files), 'plot')} to {folder}" if files else "No plots: no cell has a time."
    print(printable(done), file=sys.stderr)


def capture(args: argparse.Namespace) -> int:
    run_files.require_writable(args.out / "capture.json")
    return programs.capture(args)


def bisect(args: argparse.Namespace) -> int:
    args.good, args.bad = (name and programs.with_packages(name, args) for name in (args.good, args.bad))
    if args.predicate is None:
        return _bisect(args)
    try:
        return _predicate(args)
    except (AttnbenchError, OSError) as error:
        print(f"attnbench: {printable(str(error))}", file=sys.stderr)
    except Exception:  # noqa: BLE001 (git would take any lower exit code for a bad commit)
        traceback.print_exc()
    return ABORT


def _bisect(args: argparse.Namespace) -> int:
    if not (args.good and args.bad):
        raise InputError("bisect needs both ends: --good ENV --bad ENV.")
    if args.env:
        raise InputError("--env belongs to --predicate. Leave it out: --good and --bad name the environments.")
    selection, rules = options.selection_from(args, sides=2), options.rules_from(args)
    run_files.require_writable(args.out, [*selection.kernel_paths, Path(args.suite), args.known])
    with progress.shown() as shown:
        fresh = args.fresh or bool(selection.program)  # nothing tells whether a program's files have changed
        found = bisection.bisect(args.good, args.bad, selection, rules, shown, fresh=fresh, folder=args.releases)
    _emit(lambda colour: render_bisection(found, formats.chosen(args.format, args.out), colour=colour), args.out)
    return found.outcome.exit_code


def _predicate(args: argparse.Namespace) -> int:
    names, of_kernel = _predicate_environments(args), args.predicate == "kernel"
    # A kernel that is under test may be missing or unreadable in this commit, so it is read later.
    selection = options.selection_from(
        argparse.Namespace(**vars(args) | {"kernel": []}) if of_kernel else args, sides=1
    )
    with progress.shown() as shown:
        predicate = Predicate(selection, options.rules_from(args), shown, args.fresh)
        if of_kernel:
            judgement = predicate.of_kernel(names[0], args.kernel)
        elif args.predicate == "triton":
            judgement = predicate.of_triton(names)
        else:
            judgement = predicate.of_environment(programs.with_packages(args.predicate, args), names)
    print(printable(f"{judgement.mark.value}: {judgement.reason}"))
    return EXIT_CODES[judgement.mark]


def _predicate_environments(args: argparse.Namespace) -> list[str]:
    given = [name for name in (args.good, args.bad) if name]
    if args.out or args.format:
        raise InputError("--predicate answers with its exit code and one line. Leave out --format and --out.")
    if args.releases:
        raise InputError("With --predicate, git chooses what is tested. Leave out --releases.")
    if args.predicate == "kernel" and (given or not args.kernel):
        raise InputError("--predicate kernel takes its ends from git. Give --kernel and --env, not --good or --bad.")
    if len(given) == 1 or (given and args.env):
        raise InputError("Give --predicate both --good and --bad, or else --env alone.")
    if args.predicate not in ("triton", "kernel") and not given:
        raise InputError(
            f"--predicate {args.predicate!r} is not triton or kernel. As an ENV, it needs --good and --bad."
        )
    return given or [programs.with_packages(args.env or "current", args)]


def explain(args: argparse.Namespace) -> int:
    good, bad = (programs.with_packages(name, args) for name in (args.good, args.bad))
    selection, rules = options.selection_from(args, sides=2), options.rules_from(args)
    run_files.require_writable(args.out, [*selection.kernel_paths, Path(args.suite), args.known])
    run_files.require_writable(args.reproducer and args.reproducer / "reproduce.py")
    with progress.shown() as shown:
        found = explanation.explain(good, bad, selection, rules, shown, reproduce=bool(args.reproducer))
    for each in (each for each in found.explanations if each.reproducer):
        upstream.save(each, found.diff, args.reproducer)
    code = _show(explanation_report(found, formats.chosen(args.format, args.out), rules.known), args.format, args.out)
    if found.stopped_by:
        raise found.stopped_by
    return code


def doctor(args: argparse.Namespace) -> int:
    with progress.shown() as shown:
        health = examine(
            resolve(args.env, report=shown.say, needs=Selection(device=args.device).needs), args.device, shown
        )
    _emit(lambda colour: health_text(health, colour=colour), None)
    return health.verdict.exit_code


def _emit(render: Callable[[bool], str], out: Path | None) -> None:
    """`render` is told whether to use colour."""
    if out:
        write_whole(out, render(False))
        return
    try:
        sys.stdout.write(render(sys.stdout.isatty() and "NO_COLOR" not in os.environ))
        sys.stdout.flush()
    except BrokenPipeError:  # as after `| head`; the exit code still gives the verdict
        streams.drop_output()
    except OSError as error:
        raise ExecutionError(f"Cannot write to standard output: {error.strerror}. Send it elsewhere.") from None


def _show(report: Report, form: str | None, out: Path | None) -> int:
    """Returns the exit code."""
    _emit(lambda colour: formats.render(report, formats.chosen(form, out), colour=colour), out)
    if out:
        print(one_line(report.verdict.text), file=sys.stderr)
    return report.verdict.exit_code


def _measure_as_asked(
    args: argparse.Namespace, names: Sequence[str], selection: Selection, files: list[Path], rules: Rules
) -> list[Run]:
    """With the flags of `options.add_placement`. Without `files`, the runs go to the default place."""
    flag = "--out" if len(names) == 1 else "--runs"

    def advice(paths: list[Path]) -> str:
        place = [] if files else [flag, str(paths[0] if len(names) == 1 else paths[0].parent)]
        return f"To continue, run the same command with: {shlex.join(['--resume', *place])}"

    launcher = options.launcher_from(args, names, selection)
    chosen = files or (run_files.latest(names, flag) if args.resume else [])
    for file in chosen:
        run_files.require_run_file(file, selection, resume=args.resume)
    runs = measure(
        names,
        selection,
        lambda: chosen or run_files.run_paths(names, None, aside=bool(selection.base)),
        rules.threshold,
        resume=args.resume,
        launcher=launcher,
        advice=None if selection.program or selection.base else advice,
        rules=rules,
    )
    if args.verbose:
        print(printable(profile_text(runs)), file=sys.stderr)
    return runs
