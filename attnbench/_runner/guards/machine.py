"""Decides whether the outcome of a request is the kernel's, or is owed to the machine and must be asked for again."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable

from attnbench._envs.environment import Environment
from attnbench._model.protocol import Ending
from attnbench._model.result import Status
from attnbench._model.toolchain import Fingerprint
from attnbench._runner.connections.worker_process import Outcome
from attnbench._runner.guards import faults
from attnbench._runner.guards.scratch import Folders, Scratch
from attnbench._runner.transports import hosts

# No kernel ends its process in these ways. It can bring about the others, as by using up the memory.
_FROM_OUTSIDE = ("SIGTERM", "SIGHUP", "SIGINT", "SIGQUIT", "SIGUSR2", Ending.STOPPED.value)
_PERHAPS_FROM_OUTSIDE = ("SIGKILL", Ending.FORK_SERVER_LOST.value)
_BUILDERS = {"C": re.compile(r"triton/runtime/build\.py"), "C++": re.compile(r"cpp_builder\.py|cpp_extension\.py")}
_READS_A_CACHE = re.compile(r"triton/runtime/cache\.py|_inductor/codecache\.py")
_WAITS_FOR_A_LOCK = re.compile(r"file_baton\.py|filelock")


class Machine:
    """As one environment's workers see it. Each method raises `MachineError` at a fault with no way round."""

    def __init__(self, environment: Environment, seen: Fingerprint, scratch: Scratch) -> None:
        self._environment, self._seen, self.scratch = environment, seen, scratch
        self._working_compilers: set[str] = set()
        self._repeatable: set[Hashable] = set()

    def disturbance(self, outcome: Outcome, used: Folders, *, repeated: bool, uses_triton: bool) -> str:
        """What spoilt the outcome, which a new process may escape. Good outcomes too: host code may catch anything."""
        if self.scratch.moved_from_faulty(used):
            return "the folders for compiling keep failing"
        words = outcome.words
        if line := faults.line_with(faults.NO_SPACE, words):
            self.scratch.move_from_full(used, line)
            return line
        faults.require_no_sign(words)
        if outcome.ending == Ending.NOT_STARTED:
            return f"no worker process can be started ({outcome.trace})"
        if outcome.ending in _FROM_OUTSIDE or (outcome.ending in _PERHAPS_FROM_OUTSIDE and not repeated):
            return f"worker processes keep being ended from outside ({outcome.ending})"
        if line := faults.line_with(faults.TOOL_COULD_NOT_WRITE, words):
            return line
        if not repeated and (line := faults.line_with(faults.TOOL_KILLED, words)):
            return line
        if not self._environment.image:  # whose tools are out of our reach, and cannot change
            self._require_tools(outcome, used, uses_triton=uses_triton)
        return ""

    def discarded_cache(
        self, outcome: Outcome, used: Folders, work: Hashable, again: Callable[[Folders], Outcome]
    ) -> bool:
        """Whether the cache was why it failed. `again` repeats the request in a new process.

        A failure that comes back neither without the cache nor with it is the kernel's: it fails at random, or after
        another case, and a second try must not hide that.
        """
        if not _may_be_the_caches(outcome) or (work, outcome.symptom) in self._repeatable:
            return False
        without = again(self.scratch.spare())
        if without.symptom == outcome.symptom or without.ending == Ending.TIMED_OUT != outcome.ending:
            self._repeatable.add((work, outcome.symptom))
            return False
        # Another process may have replaced the entry since, so that the failure cannot come back. The first sign is an
        # OSError's file name.
        in_cache = f": '{used.cache}/" in outcome.trace or _READS_A_CACHE.search(outcome.trace)
        if without.symptom or not in_cache:
            control = again(used)
            comes_back = control.symptom == outcome.symptom or (control.symptom and not without.symptom)
            if not comes_back and used == self.scratch.current:
                return False
        self.scratch.discard(used)
        return True

    def _require_tools(self, outcome: Outcome, used: Folders, *, uses_triton: bool) -> None:
        seen = self._seen
        if seen.ptxas_path or (uses_triton and seen.triton and seen.platform == "cuda"):
            faults.require_ptxas(seen.ptxas_path)
        needed = {language for language, sign in _BUILDERS.items() if sign.search(outcome.trace)}
        if outcome.usage.cpp_compiler and (outcome.symptom or "C++" not in self._working_compilers):
            needed.add("C++")
        for language in sorted(needed):
            faults.require_compiler(language, hosts.local_variables(self._environment) | used.variables)
            self._working_compilers.add(language)


def _may_be_the_caches(outcome: Outcome) -> bool:
    status = outcome.failure.status if outcome.failure else None
    if status is Status.TIMEOUT:  # a build that was killed leaves its lock behind
        return bool(_WAITS_FOR_A_LOCK.search(outcome.trace))
    if status in (Status.WRONG, Status.OOM) or outcome.ending in _PERHAPS_FROM_OUTSIDE:
        return False
    if status and status.skipped and not outcome.trace:  # refused, and not for any error
        return False
    # Triton reads a kernel's source only once it has found nothing in the cache.
    in_source = "triton.compiler.errors.CompilationError" in outcome.trace and "_inductor" not in outcome.trace
    return bool(outcome.symptom) and not in_source
