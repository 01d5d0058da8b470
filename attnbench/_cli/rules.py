"""The flags that say how results are judged, as typed values."""

from __future__ import annotations

import argparse
from collections.abc import Collection

from attnbench._compare import expectations, speed
from attnbench._compare.comparison import Rules
from attnbench._compare.findings import FAILING, REGRESSIONS, Kind
from attnbench._compare.gaps import Requirement
from attnbench._errors import InputError, suggestion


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
