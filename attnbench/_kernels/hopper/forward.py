"""The forward pass: one persistent program on each processor, with two producer warps and two or three consumers.

A consumer is a warpgroup that owns 64 queries. In each step it issues the scores of one block of keys together with
the output of the block before. That block may belong to the tile before, so the pipeline never drains. With a narrow
head the consumers take turns at issuing, so that one's softmax falls under another's products.

Most steps seek no maximum and rescale nothing. They weigh the scores against the peak that the row has, and only if a
weight comes out too large is that done again with a higher peak.
"""

from typing import Any, NamedTuple

import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, tma, warpgroup_mma, warpgroup_mma_wait
from triton.language import constexpr, tensor

from attnbench._kernels import schedule
from attnbench._kernels.hopper import barriers as sync
from attnbench._kernels.hopper import plan
from attnbench._kernels.hopper import primitives as hw
from attnbench._kernels.hopper.barriers import Ring
from attnbench._kernels.hopper.launch import PersistentLaunch
from attnbench._kernels.hopper.plan import Hand
from attnbench._kernels.hopper.primitives import ROWS
from attnbench._kernels.hopper.scores import (
    Band,
    by_row,
    conclude,
    hide_at_edges,
    raise_peak,
    thread_sums,
    too_heavy,
    weigh,
)
from attnbench._kernels.problem import Problem, Results
from attnbench._kernels.schedule import Tile
from attnbench._kernels.softmax import NO_PEAK

# A named barrier for each consumer, at which it meets the one before it.
_TURN = gl.constexpr(sync.FIRST_SPARE)
# With a larger head the softmax is short beside the products, and turns only delay them.
_WIDEST_IN_TURNS = gl.constexpr(64)
# More than the slots can hold, and a power of two.
_STEPS_AHEAD = gl.constexpr(4)


class Buffers(NamedTuple):
    queries: Ring  # two slots for each consumer. A tile's output leaves through the slot of its queries
    written: Any  # a barrier for each of those slots
    keys: Any  # K and V share these slots: step n has its K as item 2n, and the V of the step before as item 2n + 1
    k_ready: Any  # by step. Triton would have a warpgroup meet between two waits on one array of barriers
    v_ready: Any


@gluon.jit
def _first_query(tile: Tile, band: Band, consumer: tensor) -> tensor:
    """Rows before the first are moved past the last, where TMA can clip them."""
    first = tile.first + consumer * ROWS
    return gl.where(first < 0, band.rows, first)


@gluon.jit
def _move_queries(hand: Hand, band: Band, buffers: Buffers, Q: tensor, Out: tensor) -> None:
    CONSUMERS: constexpr = buffers.written.shape[0] // 2
    for index in range(hand.size + 2):
        for consumer in range(CONSUMERS):
            item = index * CONSUMERS + consumer
            if index >= 2:
                done = plan.read(hand, index - 2)
                sync.wait(buffers.written, item, 1)
                first = _first_query(done, band, consumer)
                hw.tma_store(Out, [done.batch, done.head, first, 0], sync.tile_of(buffers.queries.slots, item))
                tma.store_wait(0)
            if index < hand.size:
                tile = plan.read(hand, index)
                sync.fill(buffers.queries, item, Q, tile.batch, tile.head, _first_query(tile, band, consumer))


@gluon.jit
def _load(buffers: Buffers, ready: tensor, item: tensor, X: tensor, batch: tensor, head: tensor, start: tensor) -> None:
    sync.reclaim(buffers.keys, item, buffers.written.shape[0] // 2)
    sync.load(sync.tile_of(buffers.keys, item), ready, item >> 1, X, batch, head, start)


@gluon.jit
def _load_keys(hand: Hand, buffers: Buffers, K: tensor, V: tensor, group: tensor) -> None:
    """The very first step has no block before it, and gets its own V as a stand-in. The last V comes as a K would."""
    tile = plan.read(hand, 0)
    v_batch, v_head, v_start = tile.batch, tile.head // group, tile.start
    step = 0
    for index in range(hand.size):
        tile = plan.read(hand, index)
        head = tile.head // group
        for block in range(tile.steps):
            start = tile.start + block * K.block_shape[2]
            _load(buffers, buffers.k_ready, 2 * step, K, tile.batch, head, start)
            _load(buffers, buffers.v_ready, 2 * step + 1, V, v_batch, v_head, v_start)
            v_batch, v_head, v_start = tile.batch, head, start
            step += 1
    _load(buffers, buffers.k_ready, 2 * step, V, v_batch, v_head, v_start)


@gluon.jit
def _write(
    hand: Hand, band: Band, buffers: Buffers, Lse: tensor, heads: tensor, index: tensor,
    acc: tensor, peak: tensor, totals: tensor, CONSUMER: constexpr,
) -> None:  # fmt: skip
    tile = plan.read(hand, index)
    item = index * (buffers.written.shape[0] // 2) + CONSUMER
    factor, lse = conclude(peak, totals)
    sync.peek(buffers.queries.slots, item).store((acc * by_row(factor, acc)).to(buffers.keys.dtype))
    fence_async_shared()
    sync.signal(buffers.written, item)
    rows = _first_query(tile, band, CONSUMER) + gl.arange(0, ROWS, lse.type.layout)
    gl.store(Lse + (tile.batch * heads + tile.head).to(gl.int64) * band.rows + rows, lse, mask=rows < band.rows)


@gluon.jit
def _await_turn(buffers: Buffers, CONSUMER: constexpr) -> None:
    if buffers.keys.shape[4] <= _WIDEST_IN_TURNS:
        sync.meet(_TURN + CONSUMER, 8)


@gluon.jit
def _pass_turn(buffers: Buffers, CONSUMER: constexpr) -> None:
    if buffers.keys.shape[4] <= _WIDEST_IN_TURNS:
        sync.arrive(_TURN + (CONSUMER + 1) % (buffers.written.shape[0] // 2), 8)


@gluon.jit
def _start_output(buffers: Buffers, item: tensor, weights: tensor, acc: tensor) -> tensor:
    operand = hw.as_operand(weights, buffers.keys.dtype, hw.accumulator_layout(acc.shape[1]))
    return warpgroup_mma(operand, sync.peek(buffers.keys, item), acc, is_async=True)


@gluon.jit
def _consume(
    hand: Hand, band: Band, buffers: Buffers, Lse: tensor, heads: tensor, scale: tensor, CONSUMER: constexpr
) -> None:
    """One loop over the steps of all its tiles. Nested loops would need the step twice, and spill."""
    CONSUMERS: constexpr = buffers.written.shape[0] // 2
    DTYPE: constexpr = buffers.keys.dtype
    BLOCK_N: constexpr = buffers.keys.shape[3]
    BLOCK_D: constexpr = buffers.keys.shape[4]
    SCORES: constexpr = hw.accumulator_layout(BLOCK_N)
    QUERIES: constexpr = gl.DotOperandLayout(0, SCORES, 2)
    HOLD_QUERIES: constexpr = BLOCK_D == 64 and CONSUMERS == 2  # in registers, which pays only here
    held = gl.zeros([ROWS, BLOCK_D], gl.int32, QUERIES)
    weights = gl.zeros([ROWS, BLOCK_N], gl.int32, SCORES)
    totals = thread_sums(weights.to(gl.float32))
    acc = gl.zeros([ROWS, BLOCK_D], gl.float32, hw.accumulator_layout(BLOCK_D))
    no_peak = gl.full([ROWS], NO_PEAK, gl.float32, gl.SliceLayout(1, SCORES))
    peak = no_peak
    if CONSUMER == CONSUMERS - 1:
        _pass_turn(buffers, CONSUMER)
    sync.wait(buffers.k_ready, 0)
    step, index, steps_left, first, start = 0, -1, 0, 0, 0
    while (steps_left > 0) | (index + 1 < hand.size):
        opening = steps_left == 0
        if opening:
            index += 1
            tile = plan.read(hand, index)
            steps_left, first, start = tile.steps, _first_query(tile, band, CONSUMER), tile.start
            queries = sync.take(buffers.queries, index * CONSUMERS + CONSUMER)
            if HOLD_QUERIES:
                held = hw.words(queries.load(QUERIES))
        q = hw.halves(held, DTYPE) if HOLD_QUERIES else sync.peek(buffers.queries.slots, index * CONSUMERS + CONSUMER)
        k = sync.peek(buffers.keys, 2 * step)

        _await_turn(buffers, CONSUMER)
        scores = hw.start_product(q, k.permute([1, 0]))
        hw.sync_warpgroup()  # Triton wants one in each step, and would put it amid the softmax
        sync.wait(buffers.v_ready, step)
        acc = _start_output(buffers, 2 * step + 1, weights, acc)
        _pass_turn(buffers, CONSUMER)

        scores = warpgroup_mma_wait(1, deps=[scores])
        sync.release(buffers.keys, 2 * step, CONSUMERS)
        scores = hide_at_edges(scores, band, first, start, False)
        sync.wait(buffers.k_ready, step + 1)  # a loop, which also keeps ptxas from hoisting the next wait
        acc = warpgroup_mma_wait(0, deps=[acc])
        sync.release(buffers.keys, 2 * step + 1, CONSUMERS)
        if opening & (index > 0):
            _write(hand, band, buffers, Lse, heads, index - 1, acc, peak, totals, CONSUMER)
            acc, peak, totals = gl.zeros_like(acc), no_peak, gl.zeros_like(totals)
        rising, sums = opening, totals
        if not opening:
            weights, sums = weigh(scores, peak, scale, DTYPE)
            rising = too_heavy(sums)
        if rising:
            peak, decay = raise_peak(scores, peak, scale)
            weights, sums = weigh(scores, peak, scale, DTYPE)
            acc, totals = acc * by_row(decay, acc), totals * by_row(decay, totals)
        totals += sums
        step, steps_left, start = step + 1, steps_left - 1, start + BLOCK_N

    acc = warpgroup_mma_wait(0, deps=[_start_output(buffers, 2 * step, weights, acc)])
    _write(hand, band, buffers, Lse, heads, index, acc, peak, totals, CONSUMER)


@gluon.jit(do_not_specialize=["heads", "group", "q_len", "kv_len", "low", "high"])
def hopper_forward(
    Q: tensor, K: tensor, V: tensor, Out: tensor, Lse: tensor, Plan: tensor,
    heads: tensor, group: tensor, q_len: tensor, kv_len: tensor, low: tensor, high: tensor, scale: tensor,
    BLOCK_M: constexpr, BLOCK_N: constexpr, STAGES: constexpr,
) -> None:  # fmt: skip
    CONSUMERS: constexpr = BLOCK_M // ROWS
    hand = plan.own_hand(Plan)
    band = Band(low, high, q_len, kv_len)
    buffers = Buffers(
        sync.new_ring(Q, 2 * CONSUMERS),
        sync.new_barriers(2 * CONSUMERS),
        hw.new_tiles(K, STAGES),
        sync.new_barriers(_STEPS_AHEAD),
        sync.new_barriers(_STEPS_AHEAD),
    )
    fence_async_shared()
    # The first partition gets the registers that the others leave: as many as the other consumers.
    if CONSUMERS == 2:
        gl.warp_specialize(
            [
                (_consume, (hand, band, buffers, Lse, heads, scale, 0)),
                (_consume, (hand, band, buffers, Lse, heads, scale, 1)),
                (_load_keys, (hand, buffers, K, V, group)),
                (_move_queries, (hand, band, buffers, Q, Out)),
            ],
            [4, 1, 1],
            [240, 24, 24],
        )
    else:
        gl.warp_specialize(
            [
                (_consume, (hand, band, buffers, Lse, heads, scale, 0)),
                (_consume, (hand, band, buffers, Lse, heads, scale, 1)),
                (_consume, (hand, band, buffers, Lse, heads, scale, 2)),
                (_load_keys, (hand, buffers, K, V, group)),
                (_move_queries, (hand, band, buffers, Q, Out)),
            ],
            [4, 4, 1, 1],
            [160, 160, 32, 32],
        )


class _Launch(PersistentLaunch):
    @staticmethod
    def deal(problem: Problem, queries: int, keys: int) -> torch.Tensor:
        return plan.table(schedule.forward, problem, queries, keys, ROWS.value)


def forward(problem: Problem, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, results: Results) -> None:
    out, lse = results
    launch = _Launch(hopper_forward, "forward", problem)
    keys = launch.tiling.block_n
    launch.persistent(launch.describe(q), launch.describe(k, keys), launch.describe(v, keys), launch.describe(out), lse)
