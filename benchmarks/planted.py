"""One Triton kernel, with and without extra work: it goes over some of its key blocks a second time, masked out."""

import torch
import triton
import triton.language as tl

ROWS, KEYS = 128, 64


# Not specialised on `visited`, so that both sides run the same machine code.
@triton.jit(do_not_specialize=["visited"])
def forward(q_ptr, k_ptr, v_ptr, out_ptr, scale, length, visited, D: tl.constexpr, M: tl.constexpr, N: tl.constexpr):
    head = tl.program_id(1).to(tl.int64) * length * D
    own = head + (tl.program_id(0) * M + tl.arange(0, M))[:, None] * D + tl.arange(0, D)[None, :]
    block = head + tl.arange(0, N)[:, None] * D + tl.arange(0, D)[None, :]
    q = tl.load(q_ptr + own)
    top = tl.full([M], float("-inf"), tl.float32)
    total = tl.zeros([M], tl.float32)
    sums = tl.zeros([M, D], tl.float32)
    for step in range(visited):
        at = block + (step * N % length) * D
        hidden = tl.where(step * N < length, 0.0, float("-inf"))
        scores = tl.dot(q, tl.trans(tl.load(k_ptr + at))) * (scale * 1.4426950408889634) + hidden
        raised = tl.maximum(top, tl.max(scores, 1))
        weights = tl.exp2(scores - raised[:, None])
        fade = tl.exp2(top - raised)
        total = total * fade + tl.sum(weights, 1)
        sums = tl.dot(weights.to(q.dtype), tl.load(v_ptr + at), sums * fade[:, None])
        top = raised
    tl.store(out_ptr + own, (sums / total[:, None]).to(q.dtype))


def _launch(q, k, v, causal, scale, extra_share):
    batch, heads, length, size = q.shape
    if causal or length % (32 * KEYS):
        raise NotImplementedError(f"it takes no mask, and lengths that are multiples of {32 * KEYS}")
    out = torch.empty_like(q)
    visited = round(length // KEYS * (1 + extra_share))
    forward[length // ROWS, batch * heads](q, k, v, out, scale, length, visited, size, ROWS, KEYS, num_warps=8)
    return out


def lean(q, k, v, *, causal, scale):
    return _launch(q, k, v, causal, scale, 0)


def padded(q, k, v, *, causal, scale):
    return _launch(q, k, v, causal, scale, 1 / 32)


def plus_1_percent(q, k, v, *, causal, scale):
    return _launch(q, k, v, causal, scale, 0.01)


def plus_5_percent(q, k, v, *, causal, scale):
    return _launch(q, k, v, causal, scale, 0.05)
