"""What the compiler made of one Triton kernel."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass
class KernelEvidence:
    """A figure is None where this Triton or target does not give it."""

    name: str
    config: dict[str, str] = field(default_factory=dict)  # warps, stages and constexpr arguments of the launch
    autotuned: bool = False
    registers: int | None = None
    spill_bytes: int | None = None
    shared_bytes: int | None = None
    # Counts in the code, not at run time. Matrix instructions: "tcgen05", "wgmma", "mma" (also AMD's). Loads that
    # overlap with compute: "async_copy", "tma". Others: "tma_store", "vector_load", "scalar_load", and (NVIDIA only)
    # "blocking_load", the tiles that a loop has to wait for on every turn.
    instructions: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # the assembler's performance notes
    code_hash: str = ""
    stage_hashes: dict[str, str] = field(default_factory=dict)  # in compilation order, source locations left out
