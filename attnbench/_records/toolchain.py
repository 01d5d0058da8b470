"""What a worker really loaded."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Platform:
    """What a backend is asked to run on, or to compile for."""

    kind: str  # "cuda", "rocm", "xpu" or "cpu"
    arch: str = ""  # "sm90", "gfx942"; empty on a CPU

    @property
    def sm(self) -> int:
        """The compute capability as one number, or 0 where there is none."""
        return int(self.arch[2:]) if self.arch.startswith("sm") else 0
