"""The steps that commands are made of."""

from __future__ import annotations

import argparse
import contextlib
import os
import shlex
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from attnbench._cli import streams
from attnbench._compare import speed
from attnbench._envs import resolve
from attnbench._errors import AttnbenchError, ExecutionError, InputError
from attnbench._model import storage
from attnbench._model.case import parse_case
from attnbench._model.run import Method, Run
from attnbench._runner import progress, resuming, run_files, run_lock, scheduler
from attnbench._runner.run_files import run_paths as run_paths
from attnbench._runner.shards import devices, dispatch, slurm
from attnbench._suites.kernel_files import read_kernel
from attnbench._suites.selection import DEFAULT_TIMEOUT_S, Selection
from attnbench._suites.values import read_value


def selection_from(args: argparse.Namespace, sides: int) -> Selection:
    selection = Selection(
        cases=tuple(map(parse_case, args.case)),
        shapes=tuple(args.shape),
        dtypes=tuple(read_value("dtype", word) for word in args.dtype),
        modes=tuple(read_value("mode", word) for word in args.mode),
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


def require_writable(path: Path | None, inputs: Sequence[Path | None] = ()) -> None:
    """Before the work, so that none of it is lost."""
    if path is None:
        return
    nearest = next(place for place in (path, *path.absolute().parents) if place.exists())
    if nearest.is_dir() == (nearest == path) or not os.access(nearest, os.W_OK):
        problem = "it is a folder" if path.is_dir() else f"{nearest} is not a writable folder or file"
        raise InputError(f"Cannot write {path}: {problem}. Choose another place.")
    if path.exists() and any(other and other.exists() and path.samefile(other) for other in inputs):
        raise InputError(f"{path} is one of the inputs, and would be overwritten. Choose another name.")


def measure(
    names: Sequence[str],
    selection: Selection,
    paths: Callable[[], list[Path]],
    threshold: float = speed.DEFAULT_THRESHOLD,
    *,
    resume: bool = False,
    launcher: dispatch.Launcher | None = None,
    advice: Callable[[list[Path]], str] | None = None,
) -> list[Run]:
    """Builds and runs. `paths` is asked once the environments are ready, so that a typo leaves no empty folder.

    If it gives none, nothing is saved. `advice` says how to continue, should the files be left unfinished.
    """
    order = resolve.build_order(names)
    with contextlib.ExitStack() as locks, progress.shown() as shown:
        files = _locked(paths(), locks) if resume else []
        earlier = resuming.load(files)
        ready = {name: resolve.resolve(name, report=shown.say, needs=selection.needs) for name in order}
        environments = [ready[name] for name in names]
        files, unfinished = files or _locked(paths(), locks), True
        _announce(files, earlier, shown, resume=resume)
        before = list(map(run_files.version_of, files))
        try:
            if launcher:
                runs = dispatch.execute(environments, selection, files, shown, threshold, earlier, launcher)
            else:
                places: Sequence[Path | None] = files or [None] * len(names)
                runs = scheduler.execute(environments, selection, places, shown, threshold, earlier, every_overlay=True)
            unfinished = not all(run.complete for run in runs)
            return runs
        except AttnbenchError:
            unfinished = False  # it names its own fix
            raise
        finally:
            if saved := [
                str(file) for file, was in zip(files, before, strict=True) if run_files.version_of(file) != was
            ]:
                shown.say(f"Results are in {' '.join(saved)}")
                if unfinished and advice:
                    shown.say(advice(files))


def _locked(files: list[Path], locks: contextlib.ExitStack) -> list[Path]:
    for file in files:
        locks.enter_context(run_lock.held(file))
    return files


def _announce(files: list[Path], earlier: Sequence[Run], shown: progress.Progress, *, resume: bool) -> None:
    if earlier:
        shown.say(f"Resuming from {sum(len(run.results) for run in earlier)} result(s).")
    elif resume:
        shown.say("There are no results to resume from, so the run starts afresh.")
    else:
        for file in files:
            run_files.make_way(file, shown.say)


def measure_as_asked(
    args: argparse.Namespace, names: Sequence[str], selection: Selection, files: list[Path], threshold: float
) -> list[Run]:
    """With the flags of `options.add_placement`. Without `files`, the runs go to the default place."""
    flag = "--out" if len(names) == 1 else "--runs"

    def advice(paths: list[Path]) -> str:
        place = [] if files else [flag, str(paths[0] if len(names) == 1 else paths[0].parent)]
        return f"To continue, run the same command with: {shlex.join(['--resume', *place])}"

    launcher = _launcher_from(args, names, selection)
    chosen = files or (run_files.latest(names, flag) if args.resume else [])
    for file in chosen:
        require_run_file(file, selection, resume=args.resume)
    return measure(
        names,
        selection,
        lambda: chosen or run_paths(names, None),
        threshold,
        resume=args.resume,
        launcher=launcher,
        advice=advice,
    )


def require_run_file(path: Path, selection: Selection, *, resume: bool) -> None:
    require_writable(path, selection.kernel_paths)
    if not resume:  # which reads it anyway, and says what is wrong with it
        run_files.replaced_run(path)


def _launcher_from(args: argparse.Namespace, names: Sequence[str], selection: Selection) -> dispatch.Launcher | None:
    if args.on == "slurm" and args.devices:
        raise InputError("A Slurm job has one GPU, so --devices does not apply. For more jobs, use --slurm-jobs.")
    if args.on == "slurm":
        return slurm.Slurm(names, args.slurm, args.slurm_jobs)
    if args.slurm or args.slurm_jobs:
        raise InputError("--slurm and --slurm-jobs apply to a cluster. Add --on slurm.")
    return devices.Devices(args.devices, selection) if args.devices else None


def emit(render: Callable[[bool], str], out: Path | None) -> None:
    """`render` is told whether to use colour."""
    if out:
        storage.write_whole(out, render(False))
        return
    try:
        sys.stdout.write(render(sys.stdout.isatty() and "NO_COLOR" not in os.environ))
        sys.stdout.flush()
    except BrokenPipeError:  # as after `| head`; the exit code still gives the verdict
        streams.drop_output()
    except OSError as error:
        raise ExecutionError(f"Cannot write to standard output: {error.strerror}. Send it elsewhere.") from None
