"""What another tool's file holds. None, or an empty string, stands for what it does not say."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Shape:
    batch: int
    heads: int
    seq_len: int
    kv_len: int
    head_dim: int
    mode: str = ""


@dataclass
class Measurement:
    backend: str
    shape: Shape
    time_us: float | None = None
    tflops: float | None = None
    error: str = ""
    wrong: bool = False  # by the tool's own check, where that was asked for


@dataclass
class Imported:
    name: str
    tool: str
    measurements: list[Measurement]
    notes: list[str] = field(default_factory=list)
