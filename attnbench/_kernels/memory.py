"""Tiles of (B, H, S, D) tensors, through pointers or, with TMA, through tensor descriptors.

This is all that sets `triton_tma` apart from `triton`. Either way, what lies past an edge reads as zero and is never
written, and so does the tail of a sequence's last page. All offsets are 64-bit.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor


@triton.jit
def sequence_extent(Offsets: tensor, batch: tensor, longest: tensor, Lengths: tensor) -> tuple[tensor, ...]:
    """The first row and the length of a sequence. Packed sequences have `Offsets`, and paged ones `Lengths`."""
    origin = batch * 0
    length = longest
    if Offsets is not None:
        origin = tl.load(Offsets + batch)
        length = tl.load(Offsets + batch + 1) - origin
    if Lengths is not None:
        length = tl.load(Lengths + batch)
    return origin, length


@triton.jit
def seek(
    X: tensor, batch: tensor, head: tensor, row: tensor, stride_b: tensor, stride_h: tensor, stride_s: tensor,
    TMA: constexpr,
) -> tensor:  # fmt: skip
    """Moves a pointer to the start of one sequence of one head. A descriptor takes coordinates later instead."""
    if not TMA:
        X += batch.to(tl.int64) * stride_b + head.to(tl.int64) * stride_h + row.to(tl.int64) * stride_s
    return X


@triton.jit
def _addresses(
    X: tensor, start: tensor, length: tensor, stride: tensor, ROWS: constexpr, HEAD_DIM: constexpr, BLOCK_D: constexpr,
    Table: tensor, stride_p: tensor, PAGE: constexpr,
) -> tuple[tensor, ...]:  # fmt: skip
    # Offsets within the tile, added to a moving corner, would hold two registers for each load throughout a loop.
    rows = start + tl.arange(0, ROWS)[:, None]
    dims = tl.arange(0, BLOCK_D)[None, :]
    inside = rows < length
    if Table is not None:
        if PAGE % ROWS == 0:  # tiles start on multiples of their size, so this one lies in one page
            X += tl.load(Table + start // PAGE).to(tl.int64) * stride_p
            rows = start % PAGE + tl.arange(0, ROWS)[:, None]
        else:
            X += tl.load(Table + rows // PAGE, mask=inside, other=0).to(tl.int64) * stride_p
            rows %= PAGE
    if HEAD_DIM < BLOCK_D:
        inside = inside & (dims < HEAD_DIM)
    return X + dims + rows.to(tl.int64) * stride, inside


@triton.jit
def load_paged_tile(
    X: tensor, batch: tensor, head: tensor, start: tensor, length: tensor, stride: tensor,
    ROWS: constexpr, HEAD_DIM: constexpr, BLOCK_D: constexpr, TMA: constexpr,
    Table: tensor, stride_p: tensor, PAGE: constexpr,
) -> tensor:  # fmt: skip
    """With a `Table`, which lists this sequence's pages, X points into page 0."""
    if TMA:
        tile = X.load([batch, head, start, 0]).reshape(ROWS, BLOCK_D)
    else:
        addresses, inside = _addresses(X, start, length, stride, ROWS, HEAD_DIM, BLOCK_D, Table, stride_p, PAGE)
        tile = tl.load(addresses, mask=inside, other=0.0)
    return tile


@triton.jit
def load_tile(
    X: tensor, batch: tensor, head: tensor, start: tensor, length: tensor, stride: tensor,
    ROWS: constexpr, HEAD_DIM: constexpr, BLOCK_D: constexpr, TMA: constexpr,
) -> tensor:  # fmt: skip
    return load_paged_tile(X, batch, head, start, length, stride, ROWS, HEAD_DIM, BLOCK_D, TMA, None, None, 0)


@triton.jit
def store_tile(
    X: tensor, tile: tensor, batch: tensor, head: tensor, start: tensor, length: tensor, stride: tensor,
    ROWS: constexpr, HEAD_DIM: constexpr, BLOCK_D: constexpr, TMA: constexpr,
) -> None:  # fmt: skip
    if TMA:
        X.store([batch, head, start, 0], tile.to(X.dtype).reshape(1, 1, ROWS, BLOCK_D))
    else:
        addresses, inside = _addresses(X, start, length, stride, ROWS, HEAD_DIM, BLOCK_D, None, None, 0)
        tl.store(addresses, tile.to(X.dtype.element_ty), mask=inside)
