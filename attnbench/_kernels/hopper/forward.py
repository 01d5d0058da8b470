"""The forward pass: one persistent program on each processor, with a producer warp and two or three consumers.

The producer streams Q, K and V into shared memory by TMA. A consumer is a warpgroup that owns 64 queries. It issues
the scores of one block of keys together with the output of the block before, and computes the softmax while they run.
The consumers take turns at issuing, so that one's softmax also falls under another's products.
"""

from typing import Any, NamedTuple

import torch
import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, tma, warpgroup_mma, warpgroup_mma_wait
from triton.language import constexpr, tensor

from attnbench._kernels.band import band_edges, band_span, hide_outside, inner_span
from attnbench._kernels.hopper import primitives as hw
from attnbench._kernels.hopper.launch import HopperLaunch, describe
from attnbench._kernels.hopper.primitives import ROWS, Ring
from attnbench._kernels.problem import SIZES, Problem
from attnbench._kernels.softmax import LOG2_E, NO_PEAK, normalise


class Work(NamedTuple):
    tiles: Any
    run: Any  # how many tiles in a row one program takes
    heads: Any
    group: Any
    q_len: Any
    kv_len: Any
    low: Any
    high: Any


@gluon.jit
def _locate(work: Work, tile: tensor, BLOCK_M: constexpr, BLOCK_N: constexpr) -> tuple[tensor, ...]:
    """A tile's batch, head and first query, then its first key and its number of blocks of keys (at least one).

    A head's tiles go last, first, last but one, second..., so that under a causal mask any two in a row cost the same.
    """
    blocks = (work.q_len + BLOCK_M - 1) // BLOCK_M
    owner = tile // blocks
    place = tile % blocks
    first = gl.where(place % 2 == 0, blocks - 1 - place // 2, place // 2) * BLOCK_M
    begin, end = band_span(first, BLOCK_M, work.low, work.high, work.kv_len, BLOCK_N)
    return owner // work.heads, owner % work.heads, first, begin, gl.maximum((end - begin + BLOCK_N - 1) // BLOCK_N, 1)


@gluon.jit
def _produce(work: Work, Q: tensor, K: tensor, V: tensor, queries: Ring, keys: Ring) -> None:
    """K and V share one ring, in the order of their use: K0, K1, V0, K2, V1..."""
    CONSUMERS: constexpr = queries.slots.shape[0]
    BLOCK_N: constexpr = K.block_shape[2]
    q_item = 0
    item = 0
    for leader in range(gl.program_id(0) * work.run, work.tiles, gl.num_programs(0) * work.run):
        for tile in range(leader, gl.minimum(leader + work.run, work.tiles)):
            batch, head, first, start, steps = _locate(work, tile, CONSUMERS * ROWS, BLOCK_N)
            kv_head = head // work.group
            hw.fill(keys, item, K, batch, kv_head, start)
            for consumer in gl.static_range(CONSUMERS):
                hw.fill(queries, q_item + consumer, Q, batch, head, first + consumer * ROWS)
            for _ in range(1, steps):
                hw.fill(keys, item + 1, K, batch, kv_head, start + BLOCK_N)
                hw.fill(keys, item + 2, V, batch, kv_head, start)
                start += BLOCK_N
                item += 2
            hw.fill(keys, item + 1, V, batch, kv_head, start)
            item += 2
            q_item += CONSUMERS


@gluon.jit
def _softmax(
    work: Work, scores: tensor, peak: tensor, total: tensor, first: tensor, start: tensor, scale_2: tensor
) -> tuple[tensor, ...]:
    """The weights of one block, the factor by which what came before decays, and the new peak and total."""
    BLOCK_N: constexpr = scores.shape[1]
    inner_first, inner_last = inner_span(first, ROWS, work.low, work.high, work.kv_len, BLOCK_N)
    if (start < inner_first) | (start > inner_last):
        rows = first + gl.arange(0, ROWS, gl.SliceLayout(1, scores.type.layout))
        columns = gl.arange(0, BLOCK_N, gl.SliceLayout(0, scores.type.layout))
        scores = hide_outside(scores, rows, columns, start, work.low, work.high, work.kv_len)
    new_peak = gl.maximum(peak, gl.max(scores, 1) * scale_2)
    weights = gl.exp2(scores * scale_2 - new_peak[:, None])
    decay = gl.exp2(peak - new_peak)
    return weights, decay, new_peak, total * decay + gl.sum(weights, 1)


@gluon.jit
def _consume(
    work: Work, Out: tensor, Lse: tensor, queries: Ring, keys: Ring, outs: tensor, scale: tensor, CONSUMER: constexpr
) -> None:
    CONSUMERS: constexpr = queries.slots.shape[0]
    BLOCK_N: constexpr = keys.slots.shape[3]
    BLOCK_D: constexpr = keys.slots.shape[4]
    SCORES: constexpr = hw.accumulator_layout(BLOCK_N)
    OUTPUT: constexpr = hw.accumulator_layout(BLOCK_D)
    OUTPUT_ROWS: constexpr = gl.SliceLayout(1, OUTPUT)
    unused = gl.zeros([ROWS, BLOCK_N], gl.float32, SCORES)
    scale_2 = scale * LOG2_E
    if CONSUMER == CONSUMERS - 1:
        hw.give_turn(0)
    q_item = CONSUMER
    item = 0
    for leader in range(gl.program_id(0) * work.run, work.tiles, gl.num_programs(0) * work.run):
        for tile in range(leader, gl.minimum(leader + work.run, work.tiles)):
            batch, head, first, start, steps = _locate(work, tile, CONSUMERS * ROWS, BLOCK_N)
            first += CONSUMER * ROWS
            acc = gl.zeros([ROWS, BLOCK_D], gl.float32, OUTPUT)
            peak = gl.full([ROWS], NO_PEAK, gl.float32, gl.SliceLayout(1, SCORES))
            total = gl.zeros([ROWS], gl.float32, gl.SliceLayout(1, SCORES))

            q = hw.take(queries, q_item)
            scores = warpgroup_mma(q, hw.take(keys, item).permute([1, 0]), unused, use_acc=False, is_async=True)
            scores = warpgroup_mma_wait(0, deps=[scores])
            hw.release(keys, item)
            weights, decay, peak, total = _softmax(work, scores, peak, total, first, start, scale_2)
            operand = hw.as_operand(weights, Out.dtype, OUTPUT)
            hw.take(keys, item + 1)
            for _ in range(1, steps):
                start += BLOCK_N
                k = hw.peek(keys, item + 1)
                hw.await_turn(CONSUMER)
                scores = warpgroup_mma(q, k.permute([1, 0]), unused, use_acc=False, is_async=True)
                acc = warpgroup_mma(operand, hw.take(keys, item + 2), acc, is_async=True)
                hw.give_turn((CONSUMER + 1) % CONSUMERS)
                scores = warpgroup_mma_wait(1, deps=[scores])
                hw.release(keys, item + 1)
                weights, decay, peak, total = _softmax(work, scores, peak, total, first, start, scale_2)
                # This wait is a loop, which also stops ptxas from hoisting the next one above the softmax.
                hw.take(keys, item + 3)
                acc = warpgroup_mma_wait(0, deps=[acc])
                hw.release(keys, item + 2)
                operand = hw.as_operand(weights, Out.dtype, OUTPUT)
                acc *= gl.convert_layout(decay, OUTPUT_ROWS, assert_trivial=True)[:, None]
                item += 2
            hw.release(queries, q_item)
            acc = warpgroup_mma(operand, hw.peek(keys, item + 1), acc, is_async=True)
            acc = warpgroup_mma_wait(0, deps=[acc])
            hw.release(keys, item + 1)
            item += 2
            q_item += CONSUMERS

            out, lse = normalise(acc, gl.convert_layout(peak, OUTPUT_ROWS), gl.convert_layout(total, OUTPUT_ROWS))
            hw.stage(outs.index(CONSUMER), out)
            hw.tma_store(Out, [batch, head, first, 0], outs.index(CONSUMER))
            rows = first + gl.arange(0, ROWS, OUTPUT_ROWS)
            gl.store(Lse + (batch * work.heads + head).to(gl.int64) * work.q_len + rows, lse, mask=rows < work.q_len)
    tma.store_wait(0)


@gluon.jit(do_not_specialize=SIZES)
def hopper_forward(
    Q: tensor, K: tensor, V: tensor, Out: tensor, Lse: tensor,
    batches: tensor, heads: tensor, group: tensor, max_q: tensor, max_kv: tensor,
    left: tensor, right: tensor, bottom_right: tensor, cohort: tensor, scale: tensor,
    BLOCK_M: constexpr, BLOCK_N: constexpr, STAGES: constexpr,
) -> None:  # fmt: skip
    CONSUMERS: constexpr = BLOCK_M // ROWS
    low, high = band_edges(max_q, max_kv, left, right, bottom_right)
    tiles = batches * heads * ((max_q + BLOCK_M - 1) // BLOCK_M)
    run = gl.where((right == 0) & (tiles > gl.num_programs(0)), 2, 1)
    work = Work(tiles, run, heads, group, max_q, max_kv, low, high)
    queries = hw.new_ring(Q, CONSUMERS, 1)
    keys = hw.new_ring(K, STAGES, CONSUMERS)
    outs = hw.new_tiles(Out, CONSUMERS)
    fence_async_shared()
    # The first partition gets the registers that the others leave: as many as the other consumers.
    if CONSUMERS == 2:
        gl.warp_specialize(
            [
                (_consume, (work, Out, Lse, queries, keys, outs, scale, 0)),
                (_consume, (work, Out, Lse, queries, keys, outs, scale, 1)),
                (_produce, (work, Q, K, V, queries, keys)),
            ],
            [4, 1],
            [232, 40],
        )
    else:
        gl.warp_specialize(
            [
                (_consume, (work, Out, Lse, queries, keys, outs, scale, 0)),
                (_consume, (work, Out, Lse, queries, keys, outs, scale, 1)),
                (_consume, (work, Out, Lse, queries, keys, outs, scale, 2)),
                (_produce, (work, Q, K, V, queries, keys)),
            ],
            [4, 4, 1],
            [160, 160, 32],
        )


def forward(problem: Problem, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    out, lse = problem.new_outputs(q)
    launch = HopperLaunch(hopper_forward, "forward", problem)
    keys, width = launch.tiling.block_n, max(problem.block_d, 64)
    heads = problem.batch * problem.heads
    launch(
        lambda meta: (min(heads * triton.cdiv(problem.q_len, meta["BLOCK_M"]), problem.processors),),
        describe(q, ROWS.value, width), describe(k, keys, width), describe(v, keys, width),
        describe(out, ROWS.value, width), lse, *problem.sizes(problem.heads),
    )  # fmt: skip
    return out, lse
