"""What the kernels are told about a case, apart from q, k and v."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from attnbench._kernels.schedule import COHORT_BYTES, reach
from attnbench._kernels.tilings import MAX_BLOCK, Tiling, padded_head_dim
from attnbench._model.case import Case

# Triton would compile a kernel anew when one of these is 1 or a multiple of 16, and gain nothing.
SIZES = ["batches", "heads", "group", "max_q", "max_kv", "left", "right", "bottom_right", "cohort"]
# An H100's, assumed when kernels are only compiled or interpreted.
NOMINAL_PROCESSORS = 132


class Saved(NamedTuple):
    """What the backward pass keeps from the forward pass."""

    q: torch.Tensor
    k: torch.Tensor
    v: torch.Tensor
    out: torch.Tensor
    lse: torch.Tensor


@dataclass(eq=False)
class Problem:
    case: Case
    family: str  # the backend's name, under which its tilings are filed
    arch: str
    device: torch.device
    bias: torch.Tensor | None = None
    q_offsets: torch.Tensor | None = None
    kv_offsets: torch.Tensor | None = None
    autotune: bool = False
    tilings: Mapping[str, Tiling] = field(default_factory=dict)  # by kernel, in place of the table's

    def __post_init__(self) -> None:
        case = self.case
        self.batch, self.heads, self.kv_heads = case.batch, case.heads, case.kv_heads
        self.q_len, self.kv_len, self.head_dim = case.seq_len, case.kv_len, case.head_dim
        self.packed = case.varlen
        self.tma = self.family != "triton"
        self.block_d = padded_head_dim(case)
        self.padded_q_len = -(-self.q_len // MAX_BLOCK) * MAX_BLOCK
        self.constants = {"HEAD_DIM": self.head_dim, "BLOCK_D": self.block_d}
        self.processors: int = NOMINAL_PROCESSORS
        if self.device.type == "cuda":
            self.processors = torch.cuda.get_device_properties(self.device).multi_processor_count

    @property
    def extras(self) -> tuple[Any, ...]:
        """The arguments from `Bias` to `KOffsets`."""
        bias_strides = (0, 0) if self.bias is None else self.bias.stride()[1:3]
        return self.bias, *bias_strides, self.q_offsets, self.kv_offsets

    def sizes(self, tiled_heads: int) -> tuple[float, ...]:
        """The arguments named in SIZES, then the scale, for a kernel with tiles in `tiled_heads` heads."""
        case = self.case
        longest = max(self.q_len, self.kv_len)
        fitting = max(COHORT_BYTES // (4 * longest * self.head_dim), 1)
        cohorts = -(-self.batch * tiled_heads // fitting)
        cohort = -(-self.batch * tiled_heads // cohorts)
        shape = self.batch, self.heads, self.heads // self.kv_heads, self.q_len, self.kv_len
        return *shape, *reach(case), int(case.align == "bottom_right"), cohort, case.softmax_scale

    def strides(self, x: torch.Tensor) -> tuple[int, ...]:
        """Of the batch, the head and the row. Packed sequences are found by their first row instead of their batch."""
        batch, head, row = x.stride()[:3]
        return 0 if self.packed else batch, head, row

    def new_outputs(self, q: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        dtype = torch.bfloat16 if self.case.dtype == "fp8" else q.dtype
        return q.new_empty(q.shape, dtype=dtype), q.new_empty(q.shape[:3], dtype=torch.float32)
