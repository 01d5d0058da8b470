"""The forward pass for a few queries and many keys, where blocks of queries alone would leave the GPU idle.

The keys are split among programs, whose partial results a second kernel merges. The query heads that share keys
become rows of one tile, so that the keys are read once.
"""

import torch
import triton
import triton.language as tl
from triton.language import constexpr, tensor

from attnbench._kernels.band import band_edges, band_span, hide_outside
from attnbench._kernels.launch import Launch
from attnbench._kernels.memory import load_tile, seek
from attnbench._kernels.problem import SIZES, Problem
from attnbench._kernels.schedule import reach
from attnbench._kernels.softmax import LOG2_E, NO_PEAK, absorb, normalise

MAX_QUERIES = 16
MAX_SPLITS = 64
# One warp can merge so many.
_FEW_SPLITS = 16
# A shorter share of the keys does not pay for its part in the merge.
MIN_KEYS_PER_SPLIT = 128
# Enough loads in flight to saturate memory.
PROGRAMS_PER_PROCESSOR = 4


@triton.jit
def locate_rows(heads: tensor, group: tensor, q_len: tensor, BLOCK_M: constexpr) -> tuple[tensor, ...]:
    """This program's group, counted over all batches, its batch and KV head, and its first row within the group."""
    blocks = (group * q_len + BLOCK_M - 1) // BLOCK_M
    owner = tl.program_id(0) // blocks
    return owner, owner // (heads // group), owner % (heads // group), tl.program_id(0) % blocks * BLOCK_M


@triton.jit
def share_of_keys(q_len: tensor, low: tensor, high: tensor, kv_len: tensor, BLOCK_N: constexpr) -> tuple[tensor, ...]:
    """Where this program's keys begin and end."""
    splits = tl.num_programs(1)
    begin, end = band_span(0, q_len, low, high, kv_len, BLOCK_N)
    share = (tl.maximum(end - begin, 0) + splits * BLOCK_N - 1) // (splits * BLOCK_N) * BLOCK_N
    begin += tl.program_id(1) * share
    return begin, tl.minimum(begin + share, end)


@triton.jit
def store_part(
    Parts: tensor, PartLse: tensor, out: tensor, lse: tensor, owner: tensor, rows: tensor, dims: tensor,
    group_rows: tensor, HEAD_DIM: constexpr,
) -> None:  # fmt: skip
    """Parts is (B, H, Sq, splits, D), and PartLse (B, H, Sq, splits)."""
    parts = (owner.to(tl.int64) * group_rows + rows) * tl.num_programs(1) + tl.program_id(1)
    inside = (rows < group_rows)[:, None] & (dims < HEAD_DIM)[None, :]
    tl.store(Parts + parts[:, None] * HEAD_DIM + dims[None, :], out.to(Parts.dtype.element_ty), mask=inside)
    tl.store(PartLse + parts, lse, mask=rows < group_rows)


@triton.jit(do_not_specialize=SIZES)
def attention_split(
    Q: tensor, q_b: tensor, q_h: tensor, q_s: tensor,
    K: tensor, k_b: tensor, k_h: tensor, k_s: tensor,
    V: tensor, v_b: tensor, v_h: tensor, v_s: tensor,
    Parts: tensor, PartLse: tensor,
    batches: tensor, heads: tensor, group: tensor, max_q: tensor, max_kv: tensor,
    left: tensor, right: tensor, bottom_right: tensor, cohort: tensor, scale: tensor,
    HEAD_DIM: constexpr, BLOCK_D: constexpr, BLOCK_M: constexpr, BLOCK_N: constexpr,
) -> None:  # fmt: skip
    owner, batch, kv_head, first = locate_rows(heads, group, max_q, BLOCK_M)
    rows = first + tl.arange(0, BLOCK_M)
    queries = rows % max_q
    columns = tl.arange(0, BLOCK_N)
    dims = tl.arange(0, BLOCK_D)[None, :]
    inside = (rows < group * max_q)[:, None] & (dims < HEAD_DIM)

    Q = seek(Q, batch, kv_head * group + rows // max_q, queries, q_b, q_h, q_s, False)
    q = tl.load(Q[:, None] + dims, mask=inside, other=0.0)
    K = seek(K, batch, kv_head, batch * 0, k_b, k_h, k_s, False)
    V = seek(V, batch, kv_head, batch * 0, v_b, v_h, v_s, False)

    low, high = band_edges(max_q, max_kv, left, right, bottom_right)
    begin, end = share_of_keys(max_q, low, high, max_kv, BLOCK_N)
    acc = tl.full([BLOCK_M, BLOCK_D], 0.0, tl.float32)
    peak = tl.full([BLOCK_M], NO_PEAK, tl.float32)
    total = tl.full([BLOCK_M], 0.0, tl.float32)
    for start in range(begin, end, BLOCK_N):
        k = load_tile(K, batch, kv_head, start, max_kv, k_s, BLOCK_N, HEAD_DIM, BLOCK_D, False)
        v = load_tile(V, batch, kv_head, start, max_kv, v_s, BLOCK_N, HEAD_DIM, BLOCK_D, False)
        scores = tl.dot(q, tl.trans(k), input_precision="ieee")
        scores = hide_outside(scores, queries, columns, start, low, high, max_kv)
        acc, peak, total = absorb(scores, v, acc, peak, total, scale)

    out, lse = normalise(acc, peak, total)
    store_part(Parts, PartLse, out, lse, owner, rows, tl.arange(0, BLOCK_D), group * max_q, HEAD_DIM)


@triton.jit(do_not_specialize=["splits"])
def attention_merge(
    Parts: tensor, PartLse: tensor, Out: tensor, Lse: tensor, splits: tensor,
    HEAD_DIM: constexpr, BLOCK_D: constexpr, MAX_SPLITS: constexpr,
) -> None:  # fmt: skip
    """One program for each row of the output: a softmax over its parts."""
    row = tl.program_id(0).to(tl.int64)
    present = tl.arange(0, MAX_SPLITS) < splits
    parts = row * splits + tl.arange(0, MAX_SPLITS)
    dims = tl.arange(0, BLOCK_D)[None, :]
    logits = tl.load(PartLse + parts[None, :], mask=present[None, :], other=float("-inf")) * LOG2_E
    outs = tl.load(Parts + parts[:, None] * HEAD_DIM + dims, mask=present[:, None] & (dims < HEAD_DIM), other=0.0)
    peak = tl.maximum(tl.max(logits, 1), NO_PEAK)
    weights = tl.exp2(logits - peak[:, None])
    out, lse = normalise(tl.sum(tl.trans(weights) * outs, 0)[None, :], peak, tl.sum(weights, 1))
    tl.store(Out + row * HEAD_DIM + dims, out.to(Out.dtype.element_ty), mask=dims < HEAD_DIM)
    tl.store(Lse + row + tl.arange(0, 1), lse)


def suits(problem: Problem) -> bool:
    plain = problem.bias is None and not problem.packed
    return plain and problem.q_len <= MAX_QUERIES and problem.kv_len > MIN_KEYS_PER_SPLIT


def count_tiles(problem: Problem, rows: int) -> int:
    group_rows = problem.heads // problem.kv_heads * problem.q_len
    return problem.batch * problem.kv_heads * -(-group_rows // rows)


def count_splits(problem: Problem, tiles: int, programs_per_processor: int) -> int:
    keys = min(problem.kv_len, sum(reach(problem.case)) + problem.q_len)
    return max(min(programs_per_processor * problem.processors // tiles, -(-keys // MIN_KEYS_PER_SPLIT), MAX_SPLITS), 1)


def new_parts(problem: Problem, q: torch.Tensor, splits: int) -> tuple[torch.Tensor, torch.Tensor]:
    """With one split, they are the results themselves."""
    if splits == 1:
        return problem.new_outputs(q)
    shape = *q.shape[:3], splits
    return q.new_empty(*shape, problem.head_dim, dtype=torch.float32), q.new_empty(shape, dtype=torch.float32)


def merge(
    problem: Problem, q: torch.Tensor, parts: torch.Tensor, part_lse: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    if parts.shape == q.shape:
        return parts, part_lse
    out, lse = problem.new_outputs(q)
    splits = part_lse.shape[-1]
    most, warps = (_FEW_SPLITS, 1) if splits <= _FEW_SPLITS else (MAX_SPLITS, 4)
    attention_merge[(lse.numel(),)](
        parts, part_lse, out, lse, splits, **problem.constants, MAX_SPLITS=most, num_warps=warps
    )
    return out, lse


def forward(problem: Problem, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    launch = Launch(attention_split, "decode", problem)
    splits = count_splits(problem, count_tiles(problem, launch.tiling.block_m), PROGRAMS_PER_PROCESSOR)
    parts = new_parts(problem, q, splits)
    launch(
        lambda meta: (count_tiles(problem, meta["BLOCK_M"]), splits),
        *launch.by_queries(q), *launch.by_keys(k), *launch.by_keys(v), *parts,
        *problem.sizes(problem.heads), **problem.constants,
    )  # fmt: skip
    return merge(problem, q, *parts)
