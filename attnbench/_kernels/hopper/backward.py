"""The backward pass in five matrix products: one persistent program on each processor, in four partitions.

A producer warp streams the queries past a tile of keys. Two consumers keep dK and dV in registers, for which the
scores are transposed, keys as rows. They leave dS in shared memory. A third warpgroup multiplies it by K, and has TMA
add that to an fp32 sum of dQ. The order of those additions varies, so the last bit of dQ may too.

Each consumer owns 64 keys. Above head size 128 that is too many registers, and both work on the same 64 keys: one
computes the weights and dV, the other dS and dK.
"""

from typing import Any, NamedTuple

import torch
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

from attnbench._kernels import groups, schedule
from attnbench._kernels.hopper import barriers as sync
from attnbench._kernels.hopper import plan
from attnbench._kernels.hopper import primitives as hw
from attnbench._kernels.hopper.barriers import Ring
from attnbench._kernels.hopper.launch import PersistentLaunch
from attnbench._kernels.hopper.plan import Hand
from attnbench._kernels.hopper.primitives import ROWS
from attnbench._kernels.hopper.rowwise import finish_dq, prepare, swap_pairs
from attnbench._kernels.hopper.scores import Band, hide_at_edges
from attnbench._kernels.problem import Problem, Saved
from attnbench._kernels.schedule import Tile
from attnbench._kernels.softmax import LOG2_E

# Named barriers: two of each, like the buffers of dS.
_DSCORES_READY = gl.constexpr(sync.FIRST_SPARE)
_WEIGHTS_READY = gl.constexpr(sync.FIRST_SPARE + 2)
# In a program of four warpgroups ptxas takes no wgmma with more columns.
_WIDEST = gl.constexpr(128)


class Buffers(NamedTuple):
    keys: Ring  # a tile's K, then its V, in slots of 64 rows. dK and dV leave through them
    keys_free: Any
    q: Ring  # whose barriers also cover the next three
    dout: Any
    shift: Any
    delta: Any
    dscores: Any  # 64 keys each, for two steps
    dscores_free: Any  # for each of the two
    dq: Any


@gluon.jit
def _key_item(buffers: Buffers, index: tensor, IS_V: constexpr, part: tensor) -> tensor:
    return (2 * index + IS_V) * (buffers.dscores.shape[0] // 2) + part


@gluon.jit
def _dscores(buffers: Buffers, item: tensor, part: tensor) -> tensor:
    return buffers.dscores.index((item & 1) * (buffers.dscores.shape[0] // 2) + part)


@gluon.jit
def _load_keys(buffers: Buffers, index: tensor, tile: Tile, group: tensor, X: tensor, IS_V: constexpr) -> None:
    for part in gl.static_range(buffers.dscores.shape[0] // 2):
        item = _key_item(buffers, index, IS_V, part)
        sync.wait(buffers.keys_free, item, 1)
        sync.fill(buffers.keys, item, X, tile.batch, tile.head // group, tile.first + part * ROWS)


@gluon.jit
def _produce(
    hand: Hand, buffers: Buffers, Q: tensor, K: tensor, V: tensor, DOut: tensor, Shift: tensor, Delta: tensor,
    heads: tensor, group: tensor, padded_q: tensor,
) -> None:  # fmt: skip
    item = 0
    for index in range(hand.size):
        tile = plan.read(hand, index)
        opening = item
        for head in range(tile.head, tile.head + tile.heads):
            for step in range(tile.steps):
                start = tile.start + step * Q.block_shape[2]
                statistics = (tile.batch * heads + head) * padded_q + start
                slot = sync.slot_of(buffers.dout, item)
                ready = buffers.q.ready.index(slot)
                sync.reclaim(buffers.q.slots, item, 2)
                mbarrier.expect(ready, 2 * (Q.block_type.nbytes + Shift.block_type.nbytes))
                hw.tma_load(Q, [tile.batch, head, start, 0], ready, buffers.q.slots.index(slot))
                hw.tma_load(DOut, [tile.batch, head, start, 0], ready, buffers.dout.index(slot))
                hw.tma_load(Shift, [statistics], ready, buffers.shift.index(slot))
                hw.tma_load(Delta, [statistics], ready, buffers.delta.index(slot))
                if item == opening:  # only now, since their slots are the last to come free
                    _load_keys(buffers, index, tile, group, K, 0)
                    _load_keys(buffers, index, tile, group, V, 1)
                item += 1


@gluon.jit
def _dq_piece(buffers: Buffers, index: tensor, item: tensor, COLUMN: constexpr) -> tensor:
    """64 columns of dS K, which is what this warpgroup has registers for."""
    dq = gl.zeros([ROWS, ROWS], gl.float32, hw.accumulator_layout(ROWS))
    for part in gl.static_range(buffers.dscores.shape[0] // 2):
        dscores = _dscores(buffers, item, part).permute([1, 0])
        k = sync.peek(buffers.keys.slots, _key_item(buffers, index, 0, part)).slice(COLUMN, ROWS, dim=1)
        dq = warpgroup_mma(dscores, k, dq, use_acc=part > 0, is_async=True)
    return warpgroup_mma_wait(0, deps=[dq])


@gluon.jit
def _add_dq(hand: Hand, buffers: Buffers, DQSum: tensor) -> None:
    PARTS: constexpr = buffers.dscores.shape[0] // 2
    PIECES: constexpr = buffers.dout.shape[4] // ROWS
    item = 0
    for index in range(hand.size):
        tile = plan.read(hand, index)
        for head in range(tile.head, tile.head + tile.heads):
            for step in range(tile.steps):
                sync.meet(_DSCORES_READY + (item & 1), 4 * PARTS + 4)
                for piece in gl.static_range(PIECES):
                    dq = _dq_piece(buffers, index, item, piece * ROWS)
                    if piece == PIECES - 1:
                        sync.signal(buffers.dscores_free, item)
                    way_out = buffers.dq.index(sync.slot_of(buffers.dq, item * PIECES + piece))
                    hw.stage(way_out, swap_pairs(dq), buffers.dq.shape[0] - 1)
                    hw.tma_add(DQSum, [tile.batch, head, tile.start + step * ROWS, piece * ROWS], way_out)
                item += 1
        if PARTS == 2:  # otherwise dV leaves through it
            for part in gl.static_range(PARTS):
                sync.signal(buffers.keys_free, _key_item(buffers, index, 0, part))
    tma.store_wait(0)


@gluon.jit
def _for_columns(statistics: tensor, item: tensor, like: tensor) -> tensor:
    return sync.tile_of(statistics, item).load(gl.SliceLayout(0, like.type.layout))[None, :]


@gluon.jit
def _weights(
    band: Band, buffers: Buffers, item: tensor, scores: tensor, first: tensor, start: tensor, scale: tensor
) -> tensor:
    # The weight of a key that does not exist could overflow, and reach dQ as 0 * inf.
    scores = hide_at_edges(scores, band, first, start, True)
    return gl.exp2(gl.fma(scores, scale * LOG2_E, -_for_columns(buffers.shift, item, scores)))


@gluon.jit
def _less_delta(buffers: Buffers, item: tensor, dweights: tensor) -> tensor:
    return dweights - _for_columns(buffers.delta, item, dweights)


@gluon.jit
def _share_dscores(buffers: Buffers, item: tensor, PART: constexpr, dscores: tensor) -> None:
    _dscores(buffers, item, PART).store(hw.halves(dscores, buffers.dscores.dtype))
    fence_async_shared()
    sync.arrive(_DSCORES_READY + (item & 1), 4 * (buffers.dscores.shape[0] // 2) + 4)


@gluon.jit
def _send(buffers: Buffers, item: tensor, X: tensor, tile: Tile, first: tensor, values: tensor) -> None:
    way_out = sync.tile_of(buffers.keys.slots, item)
    hw.stage(way_out, values)
    hw.tma_store(X, [tile.batch, tile.target, first, 0], way_out)


@gluon.jit
def _vacate(buffers: Buffers, item: tensor) -> None:
    tma.store_wait(0)
    sync.signal(buffers.keys_free, item)


@gluon.jit
def _sum_both(hand: Hand, band: Band, buffers: Buffers, DK: tensor, DV: tensor, scale: tensor, PART: constexpr) -> None:
    BLOCK_D: constexpr = buffers.dout.shape[4]
    GRADIENT: constexpr = hw.accumulator_layout(BLOCK_D)
    # Whether there are registers for K and V, and for the weights and their gradient in fp32 at once.
    ROOMY: constexpr = BLOCK_D == 64
    item = 0
    for index in range(hand.size):
        tile = plan.read(hand, index)
        first = tile.first + PART * ROWS
        dk = gl.zeros([ROWS, BLOCK_D], gl.float32, GRADIENT)
        dv = gl.zeros([ROWS, BLOCK_D], gl.float32, GRADIENT)
        k = sync.take(buffers.keys, _key_item(buffers, index, 0, PART))
        v = sync.take(buffers.keys, _key_item(buffers, index, 1, PART))
        if ROOMY:
            k = k.load(gl.DotOperandLayout(0, hw.accumulator_layout(ROWS), 2))
            v = v.load(gl.DotOperandLayout(0, hw.accumulator_layout(ROWS), 2))
        step = 0
        for _ in range(tile.heads * tile.steps):
            q = sync.take(buffers.q, item)
            dout = sync.peek(buffers.dout, item)
            scores = hw.start_product(k, q.permute([1, 0]))
            if ROOMY:
                dweights = hw.start_product(v, dout.permute([1, 0]))
            scores = warpgroup_mma_wait(1 if ROOMY else 0, deps=[scores])
            weights = _weights(band, buffers, item, scores, first, tile.start + step * ROWS, scale)
            if ROOMY:
                sync.wait(buffers.dscores_free, item, 1)
                dscores = hw.pack(
                    weights * _less_delta(buffers, item, warpgroup_mma_wait(0, deps=[dweights])), DK.dtype
                )
                dv = warpgroup_mma(
                    hw.as_operand(hw.pack(weights, DV.dtype), DV.dtype, GRADIENT), dout, dv, is_async=True
                )
            else:
                rounded = hw.pack(weights, DV.dtype)
                sync.wait(buffers.dscores_free, item, 1)
                dweights = hw.start_product(v, dout.permute([1, 0]))
                dv = warpgroup_mma(hw.as_operand(rounded, DV.dtype, GRADIENT), dout, dv, is_async=True)
                dweights = warpgroup_mma_wait(1, deps=[dweights])
                dscores = hw.pack(hw.widen(rounded, DV.dtype) * _less_delta(buffers, item, dweights), DK.dtype)
            dk = warpgroup_mma(hw.as_operand(dscores, DK.dtype, GRADIENT), q, dk, is_async=True)
            _share_dscores(buffers, item, PART, dscores)
            dk, dv = warpgroup_mma_wait(0, deps=[dk, dv])
            sync.release(buffers.q.slots, item, 2)
            step = gl.where(step + 1 == tile.steps, 0, step + 1)
            item += 1
        tile = plan.read(hand, index)  # again, so that it holds no registers in the loop
        _send(buffers, _key_item(buffers, index, 1, PART), DV, tile, first, dv)
        _send(buffers, _key_item(buffers, index, 1, PART), DK, tile, first, dk * scale)
        _vacate(buffers, _key_item(buffers, index, 1, PART))


@gluon.jit
def _sum_dv(hand: Hand, band: Band, buffers: Buffers, DV: tensor, scale: tensor) -> None:
    """Leaves the weights where `_sum_dk` will put dS."""
    BLOCK_D: constexpr = buffers.dout.shape[4]
    GRADIENT: constexpr = hw.accumulator_layout(_WIDEST)
    item = 0
    for index in range(hand.size):
        tile = plan.read(hand, index)
        dv = gl.zeros([ROWS, BLOCK_D], gl.float32, GRADIENT)
        k = sync.take(buffers.keys, _key_item(buffers, index, 0, 0))
        for _ in range(tile.heads):
            for step in range(tile.steps):
                scores = warpgroup_mma_wait(0, deps=[hw.start_product(k, sync.take(buffers.q, item).permute([1, 0]))])
                weights = _weights(band, buffers, item, scores, tile.first, tile.start + step * ROWS, scale)
                weights = hw.pack(weights, DV.dtype)
                sync.wait(buffers.dscores_free, item, 1)
                _dscores(buffers, item, 0).store(hw.halves(weights, DV.dtype))
                sync.arrive(_WEIGHTS_READY + (item & 1), 8)
                dout = sync.peek(buffers.dout, item)
                dv = warpgroup_mma(hw.as_operand(weights, DV.dtype, GRADIENT), dout, dv, is_async=True)
                dv = warpgroup_mma_wait(0, deps=[dv])
                sync.release(buffers.q.slots, item, 2)
                item += 1
        sync.wait(buffers.dscores_free, item - 1)  # dQ needs K until then
        _send(buffers, _key_item(buffers, index, 0, 0), DV, tile, tile.first, dv)
        _vacate(buffers, _key_item(buffers, index, 0, 0))


@gluon.jit
def _sum_dk(hand: Hand, buffers: Buffers, DK: tensor, scale: tensor) -> None:
    BLOCK_D: constexpr = buffers.dout.shape[4]
    GRADIENT: constexpr = hw.accumulator_layout(_WIDEST)
    item = 0
    for index in range(hand.size):
        tile = plan.read(hand, index)
        dk = gl.zeros([ROWS, BLOCK_D], gl.float32, GRADIENT)
        v = sync.take(buffers.keys, _key_item(buffers, index, 1, 0))
        for _ in range(tile.heads * tile.steps):
            q = sync.take(buffers.q, item)
            dweights = hw.start_product(v, sync.peek(buffers.dout, item).permute([1, 0]))
            dweights = _less_delta(buffers, item, warpgroup_mma_wait(0, deps=[dweights]))
            sync.meet(_WEIGHTS_READY + (item & 1), 8)
            weights = _dscores(buffers, item, 0).load(dweights.type.layout)
            dscores = hw.pack(weights.to(gl.float32) * dweights, DK.dtype)
            dk = warpgroup_mma(hw.as_operand(dscores, DK.dtype, GRADIENT), q, dk, is_async=True)
            _share_dscores(buffers, item, 0, dscores)
            dk = warpgroup_mma_wait(0, deps=[dk])
            sync.release(buffers.q.slots, item, 2)
            item += 1
        _send(buffers, _key_item(buffers, index, 1, 0), DK, tile, tile.first, dk * scale)
        _vacate(buffers, _key_item(buffers, index, 1, 0))


@gluon.jit(do_not_specialize=["padded_q", "heads", "group", "q_len", "kv_len", "low", "high"])
def hopper_backward(
    Q: tensor, K: tensor, V: tensor, DOut: tensor, DQSum: tensor, DK: tensor, DV: tensor,
    Shift: tensor, Delta: tensor, padded_q: tensor, Plan: tensor,
    heads: tensor, group: tensor, q_len: tensor, kv_len: tensor, low: tensor, high: tensor, scale: tensor,
    BLOCK_M: constexpr, BLOCK_N: constexpr, STAGES: constexpr,
) -> None:  # fmt: skip
    gl.static_assert(BLOCK_M == ROWS)
    PARTS: constexpr = BLOCK_N // ROWS
    hand = plan.own_hand(Plan)
    band = Band(-high, -low, kv_len, q_len)
    buffers = Buffers(
        sync.new_ring(K, 2 * PARTS),
        sync.new_barriers(2 * PARTS),
        sync.new_ring(Q, STAGES),
        hw.new_tiles(DOut, STAGES),
        gl.allocate_shared_memory(gl.float32, [STAGES, BLOCK_M], Shift.layout),
        gl.allocate_shared_memory(gl.float32, [STAGES, BLOCK_M], Delta.layout),
        gl.allocate_shared_memory(Q.dtype, [2 * PARTS, ROWS, BLOCK_M], gl.NVMMASharedLayout(128, 16, rank=2)),
        sync.new_barriers(2),
        hw.new_tiles(DQSum, PARTS),
    )
    fence_async_shared()
    # The first partition gets the registers that the others leave: as many as the other consumer.
    if PARTS == 2:
        gl.warp_specialize(
            [
                (_sum_both, (hand, band, buffers, DK, DV, scale, 0)),
                (_sum_both, (hand, band, buffers, DK, DV, scale, 1)),
                (_add_dq, (hand, buffers, DQSum)),
                (_produce, (hand, buffers, Q, K, V, DOut, Shift, Delta, heads, group, padded_q)),
            ],
            [4, 4, 1],
            [208, 72, 24],
        )
    else:
        gl.warp_specialize(
            [
                (_sum_dv, (hand, band, buffers, DV, scale)),
                (_sum_dk, (hand, buffers, DK, scale)),
                (_add_dq, (hand, buffers, DQSum)),
                (_produce, (hand, buffers, Q, K, V, DOut, Shift, Delta, heads, group, padded_q)),
            ],
            [4, 4, 1],
            [200, 72, 40],
        )


class _Launch(PersistentLaunch):
    by_blocks = ()

    @staticmethod
    def deal(problem: Problem, queries: int, keys: int) -> torch.Tensor:
        return plan.table(schedule.backward, problem, queries, keys, groups.splits(problem))

    @classmethod
    def prepare_trial(cls, problem: Problem, arguments: dict[str, Any]) -> None:
        super().prepare_trial(problem, arguments)
        arguments["DQSum"].base.zero_()


def backward(problem: Problem, saved: Saved, dout: torch.Tensor) -> tuple[torch.Tensor, ...]:
    q, k, v, out, lse = saved
    dk, dv = groups.new_parts(problem, k, v)
    dq_sum, shift, delta = prepare(problem, out, dout, lse)
    launch = _Launch(hopper_backward, "backward", problem)
    describe = launch.describe
    launch.persistent(
        describe(q), describe(k), describe(v), describe(dout),
        describe(dq_sum, columns=ROWS.value), describe(dk), describe(dv),
        launch.describe_vector(shift), launch.describe_vector(delta), problem.padded_q_len,
    )  # fmt: skip
    return finish_dq(problem, dq_sum, q), *groups.add_parts(problem, dk, dv)
