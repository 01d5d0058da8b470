"""The forward pass for a few queries: the keys split among programs, and a group's heads as the rows of one tile.

Memory sets the pace, so one warpgroup does everything, and keeps as many TMA loads under way as it has stages.
"""

import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, warpgroup_mma, warpgroup_mma_wait
from triton.language import constexpr, tensor

from attnbench._kernels import decode
from attnbench._kernels.band import band_edges
from attnbench._kernels.hopper import barriers as sync
from attnbench._kernels.hopper import primitives as hw
from attnbench._kernels.hopper.launch import HopperLaunch
from attnbench._kernels.hopper.primitives import ROWS
from attnbench._kernels.hopper.scores import Band, absorb, by_row, conclude, hide, row_maxima, thread_sums
from attnbench._kernels.memory import seek
from attnbench._kernels.problem import SIZES, Problem
from attnbench._kernels.softmax import NO_PEAK

# One keeps enough loads in flight, and more would only add to the merge.
PROGRAMS_PER_PROCESSOR = 1


@gluon.jit(do_not_specialize=SIZES)
def hopper_split(
    Q: tensor, q_b: tensor, q_h: tensor, q_s: tensor, K: tensor, V: tensor, Parts: tensor, PartLse: tensor,
    batches: tensor, heads: tensor, group: tensor, max_q: tensor, max_kv: tensor,
    left: tensor, right: tensor, bottom_right: tensor, cohort: tensor, scale: tensor,
    HEAD_DIM: constexpr, BLOCK_M: constexpr, BLOCK_N: constexpr, STAGES: constexpr,
) -> None:  # fmt: skip
    """Writes what `decode.attention_split` does."""
    BLOCK_D: constexpr = K.block_shape[3]
    SCORES: constexpr = hw.accumulator_layout(BLOCK_N)
    OUTPUT: constexpr = hw.accumulator_layout(BLOCK_D)
    LOADED: constexpr = gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0])
    owner, batch, kv_head, first = decode.locate_rows(heads, group, max_q, ROWS)
    low, high = band_edges(max_q, max_kv, left, right, bottom_right)
    begin, end = decode.share_of_keys(max_q, low, high, max_kv, BLOCK_N)
    keys, values = sync.new_ring(K, STAGES), sync.new_ring(V, STAGES)
    fence_async_shared()
    for item in gl.static_range(STAGES):
        if begin + item * BLOCK_N < end:
            sync.fill(keys, item, K, batch, kv_head, begin + item * BLOCK_N)
            sync.fill(values, item, V, batch, kv_head, begin + item * BLOCK_N)

    rows = first + gl.arange(0, ROWS, gl.SliceLayout(1, LOADED))
    dims = gl.arange(0, BLOCK_D, gl.SliceLayout(0, LOADED))[None, :]
    Q = seek(Q, batch, kv_head * group + rows // max_q, rows % max_q, q_b, q_h, q_s, False)
    q = gl.load(Q[:, None] + dims, mask=(rows < group * max_q)[:, None] & (dims < HEAD_DIM), other=0.0)
    q = gl.allocate_shared_memory(K.dtype, [ROWS, BLOCK_D], gl.NVMMASharedLayout(128, 16, rank=2), q)
    fence_async_shared()
    hw.sync_warpgroup()

    band = Band(low, high, max_q, max_kv)
    queries = (first + gl.arange(0, ROWS, gl.SliceLayout(1, SCORES))) % max_q
    acc = gl.zeros([ROWS, BLOCK_D], gl.float32, OUTPUT)
    peak = gl.full([ROWS], NO_PEAK, gl.float32, gl.SliceLayout(1, SCORES))
    totals = thread_sums(gl.zeros([ROWS, BLOCK_N], gl.float32, SCORES))
    for step in range((end - begin + BLOCK_N - 1) // BLOCK_N):
        start = begin + step * BLOCK_N
        ahead = start + STAGES * BLOCK_N
        scores = warpgroup_mma_wait(0, deps=[hw.start_product(q, sync.take(keys, step).permute([1, 0]))])
        scores = hide(scores, band, queries, start)
        weights, decay, peak, totals = absorb(scores, row_maxima(scores), peak, totals, scale)
        operand = hw.as_operand(hw.pack(weights, K.dtype), K.dtype, OUTPUT)
        acc = warpgroup_mma(operand, sync.take(values, step), acc * by_row(decay, acc), is_async=True)
        acc = warpgroup_mma_wait(0, deps=[acc])
        hw.sync_warpgroup()  # every warp has read both slots
        if ahead < end:
            sync.fill(keys, step, K, batch, kv_head, ahead)
            sync.fill(values, step, V, batch, kv_head, ahead)

    factor, lse = conclude(peak, totals)
    out, lse = acc * by_row(factor, acc), gl.convert_layout(lse, gl.SliceLayout(1, OUTPUT), assert_trivial=True)
    out_rows = first + gl.arange(0, ROWS, gl.SliceLayout(1, OUTPUT))
    out_dims = gl.arange(0, BLOCK_D, gl.SliceLayout(0, OUTPUT))
    decode.store_part(Parts, PartLse, out, lse, owner, out_rows, out_dims, group * max_q, HEAD_DIM)


def forward(problem: Problem, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    launch = HopperLaunch(hopper_split, "decode", problem)
    keys = launch.tiling.block_n
    tiles = decode.count_tiles(problem, ROWS.value)
    splits = decode.count_splits(problem, tiles, PROGRAMS_PER_PROCESSOR)
    parts = decode.new_parts(problem, q, splits)
    launch(
        lambda meta: (tiles, splits),
        q, *problem.strides(q), launch.describe(k, keys), launch.describe(v, keys), *parts,
        *problem.sizes(problem.heads), HEAD_DIM=problem.head_dim,
    )  # fmt: skip
    return decode.merge(problem, q, *parts)
