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
from attnbench._kernels.softmax import LOG2_E, NO_PEAK, absorb, normalise

MAX_QUERIES = 16
MAX_SPLITS = 64
# A shorter share of the keys does not pay for its part in the merge.
MIN_KEYS_PER_SPLIT = 128
# Enough loads in flight to saturate memory.
PROGRAMS_PER_PROCESSOR = 4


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
    """Parts is (B, H, Sq, splits, D), and PartLse (B, H, Sq, splits)."""
    blocks = (group * max_q + BLOCK_M - 1) // BLOCK_M
    owner = tl.program_id(0) // blocks
    batch = owner // (heads // group)
    kv_head = owner % (heads // group)
    split = tl.program_id(1)
    splits = tl.num_programs(1)
    rows = tl.program_id(0) % blocks * BLOCK_M + tl.arange(0, BLOCK_M)
    queries = rows % max_q
    columns = tl.arange(0, BLOCK_N)
    dims = tl.arange(0, BLOCK_D)[None, :]
    inside = (rows < group * max_q)[:, None] & (dims < HEAD_DIM)

    Q = seek(Q, batch, kv_head * group + rows // max_q, queries, q_b, q_h, q_s, False)
    q = tl.load(Q[:, None] + dims, mask=inside, other=0.0)
    K = seek(K, batch, kv_head, batch * 0, k_b, k_h, k_s, False)
    V = seek(V, batch, kv_head, batch * 0, v_b, v_h, v_s, False)

    low, high = band_edges(max_q, max_kv, left, right, bottom_right)
    begin, end = band_span(0, max_q, low, high, max_kv, BLOCK_N)
    share = (tl.maximum(end - begin, 0) + splits * BLOCK_N - 1) // (splits * BLOCK_N) * BLOCK_N
    begin += split * share
    acc = tl.full([BLOCK_M, BLOCK_D], 0.0, tl.float32)
    peak = tl.full([BLOCK_M], NO_PEAK, tl.float32)
    total = tl.full([BLOCK_M], 0.0, tl.float32)
    for start in range(begin, tl.minimum(begin + share, end), BLOCK_N):
        k = load_tile(K, batch, kv_head, start, max_kv, k_s, BLOCK_N, HEAD_DIM, BLOCK_D, False)
        v = load_tile(V, batch, kv_head, start, max_kv, v_s, BLOCK_N, HEAD_DIM, BLOCK_D, False)
        scores = tl.dot(q, tl.trans(k), input_precision="ieee")
        scores = hide_outside(scores, queries, columns, start, low, high, max_kv)
        acc, peak, total = absorb(scores, v, acc, peak, total, scale)

    out, lse = normalise(acc, peak, total)
    parts = (owner.to(tl.int64) * group * max_q + rows) * splits + split
    tl.store(Parts + parts[:, None] * HEAD_DIM + dims, out, mask=inside)
    tl.store(PartLse + parts, lse, mask=rows < group * max_q)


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
    plain = problem.bias is None and not problem.packed and not problem.tma
    return plain and problem.q_len <= MAX_QUERIES and problem.kv_len > MIN_KEYS_PER_SPLIT


def forward(problem: Problem, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    out, lse = problem.new_outputs(q)
    owners = problem.batch * problem.kv_heads
    rows = problem.heads // problem.kv_heads * problem.q_len
    wanted = PROGRAMS_PER_PROCESSOR * problem.processors // owners
    splits = max(min(wanted, triton.cdiv(problem.kv_len, MIN_KEYS_PER_SPLIT), MAX_SPLITS), 1)
    parts = lse.new_empty(*lse.shape, splits, problem.head_dim)
    part_lse = lse.new_empty(*lse.shape, splits)
    launch = Launch(attention_split, "decode", problem)
    launch(
        lambda meta: (owners * triton.cdiv(rows, meta["BLOCK_M"]), splits),
        *launch.by_queries(q), *launch.by_keys(k), *launch.by_keys(v), parts, part_lse,
        *problem.sizes(problem.heads), **problem.constants,
    )  # fmt: skip
    attention_merge[(lse.numel(),)](parts, part_lse, out, lse, splits, **problem.constants, MAX_SPLITS=MAX_SPLITS)
    return out, lse
