"""The forward pass: each program takes one block of queries through the keys that it sees."""

import torch
import triton
import triton.language as tl
from triton.language import constexpr, tensor

from attnbench._kernels.band import band_edges, block_start, hide_outside, locate_tile, sweep, within_chunk
from attnbench._kernels.keys import load_values, score_keys
from attnbench._kernels.launch import Launch
from attnbench._kernels.logits import add_alibi, add_bias, soft_cap
from attnbench._kernels.memory import load_tile, seek, sequence_extent, store_tile
from attnbench._kernels.problem import SIZES, Problem, Results
from attnbench._kernels.softmax import NO_PEAK, absorb, normalise


@triton.jit(do_not_specialize=[*SIZES, "lse_b", "lse_h", "chunk", "table_b"])
def attention_forward(
    Q: tensor, q_b: tensor, q_h: tensor, q_s: tensor,
    K: tensor, k_b: tensor, k_h: tensor, k_s: tensor,
    V: tensor, v_b: tensor, v_h: tensor, v_s: tensor,
    Out: tensor, out_b: tensor, out_h: tensor, out_s: tensor,
    Lse: tensor, lse_b: tensor, lse_h: tensor,
    Bias: tensor, bias_h: tensor, bias_s: tensor, QOffsets: tensor, KOffsets: tensor,
    cap: tensor, Slopes: tensor, chunk: tensor, Sinks: tensor, v_scale: tensor,
    Members: tensor, KLens: tensor, Table: tensor, table_b: tensor, k_p: tensor, v_p: tensor,
    batches: tensor, heads: tensor, group: tensor, max_q: tensor, max_kv: tensor,
    left: tensor, right: tensor, bottom_right: tensor, cohort: tensor, scale: tensor,
    HEAD_DIM: constexpr, BLOCK_D: constexpr, BLOCK_R: constexpr, HEAD_DIM_V: constexpr, BLOCK_V: constexpr,
    PAGE: constexpr, TMA: constexpr, BLOCK_M: constexpr, BLOCK_N: constexpr,
) -> None:  # fmt: skip
    blocks = (max_q + BLOCK_M - 1) // BLOCK_M
    batch, head, block = locate_tile(tl.program_id(0), blocks, batches, heads, cohort)
    if Members is not None:
        batch = tl.load(Members + batch)
    first = (blocks - 1 - block) * BLOCK_M  # the last queries see the most keys, so they start first
    q_origin, q_len = sequence_extent(QOffsets, batch, max_q, None)
    kv_origin, kv_len = sequence_extent(KOffsets, batch, max_kv, KLens)
    if QOffsets is not None:  # noqa: SIM102 (one test is made at compile time, the other at run time)
        if first >= q_len:
            return
    kv_head = head // group
    Q = seek(Q, batch, head, q_origin, q_b, q_h, q_s, TMA)
    K = seek(K, batch, kv_head, kv_origin, k_b, k_h, k_s, TMA)
    if V is not None:
        V = seek(V, batch, kv_head, kv_origin, v_b, v_h, v_s, TMA)
    if Table is not None:
        Table += batch.to(tl.int64) * table_b

    low, high, diagonal = band_edges(q_len, kv_len, left, right, bottom_right)
    rows = first + tl.arange(0, BLOCK_M)
    columns = tl.arange(0, BLOCK_N)
    lows, highs = within_chunk(rows, low, high, chunk, diagonal, 0)
    slope = None if Slopes is None else tl.load(Slopes + head)

    q = load_tile(Q, batch, head, first, q_len, q_s, BLOCK_M, HEAD_DIM, BLOCK_D, TMA)
    q_rest = None
    if BLOCK_R:
        q_rest = load_tile(Q + BLOCK_D, batch, head, first, q_len, q_s, BLOCK_M, HEAD_DIM - BLOCK_D, BLOCK_R, TMA)
    acc = tl.full([BLOCK_M, BLOCK_V], 0.0, tl.float32)
    peak = tl.full([BLOCK_M], NO_PEAK, tl.float32)
    total = tl.full([BLOCK_M], 0.0, tl.float32)
    for EDGES in tl.static_range(2):
        begin, end, gap, gap_size = sweep(first, BLOCK_M, low, high, chunk, diagonal, 0, kv_len, BLOCK_N, EDGES)
        for step in range(begin, end, BLOCK_N):
            start = block_start(step, gap, gap_size, EDGES)
            keys = (start + columns)[None, :]
            scores, k = score_keys(
                q, q_rest, K, batch, kv_head, start, kv_len, k_s, Table, k_p, PAGE,
                BLOCK_N, HEAD_DIM, BLOCK_D, BLOCK_R, TMA,
            )  # fmt: skip
            scores = add_alibi(soft_cap(scores, cap, q), slope, rows[:, None] + diagonal, keys, scale)
            scores = add_bias(scores, Bias, head, rows[:, None], keys, q_len, kv_len, bias_h, bias_s, scale)
            if EDGES:
                scores = hide_outside(scores, rows, columns, start, lows, highs, kv_len)
            v = load_values(
                k, V, batch, kv_head, start, kv_len, v_s, Table, v_p, PAGE, BLOCK_N, HEAD_DIM_V, BLOCK_V, TMA
            )
            acc, peak, total = absorb(scores, v, acc, peak, total, scale)

    out, lse = normalise(acc, peak, total, None if Sinks is None else tl.load(Sinks + head), v_scale)
    Out = seek(Out, batch, head, q_origin, out_b, out_h, out_s, TMA)
    store_tile(Out, out, batch, head, first, q_len, out_s, BLOCK_M, HEAD_DIM_V, BLOCK_V, TMA)
    tl.store(seek(Lse, batch, head, q_origin, lse_b, lse_h, 1, False) + rows, lse, mask=rows < q_len)


def forward(problem: Problem, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, results: Results) -> None:
    out, lse = results
    launch = Launch(attention_forward, "forward", problem)
    launch(
        lambda meta: (problem.batch * problem.heads * triton.cdiv(problem.q_len, meta["BLOCK_M"]),),
        *launch.by_queries(q), *launch.keys_and_values(k, v), *launch.by_queries(out),
        lse, *problem.strides(lse)[:2], *problem.extras, *problem.forward_extras(k, v), *problem.sizes(problem.heads),
        **problem.forward_constants,
    )  # fmt: skip
