"""What the variants do to a block of scores before the softmax. An argument that is None turns its variant off.

The scores stay unscaled, as `softmax.absorb` wants them, so what is added to them is divided by the scale.
"""

import triton
import triton.language as tl
from triton.language import tensor

from attnbench._kernels.softmax import LOG2_E

# Below this, five terms of the series for tanh are right to the last bit of fp32.
_SERIES_RANGE = tl.constexpr(0.25)


@triton.jit
def soft_cap(scores: tensor, cap: tensor, q: tensor) -> tensor:
    """`cap` is divided by the scale already. Triton has no tanh that every target and its interpreter know."""
    if cap is not None:
        capped = cap - 2 * cap / (tl.exp2(scores * (2 * LOG2_E / cap)) + 1)
        if q.dtype.is_fp32():  # which would show how that difference cancels near 0
            x = scores / cap
            xx = x * x
            series = 1 + xx * (-1 / 3 + xx * (2 / 15 + xx * (-17 / 315 + xx * (62 / 2835))))
            capped = tl.where(tl.abs(x) < _SERIES_RANGE, scores * series, capped)
        scores = capped
    return scores


@triton.jit
def through_cap(dscores: tensor, capped: tensor, cap: tensor) -> tensor:
    """The chain rule through `soft_cap`."""
    if cap is not None:
        tanh = capped * (1 / cap)
        dscores *= 1 - tanh * tanh
    return dscores


@triton.jit
def add_alibi(scores: tensor, slope: tensor, positions: tensor, keys: tensor, scale: tensor) -> tensor:
    """The slope, the queries' positions and the keys broadcast against each other, in either orientation."""
    if slope is not None:
        scores -= slope / scale * tl.abs(positions.to(tl.float32) - keys.to(tl.float32))
    return scores


@triton.jit
def add_bias(
    scores: tensor, Bias: tensor, head: tensor, queries: tensor, keys: tensor, q_len: tensor, kv_len: tensor,
    stride_h: tensor, stride_s: tensor, scale: tensor,
) -> tensor:  # fmt: skip
    """`queries` and `keys` broadcast against each other, in either orientation."""
    if Bias is not None:
        addresses = Bias + head.to(tl.int64) * stride_h + queries.to(tl.int64) * stride_s + keys
        bias = tl.load(addresses, mask=(queries < q_len) & (keys < kv_len), other=0.0)
        scores += bias.to(tl.float32) * (1 / scale)
    return scores
