"""Checks a kernel's cells with no GPU, and decides which of the interpreter's outcomes are verdicts on the kernel."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace

from attnbench._model.case import Case
from attnbench._model.message import Message
from attnbench._model.protocol import Compiled, Depth, Failed, Interpreted
from attnbench._model.result import Check, Result, Status
from attnbench._model.storage import structure
from attnbench._model.wording import Note, Reason
from attnbench._runner.connections.worker import Worker
from attnbench._runner.workloads import reduction
from attnbench._triton.limits import NEEDS_A_GPU

# How a process ends that has touched memory that is not its own; the rest are the C library's words for it.
_MEMORY_FAULT = re.compile(
    r"SIGSEGV|SIGBUS|(free|malloc\w*|realloc|munmap_chunk)\(\)|double free|corrupt|stack smashing|sysmalloc"
)
_NAMES_A_GPU = re.compile(r"cuda|\bgpus?\b", re.IGNORECASE)
# In a traceback, the line of source below each frame.
_SOURCE_LINE = re.compile(r'(?m)^  File ".*\n    (.+)')
# Another shape would end in the same way, after as long a wait.
_FINAL = (Status.UNAVAILABLE, Status.TIMEOUT, Status.OOM)


def wants_a_gpu(native: Result) -> bool:
    """Whether a run on the CPU ended as it did for want of a GPU."""
    if native.status not in (Status.ERROR, Status.UNSUPPORTED):
        return False
    words = " ".join([native.reason.quoted, *_SOURCE_LINE.findall(native.detail)[-1:]])
    return bool(NEEDS_A_GPU.search(native.reason.quoted) or _NAMES_A_GPU.search(words))


class TargetCheck:
    """One backend and one target."""

    def __init__(self, backend: str, target: str, worker: Callable[[str, str], Worker]) -> None:
        self._backend, self.target, self._worker = backend, target, worker
        self._attempts: dict[Hashable, Interpreted] = {}  # many cells reduce to one case
        self._spoiled = False  # a sample may have left something half done in the interpreter's process

    def compile(self, case: Case, role: str = "compile") -> Compiled:
        try:
            compiled = structure(self._worker(role, self.target).ask("compile", case=case.id), Compiled)
        except Failed as error:
            compiled = Compiled(error.failure.result(self._backend, case))
        compiled.result.target = self.target
        return compiled

    def finish(self, compiled: Compiled, *, full_shape: bool) -> Result:
        """Adds the interpreter's check to the compiler's."""
        built = compiled.result
        if built.status is not Status.OK:
            return built
        if full_shape:
            attempt, notes = self._attempt(built.case, compiled, patient=True), list[Message]()
        else:
            attempt, notes = self._decisive_attempt(compiled)
        doubt = self._doubt(attempt, compiled)
        if (doubt or attempt.result.status is Status.OK) and attempt.result.status not in _FINAL:
            if fault := next(filter(_is_fault, self._larger_attempts(attempt, compiled, notes)), None):
                attempt, doubt, notes = fault, "", []
            elif hint := attempt.false_hint:
                notes.append(Note.AT_OTHER_CASE(case=attempt.result.case, reason=hint.result("", built.case).outcome))
        if doubt:
            return _unchecked(built, doubt, notes)
        result = copy.deepcopy(attempt.result)
        if result.status is Status.CRASH:
            result.reason = Reason.IN_INTERPRETER(reason=result.reason)
        result.case, result.checked_case = built.case, result.case if result.case != built.case else None
        result.target, result.evidence, result.first_call_s = built.target, built.evidence, built.first_call_s
        result.checks = built.checks + result.checks
        result.notes = list(dict.fromkeys(built.notes + notes + result.notes))
        result.fallback, result.unchecked, result.sampled_rows = built.fallback, "", built.sampled_rows
        return result

    def _larger_attempts(self, smaller: Interpreted, compiled: Compiled, notes: list[Message]) -> Iterator[Interpreted]:
        """Some faults need size: a long sequence, a wide group of heads, an offset past 32 bits."""
        built, passed = compiled.result, smaller.result.case
        case = built.case
        if passed == case or compiled.idle or built.fallback:
            return
        yield (sample := self._attempt(case, compiled, Depth.SAMPLE))
        built.sampled_rows = sample.result.sampled_rows
        notes += sample.result.notes
        if sample.result.status is not Status.OK:
            notes.append(Note.NOT_SAMPLED(reason=sample.result.cause))
        if smaller.false_hint and reduction.confirming(case) == case:
            yield self._attempt(case, compiled, Depth.ONE_CALL)
        if smaller.result.status is not Status.OK or case.dropout:  # whose mask takes a call for every few keys
            return
        if case.heads // case.kv_heads > passed.heads // passed.kv_heads:
            yield self._attempt(reduction.widest(case, passed), compiled, Depth.ONE_CALL)
        if sample.wants_heads and (crowded := reduction.with_most_heads(case, passed)):
            yield self._attempt(crowded, compiled, Depth.ONE_CALL)
        # Where one launch needs all of another's results, a sample has no rows to show.
        fewest, few = reduction.longest(case)
        is_longer = fewest.seq_len + fewest.kv_len > passed.seq_len + passed.kv_len
        wanted = is_longer and (case.backward or not built.sampled_rows or sample.wants_length)
        if wanted and _is_fault(self._attempt(fewest, compiled, Depth.ONE_CALL)):
            yield self._attempt(few, compiled, Depth.ONE_CALL)

    def _decisive_attempt(self, compiled: Compiled) -> tuple[Interpreted, list[Message]]:
        """Anything but a pass at the reduced case may be owed to a shape that nobody asked for."""
        case = compiled.result.case
        # Where no Triton kernel runs, there is none by which to tell that a shorter case took the same path.
        first = self._attempt(reduction.faithful(case) if compiled.idle else reduction.reduced(case), compiled)
        seen = first.result
        if seen.status is Status.OK:
            return self._attempt(reduction.faithful(case), compiled) if _missed(first, compiled) else first, []
        if seen.status in _FINAL or seen.case == case:
            return first, []
        second = self._attempt(reduction.confirming(case), compiled)
        if second.result.status is Status.OK and _missed(second, compiled):
            second = self._attempt(reduction.faithful(case), compiled)
        if second.result.status is seen.status:
            return second, []
        return second, [Note.AT_OTHER_CASE(case=seen.case, reason=seen.outcome)]

    def _attempt(
        self, case: Case, compiled: Compiled, depth: Depth = Depth.EVERY_CHECK, *, patient: bool = False
    ) -> Interpreted:
        key = (case, compiled.idle, depth, *compiled.unfit)
        if key not in self._attempts:
            self._attempts[key] = self._interpret(case, compiled, depth, patient)
        attempt = self._attempts[key]
        if attempt.false_hint and case == compiled.result.case:
            return Interpreted(replace(attempt.false_hint.result(self._backend, case), checks=[Check.INTERPRETED]))
        return attempt

    def _interpret(self, case: Case, compiled: Compiled, depth: Depth, patient: bool) -> Interpreted:
        worker, how = self._worker("interpret", self.target), {"depth": depth, "patient": patient}
        if self._spoiled:
            worker.stop()
        try:
            answer = worker.ask("interpret", case=case.id, idle=compiled.idle, unfit=compiled.unfit, **how)
            attempt = structure(answer, Interpreted)
        except Failed as error:
            attempt = Interpreted(error.failure.result(self._backend, case), spoils_worker=depth is Depth.SAMPLE)
        self._spoiled = attempt.spoils_worker
        return attempt

    def _doubt(self, attempt: Interpreted, compiled: Compiled) -> str:
        """Why the attempt is no verdict on the cell, or an empty string."""
        seen = attempt.result
        exact = seen.case == compiled.result.case
        if seen.status is Status.OK:
            if missed := ", ".join(_missed(attempt, compiled)):
                return f"the interpreter did not run {missed}: at {seen.case} the host code takes another path"
            # Where a launch fails on the target too, the path without it is the one to check.
            return "" if compiled.result.fallback else seen.unchecked
        if _is_fault(attempt):
            return ""
        if seen.status is Status.CRASH and _MEMORY_FAULT.search(f"{seen.reason.value('how')} {seen.reason.quoted}"):
            return ""
        if seen.status is Status.ERROR and exact and compiled.idle and not attempt.in_triton:
            return ""  # plain torch, on the very case: the interpreter had no part in it
        # Compiling runs the same host code without values, so a check that fails there too is about the shape.
        if attempt.asserted and (exact or self.compile(seen.case).result.status is Status.OK):
            return ""
        return seen.cause if exact or seen.status in _FINAL else f"at {seen.case}: {seen.cause}"


def _is_fault(attempt: Interpreted) -> bool:
    return attempt.result.status is Status.WRONG or attempt.out_of_bounds


def _missed(attempt: Interpreted, compiled: Compiled) -> list[str]:
    return [name for name in compiled.kernels if name not in attempt.kernels]


def _unchecked(built: Result, why: str, notes: list[Message]) -> Result:
    built.notes += notes
    if built.checks:
        built.unchecked = str(why)
        built.notes.append(Note.NUMERICS_UNCHECKED(reason=why))
    else:
        built.status, built.reason = Status.UNAVAILABLE, Reason.NEEDS_GPU(reason=why)
    return built
