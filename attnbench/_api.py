"""The public functions. Each does what the command of its name does."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, TypeVar, cast

from attnbench._compare.comparison import Rules, diff_runs
from attnbench._compare.findings import Diff
from attnbench._compare.speed import DEFAULT_THRESHOLD
from attnbench._errors import InputError, suggestion
from attnbench._model.case import Case, parse_case
from attnbench._model.run import Run
from attnbench._report.foreign import load_own
from attnbench._runner import measuring, run_files
from attnbench._suites import captures
from attnbench._suites.kernel_files import read_kernel
from attnbench._suites.programs import Program, read_command
from attnbench._suites.selection import DEFAULT_TIMEOUT_S, Selection

if TYPE_CHECKING:
    from typing_extensions import Unpack

_T = TypeVar("_T")
StrPath = str | os.PathLike[str]


class SelectionOptions(TypedDict, total=False):
    suite: StrPath
    cases: Iterable[Case | str]
    backends: Iterable[str]
    kernels: Iterable[StrPath]
    device: str
    targets: Iterable[str]
    full_shape: bool
    sanitize: bool
    timeout: float
    budget: float
    fresh: bool
    command: Sequence[StrPath]
    capture: StrPath


def run(
    env: StrPath = "current", *, out: StrPath | None = None, resume: bool = False, **selection: Unpack[SelectionOptions]
) -> Run:
    """Runs the selection in one environment, which is built if need be. A failed case is a result, not an exception."""
    files = [] if out is None else [Path(out)]
    return _measure([os.fspath(env)], selection, files, DEFAULT_THRESHOLD, resume=resume)[0]


def compare(
    *envs: StrPath,
    runs: StrPath | None = None,
    resume: bool = False,
    threshold_percent: float = DEFAULT_THRESHOLD * 100,
    **selection: Unpack[SelectionOptions],
) -> Diff:
    """Runs the selection in every environment, interleaved, and compares each with the first."""
    if len(envs) < 2:
        raise InputError("compare needs two environments or more, each as an argument of its own.")
    names, rules = [os.fspath(env) for env in envs], _rules(threshold_percent)
    files = [] if runs is None else run_files.run_paths(names, Path(runs))
    return diff_runs(_measure(names, selection, files, rules.threshold, resume=resume), rules)


def diff(*runs: Run | StrPath, threshold_percent: float = DEFAULT_THRESHOLD * 100) -> Diff:
    """Compares each run, or run file, with the first."""
    if len(runs) < 2:
        raise InputError("diff needs two runs or more, each as an argument of its own.")
    return diff_runs([each if isinstance(each, Run) else load(each) for each in runs], _rules(threshold_percent))


def load(path: StrPath) -> Run:
    """Reads a run file."""
    return load_own(Path(path))


def _rules(threshold_percent: float) -> Rules:
    return Rules(threshold=_positive("threshold_percent", threshold_percent) / 100)


def _positive(name: str, value: float) -> float:
    if not 0 < value < 1e9:
        raise InputError(f"{name} is {value}, and must be a number above 0.")
    return value


def _measure(
    names: Sequence[str], options: SelectionOptions, files: list[Path], threshold: float, *, resume: bool
) -> list[Run]:
    selection = _selection(options)
    selection.validate(len(names))
    if resume and selection.program:
        raise InputError("A program runs in one piece, and cannot be resumed. Leave out resume.")
    if resume and not files:
        raise InputError("resume continues run files. Name them with out= or runs=.")
    for file in files:
        run_files.require_run_file(file, selection, resume=resume)
    return measuring.measure(names, selection, lambda: files, threshold, resume=resume)


def _selection(options: SelectionOptions) -> Selection:
    for name in options.keys() - SelectionOptions.__annotations__:
        raise TypeError(f"Unknown argument {name!r}. {suggestion(name, SelectionOptions.__annotations__)}")
    if "command" in options or "capture" in options:
        return _of_program(options)
    cases = _several(options.get("cases", ()))
    if "cases" in options and not cases and "suite" not in options:
        raise InputError("cases is empty. Leave it out to run the suite smoke.")
    return Selection(
        cases=tuple(case if isinstance(case, Case) else parse_case(case) for case in cases),
        backends=_several(options.get("backends", ())),
        kernels=tuple(read_kernel(os.fspath(kernel)) for kernel in _several(options.get("kernels", ()))),
        device=options.get("device", "auto"),
        targets=_several(options.get("targets", ())),
        full_shape=options.get("full_shape", False),
        sanitize=options.get("sanitize", False),
        timeout_s=_positive("timeout", options.get("timeout", DEFAULT_TIMEOUT_S)),
        budget_s=_positive("budget", options["budget"]) if "budget" in options else 0.0,
        fresh=options.get("fresh", False),
    ).with_suite(os.fspath(options.get("suite", "")))


def _of_program(options: SelectionOptions) -> Selection:
    others = {name: value for name, value in options.items() if name in ("device", "targets", "timeout")}
    if len(options) > len(others) + 1:
        raise InputError("With command or capture, only device, targets and timeout apply. Leave out the others.")
    if "capture" in options:
        program = Program(capture=captures.read(Path(options["capture"])))
    else:
        command = options["command"]
        program = read_command(
            shlex.split(command) if isinstance(command, str) else [os.fspath(each) for each in command]
        )
    return replace(_selection(cast(SelectionOptions, others)), program=program)


def _several(values: Iterable[_T]) -> tuple[_T, ...]:
    """A string is an iterable of strings to a type checker, and is never meant as its letters."""
    return tuple(dict.fromkeys([values] if isinstance(values, (str, os.PathLike, Case)) else values))  # type: ignore[list-item]
