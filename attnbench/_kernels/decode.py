"""The forward pass for a few queries and many keys, where blocks of queries alone would leave the GPU idle.

The keys are split among programs, whose partial results a second kernel merges. The query heads that share keys
become rows of one tile, so that the keys are read once.
"""

import math

import torch
import triton
import triton.language as tl
from triton.language import constexpr, tensor

from attnbench._kernels.band import band_edges, band_span, hide_outside, within_chunk
from attnbench._kernels.keys import load_values, score_keys
from attnbench._kernels.launch import Launch
from attnbench._kernels.logits import add_alibi, soft_cap
from attnbench._kernels.memory import seek, sequence_extent
from attnbench._kernels.problem import SIZES, Problem, Results
from attnbench._kernels.softmax import LOG2_E, NO_PEAK, absorb, normalise
from attnbench._kernels.tilings import MAX_DECODE_QUERIES, Tiling

MAX_SPLITS = 64
# One warp can merge so many, of so many columns.
_FEW_SPLITS, _WIDEST_FOR_WARP = 16, 256
# A shorter share of the keys does not pay for its part in the merge.
MIN_KEYS_PER_SPLIT = 128
# Enough loads in flight to saturate memory, unless a tiling says otherwise.
PROGRAMS_PER_PROCESSOR = 4


@triton.jit
def locate_rows(heads: tensor, group: tensor, q_len: tensor, BLOCK_M: constexpr) -> tuple[tensor, ...]:
    """This program's group, counted over all batches, its batch and KV head, and its first row within the group."""
    blocks = (group * q_len + BLOCK_M - 1) // BLOCK_M
    owner = tl.program_id(0) // blocks
    return owner, owner // (heads // group), owner % (heads // group), tl.program_id(0) % blocks * BLOCK_M


@triton.jit
def share_of_keys(
    q_len: tensor, low: tensor, high: tensor, kv_len: tensor, least_share: tensor, BLOCK_N: constexpr
) -> tuple[tensor, ...]:
    """Where this program's keys begin and end. With a `least_share`, a short sequence leaves some programs none."""
    splits = tl.num_programs(1)
    begin, end = band_span(0, q_len, low, high, kv_len, BLOCK_N)
    keys = tl.maximum(end - begin, 0)
    if least_share is not None:
        keys = tl.maximum(keys, least_share * splits)
    share = (keys + splits * BLOCK_N - 1) // (splits * BLOCK_N) * BLOCK_N
    begin += tl.program_id(1) * share
    return begin, tl.minimum(begin + share, end)


@triton.jit
def load_rows(Rows: tensor, present: tensor, dims: tensor, HEAD_DIM: constexpr) -> tensor:
    """From a pointer for each row."""
    return tl.load(Rows[:, None] + dims[None, :], mask=present[:, None] & (dims[None, :] < HEAD_DIM), other=0.0)


@triton.jit
def store_part(
    Parts: tensor, PartLse: tensor, out: tensor, lse: tensor, owner: tensor, rows: tensor, dims: tensor,
    group_rows: tensor, HEAD_DIM: constexpr,
) -> None:  # fmt: skip
    """Parts is (B, H, Sq, splits, D), and PartLse (B, H, Sq, splits)."""
    parts = (owner.to(tl.int64) * group_rows + rows) * tl.num_programs(1) + tl.program_id(1)
    inside = (rows < group_rows)[:, None] & (dims < HEAD_DIM)[None, :]
    tl.store(Parts + parts[:, None] * HEAD_DIM + dims[None, :], out.to(Parts.dtype.element_ty), mask=inside)
    if lse is not None:
        tl.store(PartLse + parts, lse, mask=rows < group_rows)


@triton.jit(do_not_specialize=[*SIZES, "least_share", "chunk", "table_b"])
def attention_split(
    Q: tensor, q_b: tensor, q_h: tensor, q_s: tensor,
    K: tensor, k_b: tensor, k_h: tensor, k_s: tensor,
    V: tensor, v_b: tensor, v_h: tensor, v_s: tensor,
    Parts: tensor, PartLse: tensor, least_share: tensor, QOffsets: tensor,
    cap: tensor, Slopes: tensor, chunk: tensor, Sinks: tensor, v_scale: tensor,
    Members: tensor, KLens: tensor, Table: tensor, table_b: tensor, k_p: tensor, v_p: tensor,
    batches: tensor, heads: tensor, group: tensor, max_q: tensor, max_kv: tensor,
    left: tensor, right: tensor, bottom_right: tensor, cohort: tensor, scale: tensor,
    HEAD_DIM: constexpr, BLOCK_D: constexpr, BLOCK_R: constexpr, HEAD_DIM_V: constexpr, BLOCK_V: constexpr,
    PAGE: constexpr, TMA: constexpr, BLOCK_M: constexpr, BLOCK_N: constexpr,
) -> None:  # fmt: skip
    """Each head has `max_q` rows, of which a shorter sequence leaves some empty. Q is a pointer even with TMA."""
    owner, batch, kv_head, first = locate_rows(heads, group, max_q, BLOCK_M)
    if Members is not None:
        batch = tl.load(Members + batch)
    q_origin, q_len = sequence_extent(QOffsets, batch, max_q, None)
    kv_origin, kv_len = sequence_extent(None, batch, max_kv, KLens)
    rows = first + tl.arange(0, BLOCK_M)
    head, queries = kv_head * group + rows // max_q, rows % max_q
    columns = tl.arange(0, BLOCK_N)
    present = rows < group * max_q
    if QOffsets is not None:
        present &= queries < q_len

    Q = seek(Q, batch, head, q_origin + queries, q_b, q_h, q_s, False)
    q = load_rows(Q, present, tl.arange(0, BLOCK_D), HEAD_DIM)
    q_rest = load_rows(Q, present, BLOCK_D + tl.arange(0, BLOCK_R), HEAD_DIM) if BLOCK_R else None
    K = seek(K, batch, kv_head, kv_origin, k_b, k_h, k_s, TMA)
    if V is not None:
        V = seek(V, batch, kv_head, kv_origin, v_b, v_h, v_s, TMA)
    if Table is not None:
        Table += batch.to(tl.int64) * table_b

    low, high, diagonal = band_edges(q_len, kv_len, left, right, bottom_right)
    lows, highs = within_chunk(queries, low, high, chunk, diagonal, 0)
    first_low, _ = within_chunk(0, low, high, chunk, diagonal, 0)
    _, last_high = within_chunk(q_len - 1, low, high, chunk, diagonal, 0)
    begin, end = share_of_keys(q_len, first_low, last_high, kv_len, least_share, BLOCK_N)
    slope = None if Slopes is None else tl.load(Slopes + head, mask=present, other=0.0)[:, None]
    acc = tl.full([BLOCK_M, BLOCK_V], 0.0, tl.float32)
    peak = tl.full([BLOCK_M], NO_PEAK, tl.float32)
    total = tl.full([BLOCK_M], 0.0, tl.float32)
    for start in range(begin, end, BLOCK_N):
        scores, k = score_keys(
            q, q_rest, K, batch, kv_head, start, kv_len, k_s, Table, k_p, PAGE,
            BLOCK_N, HEAD_DIM, BLOCK_D, BLOCK_R, TMA,
        )  # fmt: skip
        v = load_values(k, V, batch, kv_head, start, kv_len, v_s, Table, v_p, PAGE, BLOCK_N, HEAD_DIM_V, BLOCK_V, TMA)
        scores = soft_cap(scores, cap, q)
        scores = add_alibi(scores, slope, queries[:, None] + diagonal, (start + columns)[None, :], scale)
        scores = hide_outside(scores, queries, columns, start, lows, highs, kv_len)
        acc, peak, total = absorb(scores, v, acc, peak, total, scale)

    sink = None
    if Sinks is not None:  # only one share of the keys may count it
        sink = tl.where(tl.program_id(1) == 0, tl.load(Sinks + head, mask=present, other=0.0), float("-inf"))
    out, lse = normalise(acc, peak, total, sink, v_scale)
    store_part(Parts, PartLse, out, lse, owner, rows, tl.arange(0, BLOCK_V), group * max_q, HEAD_DIM_V)


@triton.jit(do_not_specialize=["splits", "heads", "max_q", "total_q"])
def attention_merge(
    Parts: tensor, PartLse: tensor, Out: tensor, Lse: tensor, splits: tensor,
    QOffsets: tensor, Members: tensor, heads: tensor, max_q: tensor, total_q: tensor,
    HEAD_DIM: constexpr, BLOCK_D: constexpr, MAX_SPLITS: constexpr,
) -> None:  # fmt: skip
    """One program for each row of the parts: a softmax over them. It also packs the rows of packed queries."""
    row = tl.program_id(0).to(tl.int64)
    target = row
    if QOffsets is not None:
        batch = row // (heads * max_q)
        if Members is not None:
            batch = tl.load(Members + batch).to(tl.int64)
        q_origin, q_len = sequence_extent(QOffsets, batch, max_q, None)
        target = row // max_q % heads * total_q + q_origin + row % max_q
        if row % max_q >= q_len:
            return
    present = tl.arange(0, MAX_SPLITS) < splits
    parts = row * splits + tl.arange(0, MAX_SPLITS)
    dims = tl.arange(0, BLOCK_D)[None, :]
    logits = tl.load(PartLse + parts[None, :], mask=present[None, :], other=float("-inf")) * LOG2_E
    outs = tl.load(Parts + parts[:, None] * HEAD_DIM + dims, mask=present[:, None] & (dims < HEAD_DIM), other=0.0)
    peak = tl.maximum(tl.max(logits, 1), NO_PEAK)
    weights = tl.exp2(logits - peak[:, None])
    out, lse = normalise(tl.sum(tl.trans(weights) * outs, 0)[None, :], peak, tl.sum(weights, 1), None, None)
    tl.store(Out + target * HEAD_DIM + dims, out.to(Out.dtype.element_ty), mask=dims < HEAD_DIM)
    tl.store(Lse + target + tl.arange(0, 1), lse)


def suits(problem: Problem) -> bool:
    long_enough = problem.paged or (not problem.packed and problem.kv_len > MIN_KEYS_PER_SPLIT)
    return long_enough and problem.bias is None and problem.q_len <= MAX_DECODE_QUERIES


def count_tiles(problem: Problem, rows: int) -> int:
    group_rows = problem.heads // problem.kv_heads * problem.q_len
    return problem.batch * problem.kv_heads * -(-group_rows // rows)


def split_keys(problem: Problem, tiling: Tiling, programs_per_processor: int) -> tuple[int, int | None]:
    """How many programs share a sequence's keys. If the lengths differ, also the share of the longest."""
    programs = (tiling.programs or programs_per_processor) * problem.processors
    longest, mean = problem.keys_seen
    splits = programs * longest // (count_tiles(problem, tiling.block_m) * mean)
    splits = max(min(splits, -(-longest // MIN_KEYS_PER_SPLIT), MAX_SPLITS), 1)
    return splits, longest // splits if problem.case.kv_lens else None


def new_parts(problem: Problem, results: Results, splits: int) -> Results:
    """With one split, and rows that need no packing, they are the results themselves."""
    if splits == 1 and not problem.packed:
        return results
    shape = problem.batch, problem.heads, problem.q_len, splits
    return Results(results.lse.new_empty(*shape, problem.head_dim_v), results.lse.new_empty(shape))


def merge(problem: Problem, parts: Results, results: Results) -> None:
    if parts is results:
        return
    *rows, splits = parts.lse.shape
    most, warps = (_FEW_SPLITS, 1) if splits <= _FEW_SPLITS else (MAX_SPLITS, 4)
    packing = problem.cu_seqlens_q, problem.members, problem.heads, problem.q_len, results.lse.shape[2]
    attention_merge[(math.prod(rows),)](
        *parts, *results, splits, *(packing if problem.packed else (None,) * len(packing)),
        HEAD_DIM=problem.head_dim_v, BLOCK_D=problem.block_v, MAX_SPLITS=most,
        num_warps=warps * max(problem.block_v // _WIDEST_FOR_WARP, 1),
    )  # fmt: skip


def forward(problem: Problem, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, results: Results) -> None:
    launch = Launch(attention_split, "decode", problem)
    splits, least_share = split_keys(problem, launch.tiling, PROGRAMS_PER_PROCESSOR)
    parts = new_parts(problem, results, splits)
    launch(
        lambda meta: (count_tiles(problem, meta["BLOCK_M"]), splits),
        q, *problem.strides(q), *launch.keys_and_values(k, v), *parts, least_share, problem.cu_seqlens_q,
        *problem.logits, *problem.forward_extras(k, v), *problem.sizes(problem.heads), **problem.forward_constants,
    )  # fmt: skip
    merge(problem, parts, results)
