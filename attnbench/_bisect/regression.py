"""The one finding that a bisection follows, and whether another result shows it."""

from __future__ import annotations

import difflib
import math
import re
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace

from attnbench._bisect.records import Judgement, Mark
from attnbench._compare import cells, codegen, gaps
from attnbench._compare.findings import REGRESSIONS, Finding, Kind
from attnbench._compare.speed import Judge
from attnbench._grouping import grouped
from attnbench._model.message import Message
from attnbench._model.program_case import TESTS
from attnbench._model.result import Check, Result, Status
from attnbench._model.run import Run
from attnbench._model.wording import Cause, Reason, Watched
from attnbench._suites.selection import Selection

# A busy machine causes these too.
_UNSTEADY = (Status.TIMEOUT, Status.OOM)

# A message that was touched up keeps most of its words. Two faults on one line of a kernel share few.
_ALIKE = 0.7
_QUOTED = re.compile(r"""(?<!\w)['"`]([\w.]+)['"`]""")
# Whether a failed assertion kills the process or is raised depends on the release. On a case that the default suite
# added, either counts as a refusal, but not when a step asks for that case.
_FAULTS = {Status.ERROR, Status.CRASH, Status.UNSUPPORTED}
# In a traceback. From there on every failure has the launch's line, also that of a Triton with a ptxas that it refuses.
_PAST_THE_SOURCE = re.compile(r"/triton/backends/|\b_init_handles\b")


@dataclass(frozen=True)
class Regression:
    finding: Finding
    good: Result
    bad: Result

    @property
    def caught(self) -> Result | None:
        """The failure of a launch, where the finding is that the host code now catches it."""
        fell_back = any(cause.made_from(Cause.FELL_BACK) for cause in self.finding.causes)
        caught = self.bad.fallback if fell_back or self.bad.status is Status.UNAVAILABLE else self.bad.reason
        if caught.template is not Reason.CAUGHT:
            return None
        reason, location = caught.part("reason"), self.bad.location
        if reason.template is Reason.LOCATED:
            reason, location = reason.part("reason"), reason.value("location")
        return replace(self.bad, status=Status.ERROR, reason=reason, location=location)

    @property
    def uncaught(self) -> Result:
        """The bad result, as it would be if the host code caught nothing."""
        return self.caught or self.bad

    @property
    def timed(self) -> bool:
        return self.finding.kind is Kind.SLOWER

    @property
    def needs_good_end(self) -> bool:
        """Whether a step runs beside it. Times drift, and a program's launch may take its inputs or its id from it."""
        paired = any(note.made_from(Watched.MATCHED, Watched.NOT_REACHED) for note in self.bad.notes)
        return self.timed or paired or self.bad.reason.made_from(Watched.DIFFERS)

    @property
    def about_numerics(self) -> bool:
        """Whether compiling the kernel is not enough to show it."""
        ran = self.bad.status is Status.WRONG or Check.COMPILED in self.bad.checks
        return self.finding.kind is Kind.LESS_ACCURATE or (self.finding.kind is Kind.BROKE and ran)

    @property
    def threshold(self) -> float:
        """Half of the slowdown, on a log scale: a step is put with the end that its time is nearer to."""
        assert self.finding.change
        return math.sqrt(self.finding.change.ratio) - 1

    def narrowed(self, selection: Selection) -> Selection:
        """Its cell alone. The caller adds the kernel, if it is one."""
        finding = self.finding
        if selection.program:
            test = finding.case.id if finding.backend == TESTS else self.bad.test
            program = replace(selection.program, backends=(finding.backend,), cases=(finding.case.id,))
            program = replace(program, tests=(test,) if test else ())
            return replace(
                selection, program=program, targets=(finding.target,) if finding.target else (), keep_ir=None
            )
        own = any(kernel.name == finding.backend for kernel in selection.kernels)
        cell = replace(selection, suite="", cases=(finding.case,), shapes=(), dtypes=(), modes=(), causal=None)
        targets = (finding.target,) if finding.target and selection.targets else selection.targets
        return replace(cell, backends=() if own else (finding.backend,), kernels=(), targets=targets, keep_ir=None)

    def judge(self, runs: Sequence[Run]) -> Judgement:
        """The last run is the one under test. For a time, the good end's comes before it, interleaved."""
        result = result_of(runs[-1], self.finding)
        if self.finding.kind is Kind.BROKE and result.status is not Status.OK and same_cause(self.bad, result):
            return Judgement(Mark.BAD, result.outcome)
        if self.good.status is not Status.OK and same_cause(self.good, result):
            return Judgement(Mark.GOOD, f"as at the good end, {result.outcome}")
        if self.good.status is Status.OK and same_place(self.bad, result):
            return Judgement(Mark.BAD, f"in the same place, {result.outcome}")
        if result.status is not Status.OK:
            repeatable = result.status not in (*_UNSTEADY, Status.CRASH)  # a shutdown kills the workers first
            return Judgement(
                Mark.SKIP, f"another failure: {result.outcome}", failed_otherwise=True, repeatable=repeatable
            )
        if self.timed:
            return self._speed(runs[0], result)
        if self.bad.fallback and result.fallback.gist == self.bad.fallback.gist != self.good.fallback.gist:
            return Judgement(Mark.BAD, f"it falls back, as {result.fallback}")
        if gap := self._unchecked(result):
            return Judgement(Mark.SKIP, "; ".join([gap, *result.notes]))
        return self._working(result)

    def _speed(self, good_run: Run, result: Result) -> Judgement:
        good, gpu = result_of(good_run, self.finding), good_run.environment.platform != "cpu"
        if not (good.time_us and result.time_us):
            return Judgement(Mark.SKIP, "it or the good end could not be timed", repeatable=False)
        judge = Judge(self.threshold, cells=1, gpu=gpu, interleaved=True, fixed_rounds=bool(good_run.flags.rounds))
        verdict, change = judge.weigh(good, result)
        if verdict is Kind.SLOWER:
            return Judgement(Mark.BAD, f"time {change}", change=change)
        if change.high <= 1 + self.threshold:
            return Judgement(Mark.GOOD, f"time {change}", change=change)
        return Judgement(Mark.SKIP, f"inconclusive: time {change}", repeatable=False, change=change)

    def _unchecked(self, result: Result) -> str:
        """A cell that passes because nothing looked at it is not good."""
        kind = self.finding.kind
        if self.about_numerics and not gaps.has_numerics(result):
            return "its numerics were not checked"
        if kind is Kind.LESS_ACCURATE and result.checked_case != self.good.checked_case:
            return "its numerics were checked on another case"
        if kind is Kind.MORE_MEMORY and result.peak_memory_bytes is None:
            return "its memory was not measured"
        if kind is Kind.CODEGEN and not _as_well_described(result, self.bad):
            return "its compiled code could not be read"
        compiled = Check.COMPILED in result.checks or Check.EXECUTED in result.checks
        return "it was not compiled" if Check.COMPILED in self.good.checks and not compiled else ""

    def _working(self, result: Result) -> Judgement:
        kind = self.finding.kind
        if kind is Kind.BROKE:
            return Judgement(Mark.GOOD, "it works")
        if kind is Kind.CODEGEN:
            losses = codegen.regressions(self.good.evidence, result.evidence)
        else:
            losses = [
                loss for each in cells.findings(self.good, result, None) if each.kind is kind for loss in each.causes
            ]
        for loss in losses:
            if kind is Kind.MORE_MEMORY or _kind_of_loss(loss) == _kind_of_loss(self.finding.causes[0]):
                return Judgement(Mark.BAD, loss)
        return Judgement(Mark.GOOD, f"only another loss: {'; '.join(losses)}" if losses else "no worse")


def alike(findings: Sequence[Finding]) -> list[list[Finding]]:
    """In groups that would be followed in the same way."""

    def way(finding: Finding) -> Hashable:
        loss = _kind_of_loss(finding.causes[0]) if finding.kind is Kind.CODEGEN else finding.shared_cause
        return finding.kind, finding.backend, loss

    return list(grouped(findings, way).values())


def regressions(findings: Sequence[Finding], kinds: Collection[Kind]) -> list[Finding]:
    """Worst first. Among equals, a timeout or a lack of memory goes last."""
    ranks = list(Kind)
    wanted = [each for each in findings if each.kind in kinds and each.kind in REGRESSIONS and not each.expected]
    return sorted(wanted, key=lambda each: (ranks.index(each.kind), each.after in _UNSTEADY))


def result_of(run: Run, finding: Finding) -> Result:
    cell = (each for each in run.results if (each.backend, each.case.id) == (finding.backend, finding.case.id))
    absent = Result(finding.backend, finding.case, Status.UNAVAILABLE, Watched.NOT_THERE())
    return max(cell, key=lambda each: each.target == finding.target, default=absent)


def _kind_of_loss(loss: Message) -> Hashable:
    """Without what differs from release to release: its figures, its degree, and the tiling that it came with.

    A finding may have several losses. They can have different culprits, so only the first is followed.
    """
    if loss.template not in (Cause.IN_KERNEL, Cause.IN_RETUNED_KERNEL):
        return loss.gist
    inner = loss.part("reason").template
    return loss.values["kernel"], Cause.NO_PIPELINING if inner is Cause.LESS_PIPELINING else inner


def _as_well_described(result: Result, bad: Result) -> bool:
    """Spills and notes come from the assembler's log, which can be missing."""
    assembled, was_assembled = (all(kernel.registers is not None for kernel in each.evidence) for each in (result, bad))
    return bool(result.evidence) and (assembled or not was_assembled)


def same_cause(one: Result, other: Result) -> bool:
    if one.status is not other.status and not {one.status, other.status} <= _FAULTS:
        return False
    (kind, first), (other_kind, second) = _gist(one.reason), _gist(other.reason)
    if kind != other_kind or first == second:
        return kind == other_kind
    on_one_line = bool(one.location) and one.location == other.location
    if not on_one_line or _QUOTED.findall(first) != _QUOTED.findall(second):
        return False
    return difflib.SequenceMatcher(None, first.split(), second.split()).ratio() >= _ALIKE


def same_place(one: Result, other: Result) -> bool:
    """Whether one line fails in both, in whatever words."""
    placed = all(each.status in _FAULTS and not _PAST_THE_SOURCE.search(each.detail) for each in (one, other))
    return placed and bool(one.location) and one.location == other.location


def _without_figures(text: str) -> str:
    """Digits inside a name, as in float8e5, stay."""
    return re.sub(r"\b\d+(\.\d+)*(e[-+]?\d+)?\b", "N", text)


def _without_guess(reason: Message) -> Message:
    """Which usual mistake a wrong result matches may come and go while the fault stays."""
    if reason.template is Reason.MATCHES:
        return _without_guess(reason.part("reason"))
    if reason.template and reason.made_from(Reason.MATCHES):
        return reason.template(**{**reason.values, "reason": _without_guess(reason.part("reason"))})
    return reason


def _gist(reason: Message) -> tuple[Hashable, str]:
    """Our part of it, and the first sentence of what it quotes: the rest is advice, which is rewritten most often."""
    reason = _without_guess(reason)
    if reason.template is Reason.DIED_SAYING and reason.values["how"] == "SIGABRT":
        reason = reason.part("reason")
    sentence = re.split(r"\. (?=[A-Z])", reason.quoted, maxsplit=1)[0]
    ours = reason.edited(lambda text: "" if text == reason.quoted else _without_figures(text))
    return ours.gist, _without_figures(sentence).rstrip(".")
