"""Compares runs: each with the first."""

from __future__ import annotations

import functools
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from attnbench._compare import (
    arrivals,
    cells,
    codegen,
    drift,
    expectations,
    gaps,
    programs,
    reproduction,
    speed,
    toolchains,
    verdicts,
)
from attnbench._compare.attribution import Attribution
from attnbench._compare.cells import Match, Pair, match
from attnbench._compare.findings import (
    REGRESSIONS,
    Checked,
    CodeChange,
    Comparison,
    Coverage,
    Diff,
    Failing,
    Finding,
    Kind,
    Mean,
)
from attnbench._compare.gaps import Gap, Why
from attnbench._compare.rules import Rules as Rules
from attnbench._errors import InputError, suggestion
from attnbench._model.message import NOTHING
from attnbench._model.result import Check, Result, Status
from attnbench._model.run import Run
from attnbench._model.wording import Reason, Watched
from attnbench._text import numbered

_RANK = {kind: rank for rank, kind in enumerate(Kind)}


def diff_runs(runs: Sequence[Run], rules: Rules, names: Sequence[str] = ()) -> Diff:
    if len(runs) < 2:
        raise InputError("A diff needs two runs or more; the first is the baseline. `attnbench report` shows one.")
    backends = {result.backend for result in runs[0].results}
    if rules.baseline_backend and rules.baseline_backend not in backends:
        name = rules.baseline_backend
        raise InputError(f"--baseline {name!r} is no backend of the first run. {suggestion(name, backends)}")
    names = list(names) or numbered([run.name for run in runs])
    matches = [match(runs[0], run) for run in runs[1:]]
    timed = sum(bool(before.time_us and after.time_us) for each in matches for before, after in each.pairs)
    comparisons = [
        _Pairing(runs[0], run, names[0], name, rules).compare(matched, timed)
        for run, name, matched in zip(runs[1:], names[1:], matches, strict=True)
    ]
    if len(runs) > 2:
        arrivals.mark(comparisons, matches)
    return Diff(list(runs), names, comparisons, verdicts.of_diff(runs, comparisons, rules))


def _is_silent_fault(result: Result) -> bool:
    """Also a stray access of a program's launch: if a sample found it, the program's outcome does not show it."""
    is_stray = result.status is Status.CRASH and result.reason.made_from(Reason.IN_INTERPRETER)
    return result.status is Status.WRONG or (is_stray and bool(result.launches))


def _rank(finding: Finding) -> tuple[float, ...]:
    moved = abs(finding.change.ratio - 1) if finding.change else 0
    return bool(finding.expected), _RANK[finding.kind], -(finding.share or 0), -moved


class _Pairing:
    def __init__(self, old: Run, new: Run, old_label: str, new_label: str, rules: Rules) -> None:
        self._old, self._new, self._labels, self._rules = old, new, (old_label, new_label), rules
        self._differences = toolchains.differences(old.environment, new.environment)
        self._same_device = len({(run.environment.device, run.environment.device_id) for run in (old, new)}) == 1
        self._same_platform = old.environment.platform == new.environment.platform
        self._same_timer = replace(old.method, autotune=False) == replace(new.method, autotune=False)
        self._interleaved = bool(old.comparison) and old.comparison == new.comparison
        self._shares = programs.shares(old)
        self._incomparable = None if self._same_timer else Why.OTHER_TIMER
        if not (self._same_device or rules.across_devices):
            self._incomparable = Why.OTHER_DEVICE

    def compare(self, matched: Match, timed_cells: int) -> Comparison:
        pairs, judged = matched.pairs, not self._incomparable
        imports = toolchains.imported_packages(self._old.environment, self._new.environment)
        attribution = Attribution(self._differences, pairs, self._rules.threshold, imports)
        controls = self._controls(pairs, attribution)
        judge = functools.cache(lambda backend: self._judge(timed_cells, controls, backend))
        declared = [pair for pair in pairs if self._is_comparable(*pair)]
        findings = [
            self._explained(finding, attribution, before, after)
            for before, after in [*declared, *self._newly_wrong(matched)]
            for finding in cells.findings(before, after, judge(after.backend), same_platform=self._same_platform)
        ]
        findings += [
            self._explained(finding, attribution, *pair)
            for pair in (declared if self._same_device or self._rules.across_devices else ())
            for finding in cells.slower_compile(*pair, one_comparison=self._interleaved)
        ]
        findings.sort(key=_rank)
        coverage = Coverage(**Counter(_depth(*pair, judged=judged) for pair in declared))
        coverage.in_one_run_only = len(matched.only_old) + len(matched.only_new) + len(pairs) - len(declared)
        working = [(before, after) for before, after in pairs if before.status is after.status is Status.OK]
        return Comparison(
            *self._labels,
            self._differences,
            self._notes(pairs, working, controls),
            findings,
            coverage,
            _means(pairs, self._rules.baseline_backend),
            bitwise_equal=sum(_bitwise_equal(*pair) for pair in working),
            failing=sorted(self._failing(matched), key=lambda each: bool(each.expected)),
            unchecked=list(self._gaps(matched)),
            checked=_checked(declared, findings, judged=judged),
            code=_code_changes(working),
            outdated=toolchains.outdated_main(self._old.environment, self._new.environment),
        )

    def _controls(self, pairs: list[Pair], attribution: Attribution) -> list[Pair]:
        """Between a GPU's runs of different times. A user's kernel is none: it may have changed in ways unseen."""
        if self._interleaved or self._incomparable or self._old.environment.platform == "cpu":
            return []
        users = {
            name for run in (self._old, self._new) for name in run.kernel_arguments | run.environment.kernel_modules
        }
        backends = set(filter(attribution.is_untouched, {after.backend for _, after in pairs} - users))
        return [pair for pair in pairs if pair[1].backend in backends]

    def _judge(self, timed_cells: int, controls: list[Pair], backend: str) -> speed.Judge | None:
        if self._incomparable:
            return None
        gpu = self._old.environment.platform != "cpu"
        measured = drift.measure(pair for pair in controls if pair[1].backend != backend)  # none is its own control
        clock_scatter = speed.clock_scatter(self._old, self._new, controlled=bool(measured))
        fixed, threshold = bool(self._new.flags.rounds), self._rules.threshold
        cut_short = self._interleaved and not fixed and bool(self._new.budget_notes)
        return speed.Judge(threshold, timed_cells, gpu, self._interleaved, clock_scatter, measured, cut_short, fixed)

    def _is_comparable(self, before: Result, after: Result) -> bool:
        return after.status is Status.WRONG or not (_undeclared(before, self._old) or _undeclared(after, self._new))

    def _newly_wrong(self, matched: Match) -> list[Pair]:
        """Wrong cells that the baseline did not select. One that was cut short may not have come to them."""
        added = programs.added_and_failing(self._old, matched.only_new)
        wrong = {(each.backend, each.case) for each in self._old.results if _is_silent_fault(each)}
        reasons = [
            (after, Watched.NEW_TEST() if after in added else Reason.NOT_SELECTED())
            for after in (matched.only_new if self._old.complete else ())
            if after in added or (_is_silent_fault(after) and (after.backend, after.case) not in wrong)
        ]
        return [
            (Result(new.backend, new.case, Status.UNAVAILABLE, why, target=new.target), new) for new, why in reasons
        ]

    def _explained(self, finding: Finding, attribution: Attribution, before: Result, after: Result) -> Finding:
        finding.environment = self._labels[1]
        finding.command = reproduction.command(finding, self._old, self._new, self._rules)
        if share := self._shares.get((before.backend, before.case.id)):
            finding.share, launches = share, f"{before.launches:,} launch{'es' if before.launches > 1 else ''}"
            finding.evidence = [Watched.SHARE(share=f"{share:.1%}", launches=launches), *finding.evidence]
        if finding.kind in REGRESSIONS:
            finding.suspect = attribution.suspect(finding, before, after)
            seen = self._new.environment
            finding.expected = expectations.excuse(self._rules.known, finding.kind, finding.causes, after, seen)
            if before.status is not Status.OK:  # a shipped entry must not excuse the return of a fault that was fixed
                finding.expected = finding.expected or expectations.shipped_excuse(after)
        return finding

    def _failing(self, matched: Match) -> Iterator[Failing]:
        for before, after in matched.pairs:
            if after.status is Status.OK:  # a wrong result is not fixed by no longer being looked at
                fails = before.status is Status.WRONG and not gaps.has_numerics(after)
            else:
                fails = after.status.failed or (before.status.failed and not _undeclared(after, self._new))
            if fails and not cells.broke(before, after):
                yield self._failing_cell(before, after)
        broke = {id(after) for _, after in self._newly_wrong(matched)}
        yield from (
            self._failing_cell(None, each) for each in matched.only_new if each.status.failed and id(each) not in broke
        )

    def _failing_cell(self, before: Result | None, after: Result) -> Failing:
        result, run = (before, self._old) if before and not after.status.failed else (after, self._new)
        cell = Failing(
            result.backend,
            result.case,
            result.outcome,
            after.target or result.target,
            self._labels[1],
            before=before.status if before else None,
            after=after.status,
            cause_before=before.outcome if before else NOTHING,
            evidence=list(result.notes),
            command="",
            expected=verdicts.known_reason(result, run, self._rules.known),
            detail=result.detail,
        )
        cell.command = reproduction.command(cell, self._old, self._new, self._rules)
        return cell

    def _gaps(self, matched: Match) -> Iterator[Gap]:
        old, new = self._labels
        for results, run, label in ((matched.only_old, self._new, new), (matched.only_new, self._old, old)):
            absent = "the program did not come to it there" if run.flags.command else "that run did not select it"
            reason = absent if run.complete else "that run is incomplete"
            yield from (gaps.missing(each, label, _with_failure(reason, each)) for each in results)
        for before, after in matched.pairs:
            sides = {old: before, new: after}
            if before.status.skipped and after.status.skipped:
                yield gaps.skipped(sides)
            elif not self._is_comparable(before, after):
                label, other = (old, after) if before.status.skipped else (new, before)
                yield gaps.missing(other, label, _with_failure(sides[label].cause, other))
            elif before.status is after.status is Status.OK:
                yield from gaps.in_numerics(sides)
                yield from gaps.in_timing(sides, self._incomparable)
            elif after.status is Status.OK:
                yield from gaps.in_numerics({new: after})
                yield from gaps.in_timing({old: replace(before, notes=[before.outcome]), new: after})

    def _notes(self, pairs: list[Pair], working: list[Pair], controls: list[Pair]) -> list[str]:
        old, new = self._old, self._new
        timed = any(before.time_us and after.time_us for before, after in pairs)
        judged = "were judged as asked" if self._rules.across_devices else "give no verdict without --across-devices"
        unchecked = sum(gaps.has_numerics(before) and not gaps.has_numerics(after) for before, after in working)
        other_inputs = sum(
            len({before.inputs_hash, after.inputs_hash} - {""}) == 2 for before, after in working if not after.launches
        )
        targets = {(before.target, after.target) for before, after in pairs if before.target and after.target}
        remarks = {
            "The two sides loaded identical toolchains and kernels.": not self._differences,
            f"The runs were made on different hosts or GPUs, so their times {judged}.": timed and not self._same_device,
            f"The runs were timed differently ({old.method}; {new.method}), so times give no verdict: see the means.": (
                timed and not self._same_timer
            ),
            "Only one side was autotuned.": old.method.autotune != new.method.autotune,
            self._drift_note(controls): timed and self._same_device and not self._interleaved,
            "The runs were compiled for different targets.": any(before != after for before, after in targets),
            f"{unchecked} cell(s) had their numerics checked only on the first side.": unchecked,
            f"{other_inputs} cell(s) had other inputs on each side: the random numbers differ.": other_inputs,
        }
        return [
            *(text for text, holds in remarks.items() if holds),
            *toolchains.remarks(old, self._labels[0]),
            *toolchains.remarks(new, self._labels[1]),
            *expectations.fixed(self._rules.known, new.results, new.environment),
        ]

    def _drift_note(self, controls: list[Pair]) -> str:
        if found := drift.measure(controls):
            return (
                f"The runs were not interleaved. {found.cells} cells of {', '.join(found.backends)}, in which nothing "
                f"differs, moved by {math.expm1(found.shift):+.1%} with a scatter of {found.scatter:.1%}. That drift "
                "is taken out of the other backends' changes."
            )
        note = "The runs were not interleaved, so intervals allow for drift. `attnbench compare` narrows them."
        if self._incomparable or self._old.environment.platform == "cpu":
            return note
        return (
            f"{note} So does a backend such as sdpa_flash in both runs, with one torch and {drift.FEWEST_CONTROLS} "
            f"cases of over {drift.SHORT_US} us."
        )


def _undeclared(result: Result, run: Run) -> bool:
    return result.status.skipped and result.backend not in run.environment.declared


def _with_failure(reason: str, other: Result) -> str:
    return f"{reason}; in the other it is {other.outcome}" if other.status.failed else reason


def _bitwise_equal(before: Result, after: Result) -> bool:
    """The interpreter's bits say nothing of the compiled kernel's."""
    executed = Check.EXECUTED in before.checks and Check.EXECUTED in after.checks
    same = (before.inputs_hash, before.outputs_hash) == (after.inputs_hash, after.outputs_hash)
    return executed and same and bool(before.outputs_hash)


def _checked(pairs: list[Pair], findings: list[Finding], *, judged: bool) -> list[Checked]:
    unsettled = {(each.backend, each.case) for each in findings if each.kind is Kind.INCONCLUSIVE and each.change}
    by_backend: dict[str, Checked] = {}
    for before, after in pairs:
        if after.status is Status.OK:
            timed = judged and bool(before.time_us and after.time_us) and (after.backend, after.case) not in unsettled
            sides = [before, after] if before.status is Status.OK else [after]
            by_backend.setdefault(after.backend, Checked(after.backend)).add(sides, timed=timed)
    return list(by_backend.values())


def _code_changes(working: list[Pair]) -> list[CodeChange]:
    found: dict[tuple[str, ...], CodeChange] = {}
    for before, after in working:
        if (after.target or (after.launches and not after.time_us)) and before.target == after.target:
            for kernel, changes, stage in codegen.by_kernel(before.evidence, after.evidence):
                change = CodeChange(after.backend, kernel, after.target, [], changes, stage)
                cases = found.setdefault((after.backend, kernel, after.target, stage, *changes), change).cases
                if after.case not in cases[-1:]:
                    cases.append(after.case)
    return list(found.values())


def _depth(before: Result, after: Result, *, judged: bool) -> str:
    """The field of Coverage that counts this cell."""
    if Status.OK not in (before.status, after.status):
        return ("skipped", "failing_or_skipped", "failing_on_both_sides")[before.status.failed + after.status.failed]
    if before.status is not after.status:
        return "working_on_one_side"
    if gaps.is_outcome(after):
        return "ran"
    if judged and before.time_us and after.time_us:
        return "timed"
    if Check.EXECUTED in before.checks and Check.EXECUTED in after.checks:
        return "executed"
    # Beside a compiled cell, one that was executed counts as compiled only if it ran Triton kernels.
    compiled = all(Check.COMPILED in side.checks or side.evidence for side in (before, after))
    if not (gaps.has_numerics(before) and gaps.has_numerics(after)):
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
