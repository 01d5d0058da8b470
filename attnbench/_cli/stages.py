"""The steps that commands are made of."""

from __future__ import annotations

import argparse
import datetime
import itertools
import os
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from attnbench._diff import expectations, speed
from attnbench._diff.comparison import Rules
from attnbench._diff.findings import REGRESSIONS, Kind
from attnbench._envs import resolve
from attnbench._errors import InputError, suggestion
from attnbench._plan.kernel_files import read_kernel
from attnbench._plan.selection import DEFAULT_TIMEOUT_S, Selection
from attnbench._records import privacy, storage
from attnbench._records.case import parse_case
from attnbench._records.run import Method, Run
from attnbench._runner import campaign, progress

RUNS_FOLDER = Path("attnbench-runs")


def selection_from(args: argparse.Namespace, sides: int) -> Selection:
    selection = Selection(
        cases=tuple(map(parse_case, args.case)),
        shapes=tuple(args.shape),
        dtypes=tuple(args.dtype),
        modes=tuple(args.mode),
        causal=args.causal,
        backends=tuple(args.backend),
        kernels=tuple(map(read_kernel, dict.fromkeys(args.kernel))),
        device=args.device,
        targets=tuple(dict.fromkeys(args.target)),
        timeout_s=args.timeout or DEFAULT_TIMEOUT_S,
        method=Method(args.timer, args.sustained, args.warm_l2, args.autotune),
        rounds=args.rounds,
        jobs=args.jobs,
        keep_ir=args.keep_ir and args.keep_ir.resolve(),
    ).with_suite(args.suite)
    selection.validate(sides)
    return selection


def known_from(args: argparse.Namespace) -> list[expectations.Expectation]:
    return expectations.read_expectations(args.known) if args.known else []


def rules_from(args: argparse.Namespace) -> Rules:
    kinds = {kind.value: kind for kind in Kind}
    for word in set(args.fail_on) - {*kinds, "none"}:
        raise InputError(f"--fail-on: unknown kind {word!r}. {suggestion(word, [*kinds, 'none'])}")
    fail_on = frozenset(kinds[word] for word in args.fail_on if word != "none") if args.fail_on else REGRESSIONS
    return Rules(
        args.threshold or speed.DEFAULT_THRESHOLD, fail_on, args.across_devices, args.baseline, known_from(args)
    )


def run_paths(names: Sequence[str], folder: Path | None) -> list[Path]:
    """Numbered in the order given, so that a shell's `*` puts the baseline first."""
    if folder is None:
        stamp = datetime.datetime.now().strftime("%Y%m%d-%H%M%S")
        folder = _new_folder(RUNS_FOLDER / stamp)
    stems = (re.sub(r"[^\w.+@=-]+", "_", privacy.without_secrets(name))[-80:].strip("_.") for name in names)
    return [folder / f"{number:0{len(str(len(names)))}}-{stem}.json" for number, stem in enumerate(stems, 1)]


def _new_folder(wanted: Path) -> Path:
    for attempt in itertools.count(1):
        folder = wanted if attempt == 1 else wanted.with_name(f"{wanted.name}-{attempt}")
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            if not wanted.parent.is_dir():
                raise
        else:
            break
    return folder


def require_writable(path: Path | None, inputs: Sequence[Path] = ()) -> None:
    """Before the work, so that none of it is lost."""
    if path is None:
        return
    nearest = next(place for place in (path, *path.absolute().parents) if place.exists())
    if nearest.is_dir() == (nearest == path) or not os.access(nearest, os.W_OK):
        problem = "it is a folder" if path.is_dir() else f"{nearest} is not a writable folder or file"
        raise InputError(f"Cannot write {path}: {problem}. Choose another place.")
    if path.exists() and any(other.exists() and path.samefile(other) for other in inputs):
        raise InputError(f"{path} is one of the inputs, and would be overwritten. Choose another name.")


def measure(
    names: Sequence[str],
    selection: Selection,
    paths: Callable[[], list[Path]],
    threshold: float = speed.DEFAULT_THRESHOLD,
) -> list[Run]:
    """Builds and runs. `paths` is asked once the environments are ready, so that a typo leaves no empty folder."""
    for name in names:
        resolve.check(name)
    with progress.shown() as shown:
        environments = [resolve.resolve(name, report=shown.say) for name in names]
        files = paths()
        try:
            return campaign.execute(environments, selection, files, shown, threshold)
        finally:
            if saved := [str(file) for file in files if file.exists()]:
                shown.say(f"Results are in {' '.join(saved)}")


def emit(render: Callable[[bool], str], out: Path | None) -> None:
    """`render` is told whether to use colour."""
    if out:
        storage.write_whole(out, render(False))
        return
    try:
        sys.stdout.write(render(sys.stdout.isatty() and "NO_COLOR" not in os.environ))
        sys.stdout.flush()
    except BrokenPipeError:  # as after `| head`; the exit code still gives the verdict
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
