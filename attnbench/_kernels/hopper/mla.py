"""Decode for absorbed MLA, whose output of 512 columns is too much for the registers of one warpgroup.

A key is loaded once, in three pieces: the two halves of its value, and the rest. The first warpgroup computes the
weights and the first half of the output. The second takes the weights from shared memory, computes the other half,
and starts the loads.
"""

from typing import Any, NamedTuple

import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, warpgroup_mma, warpgroup_mma_wait
from triton.language import constexpr, tensor

from attnbench._kernels.hopper import barriers as sync
from attnbench._kernels.hopper import decode
from attnbench._kernels.hopper import primitives as hw
from attnbench._kernels.hopper.barriers import Ring
from attnbench._kernels.hopper.decode import Share
from attnbench._kernels.hopper.launch import HopperLaunch
from attnbench._kernels.hopper.primitives import ROWS
from attnbench._kernels.hopper.scores import Band, absorb, by_row, conclude, row_maxima, thread_sums
from attnbench._kernels.problem import Problem, Results
from attnbench._kernels.softmax import NO_PEAK
from attnbench._kernels.support import MLA_WIDTHS

_HALF = gl.constexpr(MLA_WIDTHS[1] // 2)
_REST = gl.constexpr(MLA_WIDTHS[0] - MLA_WIDTHS[1])
# Named barriers, which the two warpgroups pass in this order in every step.
_WEIGHTS_FREE = gl.constexpr(sync.FIRST_SPARE)
_WEIGHTS_READY = gl.constexpr(sync.FIRST_SPARE + 1)
_KEYS_FREE = gl.constexpr(sync.FIRST_SPARE + 2)
_WARPS = gl.constexpr(8)


class Buffers(NamedTuple):
    first: Ring
    second: Ring
    rest: Ring
    weights: Any
    factors: Any  # for each row of the output: its decay in a step, and in the end what normalises it


@gluon.jit
def _fill(
    buffers: Buffers, share: Share, step: tensor, First: tensor, Second: tensor, Rest: tensor,
    outer: tensor, row: tensor,
) -> None:  # fmt: skip
    if step < share.steps:
        sync.fill(buffers.first, step, First, outer, share.kv_head, row)
        sync.fill(buffers.second, step, Second, outer, share.kv_head, row)
        sync.fill(buffers.rest, step, Rest, outer, share.kv_head, row)


@gluon.jit
def _first_half(
    buffers: Buffers, share: Share, band: Band, q_first: tensor, q_second: tensor, q_rest: tensor,
    Parts: tensor, PartLse: tensor, scale: tensor, PAGE: constexpr,
) -> None:  # fmt: skip
    DTYPE: constexpr = buffers.weights.dtype
    BLOCK_N: constexpr = buffers.weights.shape[1]
    SCORES: constexpr = hw.accumulator_layout(BLOCK_N)
    OUTPUT: constexpr = hw.accumulator_layout(_HALF)
    acc = gl.zeros([ROWS, _HALF], gl.float32, OUTPUT)
    peak = gl.full([ROWS], NO_PEAK, gl.float32, gl.SliceLayout(1, SCORES))
    totals = thread_sums(gl.zeros([ROWS, BLOCK_N], gl.float32, SCORES))
    for step in range(share.steps):
        first, second, rest = (
            sync.take(buffers.first, step),
            sync.take(buffers.second, step),
            sync.take(buffers.rest, step),
        )
        scores = hw.start_product(q_first, first.permute([1, 0]))
        scores = warpgroup_mma(q_second, second.permute([1, 0]), scores, is_async=True)
        scores = warpgroup_mma(q_rest, rest.permute([1, 0]), scores, is_async=True)
        scores = decode.hide_in_step(warpgroup_mma_wait(0, deps=[scores]), share, band, step)
        exact, decay, peak, totals = absorb(scores, row_maxima(scores), peak, totals, scale)
        weights = hw.pack(exact, DTYPE)
        sync.meet(_WEIGHTS_FREE, _WARPS)
        buffers.weights.store(hw.halves(weights, DTYPE))
        buffers.factors.store(decay)
        fence_async_shared()
        sync.arrive(_WEIGHTS_READY, _WARPS)
        v = decode.take_values(buffers.first, share, band, step, PAGE)
        acc = warpgroup_mma(hw.as_operand(weights, DTYPE, OUTPUT), v, acc * by_row(decay, acc), is_async=True)
        acc = warpgroup_mma_wait(0, deps=[acc])
        sync.arrive(_KEYS_FREE, _WARPS)

    factor, lse = conclude(peak, totals)
    sync.meet(_WEIGHTS_FREE, _WARPS)
    buffers.factors.store(factor)
    sync.arrive(_WEIGHTS_READY, _WARPS)
    decode.store_columns(Parts, PartLse, acc * by_row(factor, acc), lse, share, band, 0, 2 * _HALF)


@gluon.jit
def _await_factors(buffers: Buffers, acc: tensor) -> tensor:
    sync.arrive(_WEIGHTS_FREE, _WARPS)
    sync.meet(_WEIGHTS_READY, _WARPS)
    return acc * buffers.factors.load(gl.SliceLayout(1, acc.type.layout))[:, None]


@gluon.jit
def _second_half(
    buffers: Buffers, share: Share, band: Band, First: tensor, Second: tensor, Rest: tensor,
    Table: tensor, table_b: tensor, Parts: tensor, PAGE: constexpr,
) -> None:  # fmt: skip
    STAGES: constexpr = buffers.first.slots.shape[0]
    acc = gl.zeros([ROWS, _HALF], gl.float32, hw.accumulator_layout(_HALF))
    for step in range(share.steps):
        outer, row = decode.locate_block(share, step + STAGES, Table, table_b, PAGE, buffers.weights.shape[1])
        acc = _await_factors(buffers, acc)
        v = decode.take_values(buffers.second, share, band, step, PAGE)
        acc = warpgroup_mma_wait(0, deps=[warpgroup_mma(buffers.weights, v, acc, is_async=True)])
        sync.meet(_KEYS_FREE, _WARPS)
        _fill(buffers, share, step + STAGES, First, Second, Rest, outer, row)
    decode.store_columns(Parts, None, _await_factors(buffers, acc), None, share, band, _HALF, 2 * _HALF)


@gluon.jit(do_not_specialize=decode.UNSPECIALISED)
def hopper_mla(
    Q: tensor, q_b: tensor, q_h: tensor, q_s: tensor, First: tensor, Second: tensor, Rest: tensor,
    Parts: tensor, PartLse: tensor, least_share: tensor, KLens: tensor, Table: tensor, table_b: tensor,
    batches: tensor, heads: tensor, group: tensor, max_q: tensor, max_kv: tensor,
    left: tensor, right: tensor, bottom_right: tensor, cohort: tensor, scale: tensor,
    HEAD_DIM: constexpr, PAGE: constexpr, BLOCK_M: constexpr, BLOCK_N: constexpr, STAGES: constexpr,
) -> None:  # fmt: skip
    share, band = decode.locate(KLens, least_share, heads, group, max_q, max_kv, left, right, bottom_right, BLOCK_N)
    buffers = Buffers(
        sync.new_ring(First, STAGES),
        sync.new_ring(Second, STAGES),
        sync.new_ring(Rest, STAGES),
        gl.allocate_shared_memory(First.dtype, [ROWS, BLOCK_N], gl.NVMMASharedLayout(2 * BLOCK_N, 16, rank=2)),
        gl.allocate_shared_memory(gl.float32, [ROWS], gl.SwizzledSharedLayout(1, 1, 1, [0])),
    )
    fence_async_shared()
    for step in gl.static_range(STAGES):
        outer, row = decode.locate_block(share, step, Table, table_b, PAGE, BLOCK_N)
        _fill(buffers, share, step, First, Second, Rest, outer, row)
    q_first = decode.stage_queries(Q, q_b, q_h, q_s, share, band, _HALF, _HALF)
    q_second = decode.stage_queries(Q + _HALF, q_b, q_h, q_s, share, band, _HALF, _HALF)
    q_rest = decode.stage_queries(Q + 2 * _HALF, q_b, q_h, q_s, share, band, _REST, _REST)
    fence_async_shared()
    gl.warp_specialize(
        [
            (_first_half, (buffers, share, band, q_first, q_second, q_rest, Parts, PartLse, scale, PAGE)),
            (_second_half, (buffers, share, band, First, Second, Rest, Table, table_b, Parts, PAGE)),
        ],
        [4],
        [240],
    )


class _Launch(HopperLaunch):
    by_blocks = ("First", "Second", "Rest")


def forward(problem: Problem, q: torch.Tensor, k: torch.Tensor, results: Results) -> None:
    launch = _Launch(hopper_mla, "decode", problem)
    pieces = k.split(_HALF.value, 3)
    decode.split(launch, q, [launch.describe(x, launch.tiling.block_n, x.shape[3]) for x in pieces], results)
