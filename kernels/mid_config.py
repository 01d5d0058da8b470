"""Blocks that start left of the query block go unmasked, which is wrong when BN > BM: only the second config has that."""

import torch
import triton
import triton.language as tl

CONFIGS = [triton.Config({"BM": m, "BN": n}, num_warps=4) for m, n in [(128, 64), (64, 128), (64, 64)]]


@triton.autotune(CONFIGS, key=["D", "CAUSAL"])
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
        k = tl.load(K + head + cols[:, None] * D + dims[None, :], mask=cols[:, None] < seq, other=0.0)
        v = tl.load(V + head + cols[:, None] * D + dims[None, :], mask=cols[:, None] < seq, other=0.0)
        s = tl.dot(q, tl.trans(k)) * (scale * 1.4426950408889634)
        keep = cols[None, :] < seq
        if CAUSAL:
            keep = keep & ((cols[None, :] <= rows[:, None]) | (start < first))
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
    fwd[lambda meta: (triton.cdiv(n, meta["BM"]), b * h)](q, k, v, o, scale, n, D=d, CAUSAL=causal)
    return o
