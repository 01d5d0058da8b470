"""Sentences that the views share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

from attnbench._compare.findings import Change, Comparison, Failing, Finding
from attnbench._compare.gaps import Gap
from attnbench._model.result import Check, Result, Status
from attnbench._model.run import Run
from attnbench._text import counted

_COVERAGE_WORDS = {
    "executed": "run and checked, times not judged",
    "failing_or_skipped": "failing on one side and skipped on the other",
}


def toolchain(run: Run) -> str:
    seen = run.environment
    versions = {
        "torch": seen.torch,
        "Triton": seen.triton,
        "ptxas": seen.ptxas,
        "cuDNN": seen.cudnn,
        "driver": seen.driver,
    }
    return ", ".join(f"{name} {version}" for name, version in versions.items() if version)


def setting(run: Run) -> str:
    """The device, and how times were taken."""
    if run.environment.platform != "cpu":
        shards = f", sharded over {len(run.cards)} GPUs" if len(run.cards) > 1 else ""
        return f"{run.environment.device}{shards}; {run.method}{'' if run.method.sustained else ', bursts'}"
    targets = sorted({result.target for result in run.results} - {""})
    return f"no GPU ({run.environment.device})" + (f"; Triton compiled for {', '.join(targets)}" if targets else "")


def coverage(comparison: Comparison) -> str:
    counts = {name: count for name, count in asdict(comparison.coverage).items() if count}
    parts = [f"{count} {_COVERAGE_WORDS.get(name, name.replace('_', ' '))}" for name, count in counts.items()]
    equal = f" Outputs are bitwise equal in {comparison.bitwise_equal}." if comparison.bitwise_equal else ""
    return f"Cells: {', '.join(parts) or 'none'}.{equal}"


def depth(result: Result) -> str:
    """How far a working cell was checked."""
    if Check.RAN in result.checks:
        return "ran without all values" if result.unchecked else "ran"
    if Check.EXECUTED in result.checks:
        return "timed" if result.rounds else "not timed"
    if Check.INTERPRETED in result.checks:
        return "compiled and interpreted" if Check.COMPILED in result.checks else "only interpreted"
    return "only compiled"


def run_coverage(run: Run) -> str:
    depths = Counter(depth(result) for result in run.results if result.status is Status.OK)
    return f"Working cells: {', '.join(f'{count} {name}' for name, count in depths.items()) or 'none'}."


def cell(item: Finding | Failing | Gap | Result) -> str:
    return f"{item.case.id} ({item.target})" if item.target else item.case.id


def headline(group: Sequence[Finding] | Sequence[Failing], noun: str = "cell") -> str:
    """What a group of cells is about, without its kind."""
    return f"{', '.join(dict.fromkeys(each.backend for each in group))}: {counted(len(group), noun)}"


def unsettled(group: Sequence[Finding], changes: Sequence[Change], *, gpu: bool) -> str:
    if not gpu:  # the intervals are so wide that their ends would alarm, and tell nothing
        return f"{headline(group, 'CPU time')} not settled"
    span = f"{min(each.low for each in changes) - 1:+.0%} to {max(each.high for each in changes) - 1:+.0%}"
    return f"{headline(group)} not settled at the threshold (intervals span {span})"
