import triton
import triton.language as tl


@triton.jit
def masked_scores(q, k, rows, cols, scale, CAUSAL: tl.constexpr):
    scores = tl.dot(q, tl.trans(k)) * scale.to(tl.float32)
    if CAUSAL:
        scores = tl.where(cols[None, :] <= rows[:, None], scores, float("-inf"))
    return scores
