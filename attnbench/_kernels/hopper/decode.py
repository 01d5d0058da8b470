"""The forward pass for a few queries: the keys split among programs, and a group's heads as the rows of one tile.

Memory sets the pace, so one warpgroup does everything, and keeps as many TMA loads under way as it has stages.
A block of a paged cache lies within one page.
"""

from typing import Any, NamedTuple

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
from attnbench._kernels.hopper.scores import Band, absorb, by_row, conclude, hide, on_edge, row_maxima, thread_sums
from attnbench._kernels.memory import seek, sequence_extent
from attnbench._kernels.problem import SIZES, Problem, Results
from attnbench._kernels.softmax import NO_PEAK

# One keeps enough loads in flight, and more would only add to the merge.
PROGRAMS_PER_PROCESSOR = 1
UNSPECIALISED = [*SIZES, "least_share", "table_b"]
_LOADED = gl.constexpr(gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0]))


class Share(NamedTuple):
    """The rows and the keys of one program."""

    owner: Any  # its group, counted over all batches
    batch: Any
    kv_head: Any
    group: Any
    first: Any  # row, within the group
    begin: Any  # key
    steps: Any


@gluon.jit
def locate(
    KLens: tensor, least_share: tensor, heads: tensor, group: tensor, max_q: tensor, max_kv: tensor,
    left: tensor, right: tensor, bottom_right: tensor, BLOCK_N: constexpr,
) -> tuple[Share, Band]:  # fmt: skip
    owner, batch, kv_head, first = decode.locate_rows(heads, group, max_q, ROWS)
    _, kv_len = sequence_extent(None, batch, max_kv, KLens)
    low, high, _ = band_edges(max_q, kv_len, left, right, bottom_right)
    begin, end = decode.share_of_keys(max_q, low, high, kv_len, least_share, BLOCK_N)
    steps = (end - begin + BLOCK_N - 1) // BLOCK_N
    return Share(owner, batch, kv_head, group, first, begin, steps), Band(low, high, max_q, kv_len)


@gluon.jit
def locate_block(
    share: Share, step: tensor, Table: tensor, table_b: tensor, PAGE: constexpr, BLOCK_N: constexpr
) -> tuple[tensor, ...]:
    """The batch or page of a step's keys, and their first row in it."""
    outer, row = share.batch, share.begin + step * BLOCK_N
    if PAGE:
        outer = gl.load(Table + outer.to(gl.int64) * table_b + row // PAGE, mask=step < share.steps, other=0)
        row %= PAGE
    return outer, row


@gluon.jit
def stage_queries(
    Q: tensor, q_b: tensor, q_h: tensor, q_s: tensor, share: Share, band: Band, WIDTH: constexpr, BLOCK_D: constexpr
) -> tensor:
    """In shared memory, still to be fenced."""
    rows = share.first + gl.arange(0, ROWS, gl.SliceLayout(1, _LOADED))
    dims = gl.arange(0, BLOCK_D, gl.SliceLayout(0, _LOADED))[None, :]
    Q = seek(Q, share.batch, share.kv_head * share.group + rows // band.rows, rows % band.rows, q_b, q_h, q_s, False)
    q = gl.load(Q[:, None] + dims, mask=(rows < share.group * band.rows)[:, None] & (dims < WIDTH), other=0.0)
    return gl.allocate_shared_memory(q.dtype, [ROWS, BLOCK_D], gl.NVMMASharedLayout(128, 16, rank=2), q)


@gluon.jit
def hide_in_step(scores: tensor, share: Share, band: Band, step: tensor) -> tensor:
    start = share.begin + step * scores.shape[1]
    if on_edge(band, 0, band.rows - 1, start, start + scores.shape[1]):
        queries = (share.first + gl.arange(0, ROWS, gl.SliceLayout(1, scores.type.layout))) % band.rows
        scores = hide(scores, band, queries, start)
    return scores


@gluon.jit
def take_values(values: sync.Ring, share: Share, band: Band, step: tensor, PAGE: constexpr) -> tensor:
    """TMA brings the tail of the last page too. It may hold NaN, which a weight of 0 would not hide."""
    v = sync.take(values, step)
    if PAGE:
        keys = band.columns - share.begin - step * v.shape[0]
        if keys < v.shape[0]:
            hw.sync_warpgroup()
            present = gl.arange(0, v.shape[0], gl.SliceLayout(1, _LOADED))[:, None] < keys
            v.store(gl.where(present, v.load(_LOADED), 0.0).to(v.dtype))
            fence_async_shared()
            hw.sync_warpgroup()
    return v


@gluon.jit
def store_columns(
    Parts: tensor, PartLse: tensor, out: tensor, lse: tensor, share: Share, band: Band,
    COLUMN: constexpr, HEAD_DIM: constexpr,
) -> None:  # fmt: skip
    BY_ROW: constexpr = gl.SliceLayout(1, out.type.layout)
    rows = share.first + gl.arange(0, ROWS, BY_ROW)
    dims = COLUMN + gl.arange(0, out.shape[1], gl.SliceLayout(0, out.type.layout))
    if lse is not None:
        lse = gl.convert_layout(lse, BY_ROW, assert_trivial=True)
    decode.store_part(Parts, PartLse, out, lse, share.owner, rows, dims, share.group * band.rows, HEAD_DIM)


@gluon.jit(do_not_specialize=UNSPECIALISED)
def hopper_split(
    Q: tensor, q_b: tensor, q_h: tensor, q_s: tensor, K: tensor, V: tensor, Parts: tensor, PartLse: tensor,
    least_share: tensor, KLens: tensor, Table: tensor, table_b: tensor,
    batches: tensor, heads: tensor, group: tensor, max_q: tensor, max_kv: tensor,
    left: tensor, right: tensor, bottom_right: tensor, cohort: tensor, scale: tensor,
    HEAD_DIM: constexpr, PAGE: constexpr, BLOCK_M: constexpr, BLOCK_N: constexpr, STAGES: constexpr,
) -> None:  # fmt: skip
    """Writes what `decode.attention_split` does."""
    BLOCK_D: constexpr = K.block_shape[3]
    SCORES: constexpr = hw.accumulator_layout(BLOCK_N)
    OUTPUT: constexpr = hw.accumulator_layout(BLOCK_D)
    share, band = locate(KLens, least_share, heads, group, max_q, max_kv, left, right, bottom_right, BLOCK_N)
    keys, values = sync.new_ring(K, STAGES), sync.new_ring(V, STAGES)
    fence_async_shared()
    for item in gl.static_range(STAGES):
        outer, row = locate_block(share, item, Table, table_b, PAGE, BLOCK_N)
        if item < share.steps:
            sync.fill(keys, item, K, outer, share.kv_head, row)
            sync.fill(values, item, V, outer, share.kv_head, row)
    q = stage_queries(Q, q_b, q_h, q_s, share, band, HEAD_DIM, BLOCK_D)
    fence_async_shared()
    hw.sync_warpgroup()

    acc = gl.zeros([ROWS, BLOCK_D], gl.float32, OUTPUT)
    peak = gl.full([ROWS], NO_PEAK, gl.float32, gl.SliceLayout(1, SCORES))
    totals = thread_sums(gl.zeros([ROWS, BLOCK_N], gl.float32, SCORES))
    for step in range(share.steps):
        outer, row = locate_block(share, step + STAGES, Table, table_b, PAGE, BLOCK_N)
        scores = warpgroup_mma_wait(0, deps=[hw.start_product(q, sync.take(keys, step).permute([1, 0]))])
        scores = hide_in_step(scores, share, band, step)
        weights, decay, peak, totals = absorb(scores, row_maxima(scores), peak, totals, scale)
        operand = hw.as_operand(hw.pack(weights, K.dtype), K.dtype, OUTPUT)
        v = take_values(values, share, band, step, PAGE)
        acc = warpgroup_mma_wait(0, deps=[warpgroup_mma(operand, v, acc * by_row(decay, acc), is_async=True)])
        hw.sync_warpgroup()  # every warp has read both slots
        if step + STAGES < share.steps:
            sync.fill(keys, step, K, outer, share.kv_head, row)
            sync.fill(values, step, V, outer, share.kv_head, row)

    factor, lse = conclude(peak, totals)
    store_columns(Parts, PartLse, acc * by_row(factor, acc), lse, share, band, 0, HEAD_DIM)


def split(launch: HopperLaunch, q: torch.Tensor, cache: list[Any], results: Results) -> None:
    problem = launch.problem
    splits, least_share = decode.split_keys(problem, launch.tiling, PROGRAMS_PER_PROCESSOR)
    parts = decode.new_parts(problem, results, splits)
    launch(
        lambda meta: (decode.count_tiles(problem, ROWS.value), splits),
        q, *problem.strides(q), *cache, *parts, least_share, *problem.pages, *problem.sizes(problem.heads),
        HEAD_DIM=problem.head_dim, PAGE=problem.case.page,
    )  # fmt: skip
    decode.merge(problem, parts, results)


def forward(problem: Problem, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, results: Results) -> None:
    launch = HopperLaunch(hopper_split, "decode", problem)
    split(launch, q, [launch.describe(x, launch.tiling.block_n) for x in (k, v)], results)
