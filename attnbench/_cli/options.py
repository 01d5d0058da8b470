"""Turns parsed arguments into typed options."""

from __future__ import annotations

import argparse
from collections.abc import Collection, Sequence

from attnbench._cli import programs
from attnbench._compare import expectations, speed
from attnbench._compare.comparison import Rules
from attnbench._compare.findings import FAILING, REGRESSIONS, Kind
from attnbench._compare.gaps import Requirement
from attnbench._errors import InputError, suggestion
from attnbench._model.case import parse_case
from attnbench._model.run import Method
from attnbench._runner.shards import devices, dispatch, slurm
from attnbench._suites.columns import read_value
from attnbench._suites.kernel_files import read_kernel
from attnbench._suites.selection import DEFAULT_TIMEOUT_S, Selection


def selection_from(args: argparse.Namespace, sides: int) -> Selection:
    program = programs.program_from(args)
    selection = Selection(
        cases=() if program else tuple(map(parse_case, args.case)),
        shapes=tuple(args.shape),
        dtypes=tuple(read_value("dtype", word) for word in args.dtype),
        modes=tuple(read_value("mode", word) for word in args.mode),
        causal=args.causal,
        backends=() if program else tuple(args.backend),
        kernels=tuple(map(read_kernel, dict.fromkeys(args.kernel))),
        device=args.device,
        targets=tuple(dict.fromkeys(args.target)),
        timeout_s=args.timeout or DEFAULT_TIMEOUT_S,
        method=Method(args.timer, args.sustained, args.warm_l2, args.autotune),
        rounds=args.rounds,
        jobs=args.jobs,
        full_shape=args.full_shape,
        sanitize=args.sanitize,
        keep_ir=args.keep_ir and args.keep_ir.resolve(),
        budget_s=args.budget,
        fresh=args.fresh,
        program=program,
    ).with_suite(args.suite)
    selection.validate(sides)
    return selection


def launcher_from(args: argparse.Namespace, names: Sequence[str], selection: Selection) -> dispatch.Launcher | None:
    if (args.on == "slurm" or args.devices) and (args.budget or args.verbose):
        raise InputError("--budget and --verbose are for a run on one device. Leave them out, or --devices and --on.")
    if args.on == "slurm" and args.devices:
        raise InputError("A Slurm job has one GPU, so --devices does not apply. For more jobs, use --slurm-jobs.")
    if args.on == "slurm":
        return slurm.Slurm(names, args.slurm, args.slurm_jobs)
    if args.slurm or args.slurm_jobs:
        raise InputError("--slurm and --slurm-jobs apply to a cluster. Add --on slurm.")
    return devices.Devices(args.devices, selection) if args.devices else None


def known_from(args: argparse.Namespace) -> list[expectations.Expectation]:
    return expectations.read_expectations(args.known) if args.known else []


def required_from(args: argparse.Namespace) -> tuple[Requirement, ...]:
    names = [each.value for each in Requirement]
    for word in set(args.require) - {*names}:
        raise InputError(f"--require: unknown check {word!r}. {suggestion(word, names)}")
    return tuple(each for each in Requirement if each.value in args.require)


def rules_from(args: argparse.Namespace) -> Rules:
    return Rules(
        args.threshold or speed.DEFAULT_THRESHOLD,
        _fatal_kinds(args.fail_on),
        args.across_devices,
        args.baseline,
        known_from(args),
        fail_on_failing=FAILING in args.fail_on,
        require=required_from(args),
    )


def _fatal_kinds(words: Collection[str]) -> frozenset[Kind]:
    kinds = {kind.value: kind for kind in Kind}
    for word in set(words) - {*kinds, FAILING, "none"}:
        raise InputError(f"--fail-on: unknown kind {word!r}. {suggestion(word, [*kinds, FAILING, 'none'])}")
    # To refuse old failures must never be a way to let new ones pass.
    if set(words) <= {FAILING}:
        return REGRESSIONS
    return frozenset(kinds[word] for word in words if word in kinds) | ({Kind.BROKE} if FAILING in words else set())
