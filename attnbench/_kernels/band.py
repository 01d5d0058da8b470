"""The mask, and the order of the tiles.

Every mask is a band: row r sees the columns from r + low to r + high that exist. The two numbers arrive at run time,
so dense, causal and windowed attention share one compiled kernel. Chunks narrow the band, row by row.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor


@triton.jit
def band_edges(q_len: tensor, kv_len: tensor, left: tensor, right: tensor, bottom_right: tensor) -> tuple[tensor, ...]:
    """`low`, `high` and the first query's position among the keys. With keys as rows the edges are `-high`, `-low`."""
    diagonal = (kv_len - q_len) * bottom_right
    return diagonal - left, diagonal + right, diagonal


@triton.jit
def within_chunk(
    rows: tensor, low: tensor, high: tensor, chunk: tensor, row_shift: tensor, column_shift: tensor
) -> tuple[tensor, ...]:
    """`low` and `high` for each of the rows, or for one. The shifts make positions of rows and of columns."""
    if chunk is not None:
        positions = rows + row_shift
        opening = tl.where(positions < 0, -chunk, positions // chunk * chunk) - column_shift - rows
        low = tl.maximum(low, opening)
        high = tl.minimum(high, opening + chunk - 1)
    return low, high


@triton.jit
def band_span(
    first: tensor, rows: tensor, low: tensor, high: tensor, length: tensor, BLOCK: constexpr
) -> tuple[tensor, ...]:
    """The columns that any of `rows` rows from `first` sees: where their first block begins, and where they end."""
    return tl.maximum(first + low, 0) // BLOCK * BLOCK, tl.minimum(first + rows + high, length)


@triton.jit
def inner_span(
    first: tensor, rows: tensor, low: tensor, high: tensor, length: tensor, BLOCK: constexpr
) -> tuple[tensor, ...]:
    """The least and the greatest start of a block of columns that needs no mask."""
    return first + rows - 1 + low, tl.minimum(first + high + 1, length) - BLOCK


@triton.jit
def sweep(
    first: tensor, rows: tensor, low: tensor, high: tensor, chunk: tensor, row_shift: tensor, column_shift: tensor,
    length: tensor, BLOCK: constexpr, EDGES: constexpr,
) -> tuple[tensor, ...]:  # fmt: skip
    """A loop over the blocks on the band's edges, or over those inside it, which need no mask.

    Returns the loop's bounds, then the start and size of the gap that the inner blocks leave between the edges.
    One loop with a branch would be simpler, but Triton 3.1 and 3.2 cannot pipeline that.
    """
    first_low, first_high = within_chunk(first, low, high, chunk, row_shift, column_shift)
    last_low, last_high = within_chunk(first + rows - 1, low, high, chunk, row_shift, column_shift)
    begin, end = band_span(first, rows, first_low, last_high, length, BLOCK)
    inner_first, inner_last = inner_span(first, rows, last_low, first_high, length, BLOCK)
    inner_begin = (tl.maximum(inner_first, 0) + BLOCK - 1) // BLOCK * BLOCK
    inner_size = tl.maximum((inner_last + BLOCK) // BLOCK * BLOCK - inner_begin, 0)
    if EDGES:
        end -= inner_size
    else:
        begin = inner_begin
        end = inner_begin + inner_size
    return begin, end, inner_begin, inner_size


@triton.jit
def block_start(step: tensor, gap: tensor, gap_size: tensor, EDGES: constexpr) -> tensor:
    """Where a step of a `sweep` lies."""
    if EDGES:
        step = tl.where(gap > step, step, gap_size + step)
    return step


@triton.jit
def hide_outside(
    scores: tensor, rows: tensor, columns: tensor, start: tensor, low: tensor, high: tensor, length: tensor
) -> tensor:
    """`columns` count from `start`, so that all that changes from block to block is two bounds for each row."""
    least = rows + (low - start)
    greatest = tl.minimum(rows + high, length - 1) - start
    # In NVIDIA's accumulators, bits 1 and 2 of a column are the thread's and the others are constants. Keeping them
    # apart spares a register for each column, throughout the loop.
    lane = (columns & 6)[None, :]
    rest = (columns & -7)[None, :]
    seen = (rest >= least[:, None] - lane) & (rest <= greatest[:, None] - lane)
    return tl.where(seen, scores, float("-inf"))


@triton.jit
def locate_tile(tile: tensor, blocks: tensor, batches: tensor, heads: tensor, cohort: tensor) -> tuple[tensor, ...]:
    """The batch, head and block of a tile.

    A cohort is as many heads as fit the L2 cache. Its heads go through their blocks together, so that under a causal
    mask the launch ends on many short tiles, and not on the last head's longest.
    """
    leader = tile // (cohort * blocks) * cohort
    members = tl.minimum(cohort, batches * heads - leader)
    place = tile - leader * blocks
    member = leader + place % members
    return member // heads, member % heads, place // members
