"""Tiles of (B, H, S, D) tensors, through pointers or, with TMA, through tensor descriptors.

This is all that sets `triton_tma` apart from `triton`. Either way, what lies past an edge reads as zero and is never
written. All offsets are 64-bit.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor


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
    X: tensor, start: tensor, length: tensor, stride: tensor, ROWS: constexpr, HEAD_DIM: constexpr, BLOCK_D: constexpr
) -> tuple[tensor, ...]:
    # Offsets within the tile, added to a moving corner, would hold two registers for each load throughout a loop.
    rows = start + tl.arange(0, ROWS)[:, None]
    dims = tl.arange(0, BLOCK_D)[None, :]
    inside = rows < length
    if HEAD_DIM != BLOCK_D:
        inside = inside & (dims < HEAD_DIM)
    return X + dims + rows.to(tl.int64) * stride, inside


@triton.jit
def load_tile(
    X: tensor, batch: tensor, head: tensor, start: tensor, length: tensor, stride: tensor,
    ROWS: constexpr, HEAD_DIM: constexpr, BLOCK_D: constexpr, TMA: constexpr,
) -> tensor:  # fmt: skip
    if TMA:
        tile = X.load([batch, head, start, 0]).reshape(ROWS, BLOCK_D)
    else:
        addresses, inside = _addresses(X, start, length, stride, ROWS, HEAD_DIM, BLOCK_D)
        tile = tl.load(addresses, mask=inside, other=0.0)
    return tile


@triton.jit
def store_tile(
    X: tensor, tile: tensor, batch: tensor, head: tensor, start: tensor, length: tensor, stride: tensor,
    ROWS: constexpr, HEAD_DIM: constexpr, BLOCK_D: constexpr, TMA: constexpr,
) -> None:  # fmt: skip
    if TMA:
        X.store([batch, head, start, 0], tile.to(X.dtype).reshape(1, 1, ROWS, BLOCK_D))
    else:
        addresses, inside = _addresses(X, start, length, stride, ROWS, HEAD_DIM, BLOCK_D)
        tl.store(addresses, tile.to(X.dtype.element_ty), mask=inside)


@triton.jit
def load_bias(
    Bias: tensor, head: tensor, queries: tensor, keys: tensor, q_len: tensor, kv_len: tensor,
    stride_h: tensor, stride_s: tensor,
) -> tensor:  # fmt: skip
    """`queries` and `keys` broadcast against each other, in either orientation."""
    addresses = Bias + head.to(tl.int64) * stride_h + queries.to(tl.int64) * stride_s + keys
    return tl.load(addresses, mask=(queries < q_len) & (keys < kv_len), other=0.0).to(tl.float32)
