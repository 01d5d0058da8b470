"""What the kernels are told about a case, apart from q, k and v."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from attnbench._kernels.schedule import COHORT_BYTES, reach
from attnbench._kernels.tilings import MAX_BLOCK, MAX_DECODE_QUERIES, Tiling, head_tiles, padded, v_in_k
from attnbench._model.case import Case

# Triton would compile a kernel anew when one of these is 1 or a multiple of 16, and gain nothing.
SIZES = ["batches", "heads", "group", "max_q", "max_kv", "left", "right", "bottom_right", "cohort"]
# An H100's, assumed when kernels are only compiled or interpreted.
NOMINAL_PROCESSORS = 132


class Results(NamedTuple):
    """What the forward pass fills."""

    out: torch.Tensor
    lse: torch.Tensor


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
    cu_seqlens_q: torch.Tensor | None = None
    cu_seqlens_k: torch.Tensor | None = None
    of_variants: Mapping[str, torch.Tensor] = field(default_factory=dict)
    autotune: bool = False
    tilings: Mapping[str, Tiling] = field(default_factory=dict)  # by kernel, in place of the table's

    def __post_init__(self) -> None:
        case = self.case
        self.batch, self.heads, self.kv_heads = case.batch, case.heads, case.kv_heads
        self.q_len, self.kv_len, self.head_dim = case.seq_len, case.kv_len, case.head_dim
        self.head_dim_v = case.v_dim
        self.bias = self.of_variants.get("bias")
        self.packed, self.paged = case.varlen, bool(case.page)
        self.tma = self.family != "triton"
        self.scale = case.softmax_scale * case.factor_of("k")
        self.block_d, self.block_v = padded(self.head_dim, case), padded(self.head_dim_v, case)
        self.padded_q_len = -(-self.q_len // MAX_BLOCK) * MAX_BLOCK
        self.constants = {"HEAD_DIM": self.head_dim, "BLOCK_D": self.block_d}
        common = {**self.constants, "HEAD_DIM_V": self.head_dim_v, "BLOCK_V": self.block_v, "TMA": self.tma}
        first, rest = head_tiles(self.family, case)
        self.backward_constants = common
        self.forward_constants = {**common, "BLOCK_D": first, "BLOCK_R": rest, "PAGE": case.page}
        self.v_in_k = v_in_k(self.family, case)
        self.processors: int = NOMINAL_PROCESSORS
        if self.device.type == "cuda":
            self.processors = torch.cuda.get_device_properties(self.device).multi_processor_count
        self.members: torch.Tensor | None = None  # its sequences, if it is a part of a batch
        self.keys_seen = self._keys_seen(range(self.batch))
        self._parts = self._split_batch()

    @property
    def parts(self) -> list[Problem]:
        """Itself, or for a batch that mixes them, its prefills and its decodes, which each have a kernel."""
        return self._parts or [self]

    def _split_batch(self) -> list[Problem]:
        lengths = self.case.q_lens if self.paged and self.bias is None else ()
        prefills = [index for index, length in enumerate(lengths) if length > MAX_DECODE_QUERIES]
        decodes = [index for index, length in enumerate(lengths) if 0 < length <= MAX_DECODE_QUERIES]
        return [self._part(prefills), self._part(decodes)] if prefills and decodes else []

    def _part(self, members: list[int]) -> Problem:
        part = copy.copy(self)
        part.batch, part.members = len(members), torch.tensor(members, dtype=torch.int32).to(self.device)
        part.q_len = max(self.case.q_lens[index] for index in members)
        part.kv_len = max(self.case.kv_lens[index] for index in members)
        part.keys_seen = part._keys_seen(members)
        return part

    def _keys_seen(self, members: Iterable[int]) -> tuple[int, int]:
        """At most, by the queries of one sequence together: in the longest, and on average."""
        case = self.case
        most = min(sum(reach(case)), case.chunk or case.kv_len) + self.q_len
        seen = [min(case.kv_lens[index], most) for index in members] if case.kv_lens else [min(case.kv_len, most)]
        return max(seen), max(sum(seen) // len(seen), 1)

    @property
    def extras(self) -> tuple[Any, ...]:
        """The arguments from `Bias` to `chunk`."""
        bias_strides = (0, 0) if self.bias is None else self.bias.stride()[1:3]
        return self.bias, *bias_strides, self.cu_seqlens_q, None if self.paged else self.cu_seqlens_k, *self.logits

    @property
    def logits(self) -> tuple[Any, ...]:
        """The arguments from `cap` to `chunk`."""
        case = self.case
        return case.softcap / self.scale or None, self.of_variants.get("alibi_slopes"), case.chunk or None

    def forward_extras(self, k: torch.Tensor, v: torch.Tensor) -> tuple[Any, ...]:
        """The arguments from `Sinks` to `v_p`."""
        v_scale = self.case.factor_of("v") if self.case.kv_dtype else None
        strides = (k.stride(0), v.stride(0)) if self.paged else (None, None)
        return self.of_variants.get("sinks"), v_scale, self.members, *self.pages, *strides

    @property
    def pages(self) -> tuple[Any, ...]:
        """The arguments from `KLens` to `table_b`."""
        table = self.of_variants.get("page_table")
        return (None,) * 3 if table is None else (self.of_variants["kv_lens"], table, table.stride(0))

    def sizes(self, tiled_heads: int) -> tuple[float, ...]:
        """The arguments named in SIZES, then the scale, for a kernel with tiles in `tiled_heads` heads."""
        case = self.case
        longest = max(self.q_len, self.kv_len)
        fitting = max(COHORT_BYTES // (4 * longest * self.head_dim), 1)
        cohorts = -(-self.batch * tiled_heads // fitting)
        cohort = -(-self.batch * tiled_heads // cohorts)
        shape = self.batch, self.heads, self.heads // self.kv_heads, self.q_len, self.kv_len
        return *shape, *reach(case), int(case.align == "bottom_right"), cohort, self.scale

    def strides(self, x: torch.Tensor) -> tuple[int, ...]:
        """Of the batch, the head and the row. Packed sequences are found by their first row instead of their batch."""
        batch, head, row = x.stride()[:3]
        return 0 if self.packed else batch, head, row

    def key_strides(self, x: torch.Tensor) -> tuple[int, ...]:
        """Paged keys are found by their page."""
        return (0, *x.stride()[1:3]) if self.paged else self.strides(x)

    def new_results(self, q: torch.Tensor) -> Results:
        dtype = torch.bfloat16 if self.case.dtype == "fp8" else q.dtype
        rows = q.shape[:3]
        return Results(q.new_empty(*rows, self.head_dim_v, dtype=dtype), q.new_empty(rows, dtype=torch.float32))
