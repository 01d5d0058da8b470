"""The GPUs that a kernel can be compiled for without one."""

from __future__ import annotations

from dataclasses import dataclass

from attnbench._errors import InputError, suggestion
from attnbench._model.toolchain import Platform

GIB = 2**30


@dataclass(frozen=True)
class Target:
    """One architecture, with the figures of a typical GPU for host code that sizes its launch by them."""

    arch: str
    gpu: str
    capability: tuple[int, int]
    shared_bytes: int  # the most that one block may ask for
    processors: int
    memory_bytes: int
    l2_mib: int

    @property
    def is_amd(self) -> bool:
        return self.arch.startswith("gfx")

    @property
    def warp_size(self) -> int:
        return 64 if self.is_amd else 32

    @property
    def platform(self) -> Platform:
        return Platform("rocm" if self.is_amd else "cuda", self.arch)


TARGETS = {
    target.arch: target
    for target in (
        Target("sm80", "NVIDIA A100", (8, 0), 166912, 108, 80 * GIB, 40),
        Target("sm86", "NVIDIA A10", (8, 6), 101376, 72, 24 * GIB, 6),
        Target("sm89", "NVIDIA L40S", (8, 9), 101376, 142, 48 * GIB, 96),
        Target("sm90", "NVIDIA H100", (9, 0), 232448, 132, 80 * GIB, 50),
        Target("sm100", "NVIDIA B200", (10, 0), 232448, 148, 180 * GIB, 126),
        Target("sm120", "NVIDIA GeForce RTX 5090", (12, 0), 101376, 170, 32 * GIB, 96),
        Target("gfx942", "AMD Instinct MI300X", (9, 4), 65536, 304, 192 * GIB, 4),
        Target("gfx950", "AMD Instinct MI355X", (9, 5), 163840, 256, 288 * GIB, 4),
    )
}


def target_named(name: str) -> Target:
    if name not in TARGETS:
        raise InputError(f"Unknown target {name!r}. {suggestion(name, TARGETS)}")
    return TARGETS[name]
