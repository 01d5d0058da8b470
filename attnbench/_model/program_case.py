"""What takes the place of an attention case in a run of a program."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from attnbench._model.case import Case

# The backends of the cells that are no launches.
PROGRAM, TESTS = "program", "pytest"


@dataclass(frozen=True)
class ProgramCase:
    """A launch's arguments, a test's node id, or the command."""

    id: str
    flops = 0.0  # nothing says what a launch computes

    def __str__(self) -> str:
        return self.id

    @property
    def brief(self) -> str:
        """Of a launch: its first tensor."""
        return self.id.partition("@")[0].partition(",")[0]


def as_case(case_id: str) -> Case:
    """Outside a workload, only a case's `id` and `flops` are read."""
    return cast("Case", ProgramCase(case_id))


def launch_id(words: str, tensors: str, settings: str) -> str:
    """The words are for a reader. The two hashes are of the tensors' types and shapes, and of all the rest."""
    return f"{words}@{tensors[:6]}.{settings[:6]}"


def with_decisions(launch: str, decisions: str) -> str:
    """The id of a kernel with heuristics has a third hash, of what they decided."""
    return f"{launch}.{decisions[:4]}" if decisions else launch


def without_decisions(launch: str) -> str:
    words, _, hashes = launch.rpartition("@")
    return f"{words}@{'.'.join(hashes.split('.')[:2])}"


def tensors_of(launch: str) -> str:
    """Equal for the ids of launches on tensors of the same types and shapes."""
    return launch.rpartition("@")[2].partition(".")[0]
