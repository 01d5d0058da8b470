"""Compares runs: each with the first."""

from __future__ import annotations

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from attnbench._diff import cells, clocks, expectations, reproduction, speed, toolchains, verdicts
from attnbench._diff.attribution import Attribution, Pair
from attnbench._diff.findings import REGRESSIONS, Comparison, Coverage, Diff, Finding, Kind, Mean
from attnbench._errors import InputError, suggestion
from attnbench._records.result import Check, Result, Status
from attnbench._records.run import Method, Run

_RANK = {kind: rank for rank, kind in enumerate(Kind)}


@dataclass(frozen=True)
class Rules:
    threshold: float = speed.DEFAULT_THRESHOLD
    fail_on: frozenset[Kind] = REGRESSIONS
    across_devices: bool = False  # judge times from different hosts or cards
    baseline_backend: str = ""
    known: Sequence[expectations.Expectation] = ()


def diff_runs(runs: Sequence[Run], rules: Rules, names: Sequence[str] = ()) -> Diff:
    if len(runs) < 2:
        raise InputError("A diff needs two runs or more; the first is the baseline. `attnbench report` shows one.")
    backends = {result.backend for result in runs[0].results}
    if rules.baseline_backend and rules.baseline_backend not in backends:
        name = rules.baseline_backend
        raise InputError(f"--baseline {name!r} is no backend of the first run. {suggestion(name, backends)}")
    names = list(names) or labels(runs)
    matches = [_match(runs[0], run) for run in runs[1:]]
    timed = sum(bool(before.time_us and after.time_us) for pairs, _ in matches for before, after in pairs)
    comparisons = [
        _Pairing(runs[0], run, names[0], name, rules).compare(pairs, unmatched, timed)
        for run, name, (pairs, unmatched) in zip(runs[1:], names[1:], matches, strict=True)
    ]
    return Diff(list(runs), names, comparisons, verdicts.of_diff(runs, comparisons, rules.fail_on))


def labels(runs: Sequence[Run]) -> list[str]:
    counts = Counter(run.name for run in runs)
    return [run.name if counts[run.name] == 1 else f"{run.name} #{number}" for number, run in enumerate(runs, 1)]


def _match(old: Run, new: Run) -> tuple[list[Pair], int]:
    """The pairs, and how many results have no partner. Targets must agree only where a side has several."""
    sides: dict[tuple[str, str], tuple[list[Result], list[Result]]] = defaultdict(lambda: ([], []))
    for index, run in enumerate((old, new)):
        for result in run.results:
            sides[result.backend, result.case.id][index].append(result)
    pairs = [pair for befores, afters in sides.values() for pair in _partners(befores, afters)]
    return pairs, len(old.results) + len(new.results) - sum(len({id(pair[side]) for pair in pairs}) for side in (0, 1))


def _partners(befores: list[Result], afters: list[Result]) -> list[Pair]:
    every = [(before, after) for before in befores for after in afters]
    same_target = [(before, after) for before, after in every if before.target == after.target]
    return same_target or [pair for pair in every if len(every) == 1 or not (pair[0].target and pair[1].target)]


class _Pairing:
    def __init__(self, old: Run, new: Run, old_label: str, new_label: str, rules: Rules) -> None:
        self._old, self._new, self._labels, self._rules = old, new, (old_label, new_label), rules
        self._differences = toolchains.differences(old.environment, new.environment)
        self._same_device = toolchains.same_device(old.environment, new.environment)
        self._same_platform = old.environment.platform == new.environment.platform

    def compare(self, pairs: list[Pair], unmatched: int, timed_cells: int) -> Comparison:
        judge, imports = (
            self._judge(timed_cells),
            toolchains.imported_packages(self._old.environment, self._new.environment),
        )
        attribution = Attribution(self._differences, pairs, self._rules.threshold, imports)
        declared = [pair for pair in pairs if self._declared_on_both(*pair)]
        findings = [
            self._explained(finding, attribution, before, after)
            for before, after in declared
            for finding in cells.findings(before, after, judge, same_platform=self._same_platform)
        ]
        findings.sort(
            key=lambda each: (bool(each.expected), _RANK[each.kind], -abs(each.change.ratio - 1) if each.change else 0)
        )
        coverage = Coverage(**Counter(_depth(*pair, judged=judge is not None) for pair in declared))
        coverage.in_one_run_only = unmatched + len(pairs) - len(declared)
        equal = sum(bool(before.outputs_hash) and _hashes(before) == _hashes(after) for before, after in pairs)
        means = _means(pairs, self._rules.baseline_backend)
        return Comparison(*self._labels, self._differences, self._notes(pairs), findings, coverage, means, equal)

    def _judge(self, timed_cells: int) -> speed.Judge | None:
        old, new = self._old, self._new
        if _timing(old.method) != _timing(new.method) or not (self._same_device or self._rules.across_devices):
            return None
        interleaved = bool(old.comparison) and old.comparison == new.comparison
        gpu, clock_scatter = old.environment.platform != "cpu", math.hypot(clocks.scatter(old), clocks.scatter(new))
        return speed.Judge(self._rules.threshold, timed_cells, gpu, interleaved, clock_scatter)

    def _declared_on_both(self, before: Result, after: Result) -> bool:
        return not any(
            result.status.skipped and result.backend not in run.environment.declared
            for result, run in ((before, self._old), (after, self._new))
        )

    def _explained(self, finding: Finding, attribution: Attribution, before: Result, after: Result) -> Finding:
        finding.environment = self._labels[1]
        finding.command = reproduction.command(finding, self._old, self._new)
        if finding.kind in REGRESSIONS:
            finding.suspect = attribution.suspect(finding, before, after)
            seen = self._new.environment
            finding.expected = expectations.excuse(self._rules.known, finding.kind, finding.cause, after, seen)
        return finding

    def _notes(self, pairs: list[Pair]) -> list[str]:
        old, new = self._old, self._new
        timed = any(before.time_us and after.time_us for before, after in pairs)
        judged = "were judged as asked" if self._rules.across_devices else "give no verdict without --across-devices"
        working = [(before, after) for before, after in pairs if before.status is after.status is Status.OK]
        unchecked = sum(cells.has_numerics(before) and not cells.has_numerics(after) for before, after in working)
        other_inputs = sum(len({before.inputs_hash, after.inputs_hash} - {""}) == 2 for before, after in working)
        targets = {(before.target, after.target) for before, after in pairs if before.target and after.target}
        remarks = {
            "The two sides loaded identical toolchains and kernels.": not self._differences,
            f"The runs were made on different hosts or cards, so their times {judged}.": timed
            and not self._same_device,
            f"The runs were timed differently ({old.method}; {new.method}), so times give no verdict: see the means.": (
                timed and _timing(old.method) != _timing(new.method)
            ),
            "Only one side was autotuned.": old.method.autotune != new.method.autotune,
            "The runs were not interleaved, so intervals allow for drift. `attnbench compare` narrows them.": (
                timed and self._same_device and not (old.comparison and old.comparison == new.comparison)
            ),
            "The runs were compiled for different targets.": any(before != after for before, after in targets),
            f"{unchecked} cell(s) had their numerics checked only on the first side.": unchecked,
            f"{other_inputs} cell(s) had other inputs on each side: the random numbers differ.": other_inputs,
        }
        return [
            *(text for text, holds in remarks.items() if holds),
            *toolchains.remarks(old, self._labels[0]),
            *toolchains.remarks(new, self._labels[1]),
            *expectations.mended(self._rules.known, new.results, new.environment),
        ]


def _timing(method: Method) -> Method:
    return replace(method, autotune=False)


def _hashes(result: Result) -> tuple[str, str]:
    return result.inputs_hash, result.outputs_hash


def _depth(before: Result, after: Result, *, judged: bool) -> str:
    """The field of Coverage that counts this cell."""
    if Status.OK not in (before.status, after.status):
        return ("skipped", "failing_or_skipped", "failing_on_both_sides")[before.status.failed + after.status.failed]
    if before.status is not after.status:
        return "working_on_one_side"
    if judged and before.time_us and after.time_us:
        return "timed"
    if Check.EXECUTED in before.checks and Check.EXECUTED in after.checks:
        return "executed"
    # Beside a compiled cell, one that was executed counts as compiled only if it ran Triton kernels.
    compiled = all(Check.COMPILED in side.checks or side.evidence for side in (before, after))
    if not (cells.has_numerics(before) and cells.has_numerics(after)):
        return "working_on_one_side" if not compiled and (before.fallback or after.fallback) else "only_compiled"
    return "compiled_and_interpreted" if compiled else "only_interpreted"


def _means(pairs: list[Pair], baseline: str) -> list[Mean]:
    times: dict[str, dict[str, tuple[float, float, float]]] = defaultdict(dict)
    for before, after in pairs:
        if (old := before.time_us) and (new := after.time_us):
            times[before.backend][before.case.id] = (new / old, before.tflops or 0.0, after.tflops or 0.0)
    means, yardstick = [], times.get(baseline, {})
    for backend, by_case in times.items():
        ratio, old, new = (_geometric_mean(column) for column in zip(*by_case.values(), strict=True))
        shared = [figures[0] / yardstick[case][0] for case, figures in by_case.items() if case in yardstick]
        means.append(Mean(backend, len(by_case), ratio, old, new, _geometric_mean(shared) if shared else None))
    return means


def _geometric_mean(values: Sequence[float]) -> float:
    positive = [value for value in values if value > 0]  # a case whose mask hides every key has no FLOPs
    return statistics.geometric_mean(positive) if positive else 0.0
