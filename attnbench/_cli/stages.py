"""The steps that commands are made of."""

from __future__ import annotations

import argparse
import os
import shlex
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from attnbench._cli import streams
from attnbench._errors import ExecutionError, InputError
from attnbench._model import storage
from attnbench._model.case import parse_case
from attnbench._model.run import Method, Run
from attnbench._runner import run_files
from attnbench._runner.measuring import measure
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
        run_files.require_run_file(file, selection, resume=args.resume)
    return measure(
        names,
        selection,
        lambda: chosen or run_files.run_paths(names, None),
        threshold,
        resume=args.resume,
        launcher=launcher,
        advice=advice,
    )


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
