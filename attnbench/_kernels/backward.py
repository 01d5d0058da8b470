"""The backward pass, as two kernels: one owns blocks of queries, the other blocks of keys.

Both recompute the weights, which makes seven matrix products of five. In return there are no atomics: every gradient
is summed in fp32 registers, rounded once, and the same on every run. Sinks need nothing here: they are in the LSE.
"""

import torch
import triton
import triton.language as tl
from triton.language import constexpr, tensor

from attnbench._kernels import groups
from attnbench._kernels.band import band_edges, block_start, hide_outside, locate_tile, sweep, within_chunk
from attnbench._kernels.launch import Launch
from attnbench._kernels.logits import add_alibi, add_bias, soft_cap, through_cap
from attnbench._kernels.memory import load_tile, seek, sequence_extent, store_tile
from attnbench._kernels.problem import SIZES, Problem, Saved
from attnbench._kernels.softmax import LOG2_E, load_shift

# Half of its registers. If dK and dV need more, each gets a launch, and the weights are computed a third time.
_SUMS_PER_WARP = 32 * 128


@triton.jit(do_not_specialize=[*SIZES, "lse_b", "lse_h", "chunk"])
def attention_dq(
    Q: tensor, q_b: tensor, q_h: tensor, q_s: tensor,
    K: tensor, k_b: tensor, k_h: tensor, k_s: tensor,
    V: tensor, v_b: tensor, v_h: tensor, v_s: tensor,
    Out: tensor, out_b: tensor, out_h: tensor, out_s: tensor,
    DOut: tensor, dout_b: tensor, dout_h: tensor, dout_s: tensor,
    DQ: tensor, dq_b: tensor, dq_h: tensor, dq_s: tensor,
    Lse: tensor, lse_b: tensor, lse_h: tensor, Shift: tensor, Delta: tensor, padded_q: tensor,
    Bias: tensor, bias_h: tensor, bias_s: tensor, QOffsets: tensor, KOffsets: tensor,
    cap: tensor, Slopes: tensor, chunk: tensor,
    batches: tensor, heads: tensor, group: tensor, max_q: tensor, max_kv: tensor,
    left: tensor, right: tensor, bottom_right: tensor, cohort: tensor, scale: tensor,
    HEAD_DIM: constexpr, BLOCK_D: constexpr, HEAD_DIM_V: constexpr, BLOCK_V: constexpr,
    TMA: constexpr, BLOCK_M: constexpr, BLOCK_N: constexpr,
) -> None:  # fmt: skip
    """Also fills Shift and Delta for `attention_dkdv`."""
    blocks = (max_q + BLOCK_M - 1) // BLOCK_M
    batch, head, block = locate_tile(tl.program_id(0), blocks, batches, heads, cohort)
    first = (blocks - 1 - block) * BLOCK_M
    q_origin, q_len = sequence_extent(QOffsets, batch, max_q, None)
    kv_origin, kv_len = sequence_extent(KOffsets, batch, max_kv, None)
    if QOffsets is not None:  # noqa: SIM102 (one test is made at compile time, the other at run time)
        if first >= q_len:
            return
    kv_head = head // group
    Q = seek(Q, batch, head, q_origin, q_b, q_h, q_s, TMA)
    K = seek(K, batch, kv_head, kv_origin, k_b, k_h, k_s, TMA)
    V = seek(V, batch, kv_head, kv_origin, v_b, v_h, v_s, TMA)
    Out = seek(Out, batch, head, q_origin, out_b, out_h, out_s, TMA)
    DOut = seek(DOut, batch, head, q_origin, dout_b, dout_h, dout_s, TMA)
    rows = first + tl.arange(0, BLOCK_M)
    columns = tl.arange(0, BLOCK_N)

    out = load_tile(Out, batch, head, first, q_len, out_s, BLOCK_M, HEAD_DIM_V, BLOCK_V, TMA)
    dout = load_tile(DOut, batch, head, first, q_len, dout_s, BLOCK_M, HEAD_DIM_V, BLOCK_V, TMA)
    delta = tl.sum(out.to(tl.float32) * dout.to(tl.float32), 1)
    shift = load_shift(seek(Lse, batch, head, q_origin, lse_b, lse_h, 1, False), rows, q_len)
    statistics = (batch * heads + head).to(tl.int64) * padded_q + rows
    tl.store(Shift + statistics, shift)
    tl.store(Delta + statistics, delta)

    low, high, diagonal = band_edges(q_len, kv_len, left, right, bottom_right)
    lows, highs = within_chunk(rows, low, high, chunk, diagonal, 0)
    slope = None if Slopes is None else tl.load(Slopes + head)
    q = load_tile(Q, batch, head, first, q_len, q_s, BLOCK_M, HEAD_DIM, BLOCK_D, TMA)
    if TMA:  # Triton 3.4 cannot compile one descriptor load that feeds both a sum and a product
        dout = load_tile(DOut, batch, head, first, q_len, dout_s, BLOCK_M, HEAD_DIM_V, BLOCK_V, TMA)
    dq = tl.full([BLOCK_M, BLOCK_D], 0.0, tl.float32)
    for EDGES in tl.static_range(2):
        begin, end, gap, gap_size = sweep(first, BLOCK_M, low, high, chunk, diagonal, 0, kv_len, BLOCK_N, EDGES)
        for step in range(begin, end, BLOCK_N):
            start = block_start(step, gap, gap_size, EDGES)
            k = load_tile(K, batch, kv_head, start, kv_len, k_s, BLOCK_N, HEAD_DIM, BLOCK_D, TMA)
            v = load_tile(V, batch, kv_head, start, kv_len, v_s, BLOCK_N, HEAD_DIM_V, BLOCK_V, TMA)
            keys = (start + columns)[None, :]
            capped = soft_cap(tl.dot(q, tl.trans(k), input_precision="ieee"), cap, q)
            scores = add_alibi(capped, slope, rows[:, None] + diagonal, keys, scale)
            scores = add_bias(scores, Bias, head, rows[:, None], keys, q_len, kv_len, bias_h, bias_s, scale)
            if EDGES:
                scores = hide_outside(scores, rows, columns, start, lows, highs, kv_len)
            dweights = tl.dot(dout, tl.trans(v), input_precision="ieee")
            weights = tl.exp2(scores * (scale * LOG2_E) - shift[:, None])
            dscores = through_cap(weights * (dweights - delta[:, None]), capped, cap)
            dq = tl.dot(dscores.to(k.dtype), k, dq, input_precision="ieee")

    DQ = seek(DQ, batch, head, q_origin, dq_b, dq_h, dq_s, TMA)
    store_tile(DQ, dq * scale, batch, head, first, q_len, dq_s, BLOCK_M, HEAD_DIM, BLOCK_D, TMA)


@triton.jit(do_not_specialize=[size for size in [*SIZES, "chunk"] if size != "group"])
def attention_dkdv(  # noqa: C901 (most branches are taken at compile time)
    Q: tensor, q_b: tensor, q_h: tensor, q_s: tensor,
    K: tensor, k_b: tensor, k_h: tensor, k_s: tensor,
    V: tensor, v_b: tensor, v_h: tensor, v_s: tensor,
    DOut: tensor, dout_b: tensor, dout_h: tensor, dout_s: tensor,
    DK: tensor, dk_b: tensor, dk_h: tensor, dk_s: tensor,
    DV: tensor, dv_b: tensor, dv_h: tensor, dv_s: tensor,
    Shift: tensor, Delta: tensor, padded_q: tensor, splits: tensor,
    Bias: tensor, bias_h: tensor, bias_s: tensor, QOffsets: tensor, KOffsets: tensor,
    cap: tensor, Slopes: tensor, chunk: tensor,
    batches: tensor, heads: tensor, group: tensor, max_q: tensor, max_kv: tensor,
    left: tensor, right: tensor, bottom_right: tensor, cohort: tensor, scale: tensor,
    HEAD_DIM: constexpr, BLOCK_D: constexpr, HEAD_DIM_V: constexpr, BLOCK_V: constexpr,
    TMA: constexpr, BLOCK_M: constexpr, BLOCK_N: constexpr,
) -> None:  # fmt: skip
    """Works on transposed scores, keys as rows, so that no product needs a transpose in registers.

    DK or DV may be None.
    """
    blocks = (max_kv + BLOCK_N - 1) // BLOCK_N
    batch, part, block = locate_tile(tl.program_id(0), blocks, batches, heads // group * splits, cohort)
    kv_head = part // splits
    first = block * BLOCK_N
    q_origin, q_len = sequence_extent(QOffsets, batch, max_q, None)
    kv_origin, kv_len = sequence_extent(KOffsets, batch, max_kv, None)
    if KOffsets is not None:  # noqa: SIM102 (one test is made at compile time, the other at run time)
        if first >= kv_len:
            return
    K = seek(K, batch, kv_head, kv_origin, k_b, k_h, k_s, TMA)
    V = seek(V, batch, kv_head, kv_origin, v_b, v_h, v_s, TMA)
    k = load_tile(K, batch, kv_head, first, kv_len, k_s, BLOCK_N, HEAD_DIM, BLOCK_D, TMA)
    if DK is not None:
        v = load_tile(V, batch, kv_head, first, kv_len, v_s, BLOCK_N, HEAD_DIM_V, BLOCK_V, TMA)

    low, high, diagonal = band_edges(q_len, kv_len, left, right, bottom_right)
    rows = first + tl.arange(0, BLOCK_N)
    keys = rows[:, None]
    columns = tl.arange(0, BLOCK_M)
    lows, highs = within_chunk(rows, -high, -low, chunk, 0, diagonal)
    filled = (q_len + 15) // 16 * 16  # by any tiling of `attention_dq`; a round bound keeps the loads wide
    dk = tl.full([BLOCK_N, BLOCK_D], 0.0, tl.float32)
    dv = tl.full([BLOCK_N, BLOCK_V], 0.0, tl.float32)
    for member in range(part % splits, group, splits):
        head = kv_head * group + member
        HeadQ = seek(Q, batch, head, q_origin, q_b, q_h, q_s, TMA)
        HeadDOut = seek(DOut, batch, head, q_origin, dout_b, dout_h, dout_s, TMA)
        statistics = (batch * heads + head).to(tl.int64) * padded_q
        slope = None if Slopes is None else tl.load(Slopes + head)
        for EDGES in tl.static_range(2):
            begin, end, gap, gap_size = sweep(first, BLOCK_N, -high, -low, chunk, 0, diagonal, q_len, BLOCK_M, EDGES)
            for step in range(begin, end, BLOCK_M):
                start = block_start(step, gap, gap_size, EDGES)
                q = load_tile(HeadQ, batch, head, start, q_len, q_s, BLOCK_M, HEAD_DIM, BLOCK_D, TMA)
                dout = load_tile(HeadDOut, batch, head, start, q_len, dout_s, BLOCK_M, HEAD_DIM_V, BLOCK_V, TMA)
                queries = start + columns
                shift = tl.load(Shift + statistics + queries, mask=queries < filled, other=0.0)
                capped = soft_cap(tl.dot(k, tl.trans(q), input_precision="ieee"), cap, q)
                scores = add_alibi(capped, slope, queries[None, :] + diagonal, keys, scale)
                scores = add_bias(scores, Bias, head, queries[None, :], keys, q_len, kv_len, bias_h, bias_s, scale)
                if EDGES:
                    scores = hide_outside(scores, rows, columns, start, lows, highs, q_len)
                weights = tl.exp2(scores * (scale * LOG2_E) - shift[None, :])
                if DV is not None:
                    dv = tl.dot(weights.to(q.dtype), dout, dv, input_precision="ieee")
                if DK is not None:  # only now, since the accumulators leave few registers
                    dweights = tl.dot(v, tl.trans(dout), input_precision="ieee")
                    delta = tl.load(Delta + statistics + queries, mask=queries < filled, other=0.0)
                    dscores = through_cap(weights * (dweights - delta[None, :]), capped, cap)
                    dk = tl.dot(dscores.to(q.dtype), q, dk, input_precision="ieee")

    if DK is not None:
        DK = seek(DK, batch, part, kv_origin, dk_b, dk_h, dk_s, TMA)
        store_tile(DK, dk * scale, batch, part, first, kv_len, dk_s, BLOCK_N, HEAD_DIM, BLOCK_D, TMA)
    if DV is not None:
        DV = seek(DV, batch, part, kv_origin, dv_b, dv_h, dv_s, TMA)
        store_tile(DV, dv, batch, part, first, kv_len, dv_s, BLOCK_N, HEAD_DIM_V, BLOCK_V, TMA)


def backward(problem: Problem, saved: Saved, dout: torch.Tensor) -> tuple[torch.Tensor, ...]:
    q, k, v, out, lse = saved
    dq = q.new_empty(q.shape)
    dk, dv = groups.new_parts(problem, k, v)
    parts = dk.shape[1]
    shift, delta = lse.new_empty(2, problem.batch * problem.heads * problem.padded_q_len)
    statistics = shift, delta, problem.padded_q_len

    launch = Launch(attention_dq, "dq", problem)
    launch(
        lambda meta: (problem.batch * problem.heads * triton.cdiv(problem.q_len, meta["BLOCK_M"]),),
        *launch.by_queries(q), *launch.by_keys(k), *launch.by_keys(v),
        *launch.by_queries(out), *launch.by_queries(dout), *launch.by_queries(dq),
        lse, *problem.strides(lse)[:2], *statistics, *problem.extras, *problem.sizes(problem.heads),
        **problem.backward_constants,
    )  # fmt: skip
    launch = Launch(attention_dkdv, "dkdv", problem)
    keys, values, neither = launch.by_keys(dk), launch.by_keys(dv), (None,) * 4
    apart = launch.tiling.block_n * (problem.block_d + problem.block_v) > _SUMS_PER_WARP * launch.tiling.warps
    for gradients in [keys + neither, neither + values] if apart else [keys + values]:
        launch(
            lambda meta: (problem.batch * parts * triton.cdiv(problem.kv_len, meta["BLOCK_N"]),),
            *launch.by_queries(q), *launch.by_keys(k), *launch.by_keys(v), *launch.by_queries(dout), *gradients,
            *statistics, parts // problem.kv_heads, *problem.extras, *problem.sizes(parts),
            **problem.backward_constants,
        )  # fmt: skip
    return dq, *groups.add_parts(problem, dk, dv)
