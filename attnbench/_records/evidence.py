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
    instructions: dict[str, int] = field(default_factory=dict)  # counts of "wgmma", "mma", "async_copy" and "tma"
    notes: list[str] = field(default_factory=list)  # the assembler's performance notes
    code_hash: str = ""
    stage_hashes: dict[str, str] = field(default_factory=dict)  # in compilation order, source locations left out
