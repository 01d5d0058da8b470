"""The backward pass in five matrix products: a producer warp, and two consumers that own 64 keys each.

The producer streams the queries past the keys. Scores are transposed, keys as rows, so dK and dV add up in registers.
For dQ the consumers pool their dS in shared memory, multiply half of the block each, and have TMA add it to an fp32
sum in global memory. The order of those additions varies, so the last bit of dQ may too.
"""

from typing import Any, NamedTuple

import torch
import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import (
    fence_async_shared,
    mbarrier,
    tma,
    warpgroup_mma,
    warpgroup_mma_wait,
)
from triton.language import constexpr, tensor

from attnbench._kernels.band import band_edges, band_span, hide_outside, inner_span, locate_tile
from attnbench._kernels.hopper import primitives as hw
from attnbench._kernels.hopper.launch import HopperLaunch, describe, describe_vector, dq_columns
from attnbench._kernels.hopper.primitives import ROWS, Ring
from attnbench._kernels.hopper.rowwise import finish_dq, prepare
from attnbench._kernels.problem import SIZES, Problem, Saved
from attnbench._kernels.softmax import LOG2_E


class Work(NamedTuple):
    batch: Any
    kv_head: Any
    first: Any  # key
    begin: Any  # query
    end: Any
    group: Any
    q_len: Any
    kv_len: Any
    low: Any  # of the band, with keys as rows
    high: Any


class Buffers(NamedTuple):
    k: Ring  # of one slot, whose barrier also covers `v`
    v: Any  # for each consumer; later its way out for dV and dK
    q: Ring  # whose barriers also cover the next three
    dout: Any
    shift: Any
    delta: Any
    dscores: Any  # two, used in turn
    dscores_ready: Any
    dq: Any  # for each consumer


@gluon.jit
def _produce(
    work: Work, buffers: Buffers, Q: tensor, K: tensor, V: tensor, DOut: tensor, Shift: tensor, Delta: tensor,
    heads: tensor, padded_q: tensor,
) -> None:  # fmt: skip
    hw.reserve(buffers.k, 0, 2 * K.block_type.nbytes)
    ready = buffers.k.ready.index(0)
    hw.tma_load(K, [work.batch, work.kv_head, work.first, 0], ready, buffers.k.slots.index(0))
    for consumer in gl.static_range(2):
        hw.tma_load(V, [work.batch, work.kv_head, work.first + consumer * ROWS, 0], ready, buffers.v.index(consumer))
    item = 0
    for head in range(work.kv_head * work.group, (work.kv_head + 1) * work.group):
        statistics = (work.batch * heads + head) * padded_q
        for start in range(work.begin, work.end, Q.block_shape[2]):
            slot = hw.reserve(buffers.q, item, 2 * (Q.block_type.nbytes + Shift.block_type.nbytes))
            arrived = buffers.q.ready.index(slot)
            hw.tma_load(Q, [work.batch, head, start, 0], arrived, buffers.q.slots.index(slot))
            hw.tma_load(DOut, [work.batch, head, start, 0], arrived, buffers.dout.index(slot))
            hw.tma_load(Shift, [statistics + start], arrived, buffers.shift.index(slot))
            hw.tma_load(Delta, [statistics + start], arrived, buffers.delta.index(slot))
            item += 1


@gluon.jit
def _start_dq(buffers: Buffers, k: tensor, item: tensor, CONSUMER: constexpr) -> tensor:
    """This consumer's half of dS K: half of the queries if there are 128, and otherwise half of the head."""
    slot, lap = hw.place(buffers.dscores_ready, item)
    mbarrier.wait(buffers.dscores_ready.index(slot), lap)
    dscores = buffers.dscores.index(slot)
    HALF: constexpr = k.shape[1] // 2
    if buffers.dscores.shape[2] > ROWS:
        left = dscores.slice(CONSUMER * ROWS, ROWS, dim=1)
        right = k
    else:
        left = dscores
        right = k.slice(CONSUMER * HALF, HALF, dim=1)
    WIDTH: constexpr = right.shape[1]
    unused = gl.zeros([ROWS, WIDTH], gl.float32, hw.accumulator_layout(WIDTH))
    return warpgroup_mma(left.permute([1, 0]), right, unused, use_acc=False, is_async=True)


@gluon.jit
def _add_dq(
    buffers: Buffers, DQSum: tensor, dq: tensor, batch: tensor, head: tensor, start: tensor, CONSUMER: constexpr
) -> None:
    hw.stage(buffers.dq.index(CONSUMER), dq)
    if buffers.dscores.shape[2] > ROWS:
        hw.tma_add(DQSum, [batch, head, start + CONSUMER * ROWS, 0], buffers.dq.index(CONSUMER))
    else:
        hw.tma_add(DQSum, [batch, head, start, CONSUMER * dq.shape[1]], buffers.dq.index(CONSUMER))


@gluon.jit
def _consume(
    work: Work, buffers: Buffers, DQSum: tensor, DK: tensor, DV: tensor, scale: tensor, CONSUMER: constexpr
) -> None:
    BLOCK_M: constexpr = buffers.dout.shape[3]
    BLOCK_D: constexpr = buffers.dout.shape[4]
    SCORES: constexpr = hw.accumulator_layout(BLOCK_M)
    GRADIENT: constexpr = hw.accumulator_layout(BLOCK_D)
    COLUMNS: constexpr = gl.SliceLayout(0, SCORES)
    first = work.first + CONSUMER * ROWS
    inner_first, inner_last = inner_span(first, ROWS, work.low, work.high, work.q_len, BLOCK_M)
    # The weight of a key that does not exist could overflow, and reach dQ as 0 * inf.
    inner_last = gl.where(first + ROWS > work.kv_len, -1, inner_last)
    unused = gl.zeros([ROWS, BLOCK_M], gl.float32, SCORES)
    dk = gl.zeros([ROWS, BLOCK_D], gl.float32, GRADIENT)
    dv = gl.zeros([ROWS, BLOCK_D], gl.float32, GRADIENT)
    all_k = hw.take(buffers.k, 0)
    k = all_k.slice(CONSUMER * ROWS, ROWS)
    v = hw.matrix(buffers.v.index(CONSUMER))

    item = 0
    for head in range(work.kv_head * work.group, (work.kv_head + 1) * work.group):
        for start in range(work.begin, work.end, BLOCK_M):
            slot, _ = hw.place(buffers.q.ready, item)
            q = hw.take(buffers.q, item)
            dout = hw.matrix(buffers.dout.index(slot))
            scores = warpgroup_mma(k, q.permute([1, 0]), unused, use_acc=False, is_async=True)
            dweights = warpgroup_mma(v, dout.permute([1, 0]), unused, use_acc=False, is_async=True)
            scores = warpgroup_mma_wait(1, deps=[scores])
            if (start < inner_first) | (start > inner_last):
                rows = first + gl.arange(0, ROWS, gl.SliceLayout(1, SCORES))
                lengths = gl.where(rows < work.kv_len, work.q_len, 0)
                scores = hide_outside(scores, rows, gl.arange(0, BLOCK_M, COLUMNS), start, work.low, work.high, lengths)
            weights = gl.exp2(scores * (scale * LOG2_E) - buffers.shift.index(slot).load(COLUMNS)[None, :])
            dweights = warpgroup_mma_wait(0, deps=[dweights])
            dscores = (weights * (dweights - buffers.delta.index(slot).load(COLUMNS)[None, :])).to(DK.dtype)
            dv = warpgroup_mma(hw.as_operand(weights, DV.dtype, GRADIENT), dout, dv, is_async=True)

            buffers.dscores.index(item & 1).slice(CONSUMER * ROWS, ROWS).store(dscores)
            fence_async_shared()
            mbarrier.arrive(buffers.dscores_ready.index(item & 1))
            dk = warpgroup_mma(hw.as_operand(dscores, DK.dtype, GRADIENT), q, dk, is_async=True)
            dq = _start_dq(buffers, all_k, item, CONSUMER)
            dk, dv = warpgroup_mma_wait(1, deps=[dk, dv])
            hw.release(buffers.q, item)
            dq = warpgroup_mma_wait(0, deps=[dq])
            _add_dq(buffers, DQSum, dq, work.batch, head, start, CONSUMER)
            item += 1

    way_out = buffers.v.index(CONSUMER)
    hw.stage(way_out, dv)
    hw.tma_store(DV, [work.batch, work.kv_head, first, 0], way_out)
    hw.stage(way_out, dk * scale)
    hw.tma_store(DK, [work.batch, work.kv_head, first, 0], way_out)
    tma.store_wait(0)


@gluon.jit(do_not_specialize=SIZES)
def hopper_backward(
    Q: tensor, K: tensor, V: tensor, DOut: tensor, DQSum: tensor, DK: tensor, DV: tensor,
    Shift: tensor, Delta: tensor, padded_q: tensor,
    batches: tensor, heads: tensor, group: tensor, max_q: tensor, max_kv: tensor,
    left: tensor, right: tensor, bottom_right: tensor, cohort: tensor, scale: tensor,
    BLOCK_M: constexpr, BLOCK_N: constexpr, STAGES: constexpr,
) -> None:  # fmt: skip
    blocks = (max_kv + BLOCK_N - 1) // BLOCK_N
    batch, kv_head, block = locate_tile(gl.program_id(0), blocks, batches, heads // group, cohort)
    low, high = band_edges(max_q, max_kv, left, right, bottom_right)
    begin, end = band_span(block * BLOCK_N, BLOCK_N, -high, -low, max_q, BLOCK_M)
    work = Work(batch, kv_head, block * BLOCK_N, begin, end, group, max_q, max_kv, -high, -low)
    buffers = Buffers(
        hw.new_ring(K, 1, 1),
        hw.new_tiles(V, 2),
        hw.new_ring(Q, STAGES, 2),
        hw.new_tiles(DOut, STAGES),
        gl.allocate_shared_memory(gl.float32, [STAGES, BLOCK_M], Shift.layout),
        gl.allocate_shared_memory(gl.float32, [STAGES, BLOCK_M], Delta.layout),
        gl.allocate_shared_memory(Q.dtype, [2, BLOCK_N, BLOCK_M], gl.NVMMASharedLayout(128, 16, rank=2)),
        hw.new_barriers(2, 2),
        hw.new_tiles(DQSum, 2),
    )
    fence_async_shared()
    gl.warp_specialize(
        [
            (_consume, (work, buffers, DQSum, DK, DV, scale, 0)),
            (_consume, (work, buffers, DQSum, DK, DV, scale, 1)),
            (_produce, (work, buffers, Q, K, V, DOut, Shift, Delta, heads, padded_q)),
        ],
        [4, 1],
        [240, 24],
    )


def backward(problem: Problem, saved: Saved, dout: torch.Tensor) -> tuple[torch.Tensor, ...]:
    q, k, v, out, lse = saved
    dk, dv = k.new_empty(k.shape), v.new_empty(v.shape)
    dq_sum, shift, delta = prepare(problem, out, dout, lse)
    launch = HopperLaunch(hopper_backward, "backward", problem)
    queries, keys, width, rows = launch.tiling.block_m, launch.tiling.block_n, max(problem.block_d, 64), ROWS.value
    launch(
        lambda meta: (problem.batch * problem.kv_heads * triton.cdiv(problem.kv_len, keys),),
        describe(q, queries, width), describe(k, keys, width), describe(v, rows, width), describe(dout, queries, width),
        describe(dq_sum, rows, dq_columns(queries, width)), describe(dk, rows, width), describe(dv, rows, width),
        describe_vector(shift, queries), describe_vector(delta, queries), problem.padded_q_len,
        *problem.sizes(problem.kv_heads),
    )  # fmt: skip
    return finish_dq(problem, dq_sum, q.dtype), dk, dv
