"""The online softmax. Inside the kernels, logits and their log-sum-exp are in base 2."""

import triton
import triton.language as tl
from triton.language import tensor

LOG2_E = tl.constexpr(1.4426950408889634)
# Where a running maximum starts. It is finite, so that a row with no keys so far never computes inf - inf.
NO_PEAK = tl.constexpr(-1e30)


@triton.jit
def absorb(scores: tensor, v: tensor, acc: tensor, peak: tensor, total: tensor, scale: tensor) -> tuple[tensor, ...]:
    """Takes in one block of keys. The scores are not yet scaled, so that scaling and shifting is one instruction."""
    scale_2 = scale * LOG2_E
    new_peak = tl.maximum(peak, tl.max(scores, 1) * scale_2)
    weights = tl.exp2(scores * scale_2 - new_peak[:, None])
    decay = tl.exp2(peak - new_peak)
    total = total * decay + tl.sum(weights, 1)
    acc = tl.dot(weights.to(v.dtype), v, acc * decay[:, None], input_precision="ieee")
    return acc, new_peak, total


@triton.jit
def normalise(acc: tensor, peak: tensor, total: tensor, sink: tensor, v_scale: tensor) -> tuple[tensor, ...]:
    """The output and the natural log-sum-exp: 0 and -inf for a row that saw no key. A sink is a key with no value."""
    if sink is not None:
        new_peak = tl.maximum(peak, sink * LOG2_E)
        decay = tl.exp2(peak - new_peak)
        acc, peak, total = acc * decay[:, None], new_peak, total * decay + tl.exp2(sink * LOG2_E - new_peak)
    if v_scale is not None:
        acc *= v_scale
    empty = total == 0.0
    total = tl.where(empty, 1.0, total)
    lse = tl.where(empty, float("-inf"), (peak + tl.log2(total)) * (1.0 / LOG2_E))
    return acc * (1.0 / total)[:, None], lse


@triton.jit
def load_shift(Lse: tensor, rows: tensor, length: tensor) -> tensor:
    """What the backward pass subtracts from logits: +inf for empty and absent rows, whose weights then vanish."""
    lse = tl.load(Lse + rows, mask=rows < length, other=float("-inf"))
    return tl.where(lse == float("-inf"), float("inf"), lse * LOG2_E)
