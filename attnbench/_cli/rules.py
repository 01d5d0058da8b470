"""The flags that say how results are judged, as typed values."""

from __future__ import annotations

import argparse

from attnbench._diff import expectations, speed
from attnbench._diff.comparison import Rules
from attnbench._diff.findings import REGRESSIONS, Kind
from attnbench._errors import InputError, suggestion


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
