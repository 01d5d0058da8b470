"""The forward pass: each program takes one block of queries through the keys that it sees."""

import torch
import triton
import triton.language as tl
from triton.language import constexpr, tensor

from attnbench._kernels.band import band_edges, block_start, hide_outside, locate_tile, sequence_extent, sweep
from attnbench._kernels.launch import Launch
from attnbench._kernels.memory import load_bias, load_tile, seek, store_tile
from attnbench._kernels.problem import SIZES, Problem
from attnbench._kernels.softmax import NO_PEAK, absorb, normalise


@triton.jit(do_not_specialize=[*SIZES, "lse_b", "lse_h"])
def attention_forward(
    Q: tensor, q_b: tensor, q_h: tensor, q_s: tensor,
    K: tensor, k_b: tensor, k_h: tensor, k_s: tensor,
    V: tensor, v_b: tensor, v_h: tensor, v_s: tensor,
    Out: tensor, out_b: tensor, out_h: tensor, out_s: tensor,
    Lse: tensor, lse_b: tensor, lse_h: tensor,
    Bias: tensor, bias_h: tensor, bias_s: tensor, QOffsets: tensor, KOffsets: tensor,
    batches: tensor, heads: tensor, group: tensor, max_q: tensor, max_kv: tensor,
    left: tensor, right: tensor, bottom_right: tensor, cohort: tensor, scale: tensor,
    HEAD_DIM: constexpr, BLOCK_D: constexpr, TMA: constexpr, BLOCK_M: constexpr, BLOCK_N: constexpr,
) -> None:  # fmt: skip
    blocks = (max_q + BLOCK_M - 1) // BLOCK_M
    batch, head, block = locate_tile(tl.program_id(0), blocks, batches, heads, cohort)
    first = (blocks - 1 - block) * BLOCK_M  # the last queries see the most keys, so they start first
    q_origin, q_len = sequence_extent(QOffsets, batch, max_q)
    kv_origin, kv_len = sequence_extent(KOffsets, batch, max_kv)
    if QOffsets is not None:  # noqa: SIM102 (one test is made at compile time, the other at run time)
        if first >= q_len:
            return
    kv_head = head // group
    Q = seek(Q, batch, head, q_origin, q_b, q_h, q_s, TMA)
    K = seek(K, batch, kv_head, kv_origin, k_b, k_h, k_s, TMA)
    V = seek(V, batch, kv_head, kv_origin, v_b, v_h, v_s, TMA)

    low, high = band_edges(q_len, kv_len, left, right, bottom_right)
    rows = first + tl.arange(0, BLOCK_M)
    columns = tl.arange(0, BLOCK_N)

    q = load_tile(Q, batch, head, first, q_len, q_s, BLOCK_M, HEAD_DIM, BLOCK_D, TMA)
    acc = tl.full([BLOCK_M, BLOCK_D], 0.0, tl.float32)
    peak = tl.full([BLOCK_M], NO_PEAK, tl.float32)
    total = tl.full([BLOCK_M], 0.0, tl.float32)
    for EDGES in tl.static_range(2):
        begin, end, gap, gap_size = sweep(first, BLOCK_M, low, high, kv_len, BLOCK_N, EDGES)
        for step in range(begin, end, BLOCK_N):
            start = block_start(step, gap, gap_size, EDGES)
            k = load_tile(K, batch, kv_head, start, kv_len, k_s, BLOCK_N, HEAD_DIM, BLOCK_D, TMA)
            scores = tl.dot(q, tl.trans(k), input_precision="ieee")
            if Bias is not None:
                keys = start + columns
                scores += load_bias(Bias, head, rows[:, None], keys[None, :], q_len, kv_len, bias_h, bias_s) * (
                    1 / scale
                )
            if EDGES:
                scores = hide_outside(scores, rows, columns, start, low, high, kv_len)
            v = load_tile(V, batch, kv_head, start, kv_len, v_s, BLOCK_N, HEAD_DIM, BLOCK_D, TMA)
            acc, peak, total = absorb(scores, v, acc, peak, total, scale)

    out, lse = normalise(acc, peak, total)
    Out = seek(Out, batch, head, q_origin, out_b, out_h, out_s, TMA)
    store_tile(Out, out, batch, head, first, q_len, out_s, BLOCK_M, HEAD_DIM, BLOCK_D, TMA)
    tl.store(seek(Lse, batch, head, q_origin, lse_b, lse_h, 1, False) + rows, lse, mask=rows < q_len)


def forward(problem: Problem, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    out, lse = problem.new_outputs(q)
    launch = Launch(attention_forward, "forward", problem)
    launch(
        lambda meta: (problem.batch * problem.heads * triton.cdiv(problem.q_len, meta["BLOCK_M"]),),
        *launch.by_queries(q), *launch.by_keys(k), *launch.by_keys(v), *launch.by_queries(out),
        lse, *problem.strides(lse)[:2], *problem.extras, *problem.sizes(problem.heads),
        **problem.constants, TMA=problem.tma,
    )  # fmt: skip
    return out, lse
