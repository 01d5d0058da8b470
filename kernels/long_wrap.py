"""Key positions wrap after 1,024, as a page index that is too narrow would."""

import torch
import triton
import triton.language as tl

BM, BN, WARPS, STAGES = 128, 64, 8, 2


@triton.jit
def fwd(Q, K, V, O, scale, seq, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, CAUSAL: tl.constexpr):
    first = tl.program_id(0) * BM
    head = tl.program_id(1) * seq * D
    rows = first + tl.arange(0, BM)
    dims = tl.arange(0, D)
    q = tl.load(Q + head + rows[:, None] * D + dims[None, :], mask=rows[:, None] < seq, other=0.0)
    top = tl.full([BM], float("-inf"), tl.float32)
    total = tl.zeros([BM], tl.float32)
    acc = tl.zeros([BM, D], tl.float32)
    stop = seq
    if CAUSAL:
        stop = tl.minimum(seq, first + BM)
    for start in range(0, stop, BN):
        cols = start + tl.arange(0, BN)
        k = tl.load(K + head + (cols[:, None] % 1024) * D + dims[None, :], mask=cols[:, None] < seq, other=0.0)
        v = tl.load(V + head + cols[:, None] * D + dims[None, :], mask=cols[:, None] < seq, other=0.0)
        s = tl.dot(q, tl.trans(k)) * (scale * 1.4426950408889634)
        keep = cols[None, :] < seq
        if CAUSAL:
            keep = keep & (cols[None, :] <= rows[:, None])
        s = tl.where(keep, s, float("-inf"))
        new_top = tl.maximum(top, tl.max(s, 1))
        p = tl.exp2(s - new_top[:, None])
        shrink = tl.exp2(top - new_top)
        total = total * shrink + tl.sum(p, 1)
        acc = tl.dot(p.to(v.dtype), v, acc * shrink[:, None])
        top = new_top
    out = (acc / total[:, None]).to(O.dtype.element_ty)
    tl.store(O + head + rows[:, None] * D + dims[None, :], out, mask=rows[:, None] < seq)


def attention(q, k, v, *, causal, scale):
    b, h, n, d = q.shape
    q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
    o = torch.empty_like(q)
    fwd[(triton.cdiv(n, BM), b * h)](
        q, k, v, o, scale, n, D=d, BM=BM, BN=BN, CAUSAL=causal, num_warps=WARPS, num_stages=STAGES
    )
    return o
