"""A block of K and of V in the forward kernels, however the cache is stored: in pages, in fp8, or with V inside K.

With a V width of its own, a head of Q and K is two tiles, so that 192 or 576 is not padded to a power of two: BLOCK_D
columns, and BLOCK_R for the rest.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from attnbench._kernels.memory import load_paged_tile


@triton.jit
def score_keys(
    q: tensor, q_rest: tensor, K: tensor, batch: tensor, head: tensor, start: tensor, length: tensor, stride: tensor,
    Table: tensor, stride_p: tensor, PAGE: constexpr,
    BLOCK_N: constexpr, HEAD_DIM: constexpr, BLOCK_D: constexpr, BLOCK_R: constexpr, TMA: constexpr,
) -> tuple[tensor, ...]:  # fmt: skip
    """The unscaled scores, and the first tile of the keys."""
    k = load_paged_tile(K, batch, head, start, length, stride, BLOCK_N, HEAD_DIM, BLOCK_D, TMA, Table, stride_p, PAGE)
    k = k.to(q.dtype)
    scores = tl.dot(q, tl.trans(k), input_precision="ieee")
    if BLOCK_R:
        REST: constexpr = HEAD_DIM - BLOCK_D
        rest = load_paged_tile(
            K + BLOCK_D, batch, head, start, length, stride, BLOCK_N, REST, BLOCK_R, TMA, Table, stride_p, PAGE
        )
        scores = tl.dot(q_rest, tl.trans(rest.to(q.dtype)), scores, input_precision="ieee")
    return scores, k


@triton.jit
def load_values(
    k: tensor, V: tensor, batch: tensor, head: tensor, start: tensor, length: tensor, stride: tensor,
    Table: tensor, stride_p: tensor, PAGE: constexpr,
    BLOCK_N: constexpr, HEAD_DIM_V: constexpr, BLOCK_V: constexpr, TMA: constexpr,
) -> tensor:  # fmt: skip
    """In the dtype that the weights are to have. V is None if the values are `k`, the first tile of the keys."""
    v = k
    if V is not None:
        v = load_paged_tile(
            V, batch, head, start, length, stride, BLOCK_N, HEAD_DIM_V, BLOCK_V, TMA, Table, stride_p, PAGE
        )
    if v.dtype.is_fp8():
        # Weights in 8 bits would lose far more than the inputs did. To fp16 is one instruction, and to bf16 three.
        v = v.to(tl.float32 if k.dtype.is_fp32() else tl.float16)
    return v
