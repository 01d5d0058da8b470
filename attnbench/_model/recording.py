"""What a worker hands over for an explanation: a case's launches, and the files of one compilation."""

from __future__ import annotations

from dataclasses import dataclass, field

from attnbench._model.launch import Launch
from attnbench._model.result import KernelEvidence

LAUNCHES_FILE = "launches.json"  # a list of `Recorded`
PASSES_FILE = "passes.mlir"
BINARY_FILE = "kernel.cubin"


@dataclass
class Recorded:
    """All of a case's launches of one signature. `launch.count` has those of the timed call alone."""

    launch: Launch
    evidence: KernelEvidence | None = None  # None if it never came to its end
    others: list[Launch] = field(default_factory=list)  # what its autotuner tried
