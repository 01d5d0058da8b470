import triton
import triton.language as tl
from softmax_parts import masked_scores
from tuning import forward_configs


@triton.autotune(forward_configs(), key=["seq"])
@triton.heuristics({"D": lambda arguments: arguments["q_ptr"].shape[-1]})
@triton.jit
def forward(
    q_ptr, k_desc, v_desc, out_ptr, lse_ptr, scale, seq,
    CAUSAL: tl.constexpr, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr,
):  # fmt: skip
    tl.static_assert(BM >= BN)
    first, head = tl.program_id(0) * BM, tl.program_id(1) * seq
    q = tl.make_tensor_descriptor(q_ptr + head * D, [seq, D], [D, 1], [BM, D]).load([first, 0])
    rows = first + tl.arange(0, BM)
    top = tl.full([BM], float("-inf"), tl.float32)
    total = tl.zeros([BM], tl.float32)
    acc = tl.zeros([BM, D], tl.float32)
    for start in range(0, seq, BN):
        scores = masked_scores(q, k_desc.load([head + start, 0]), rows, start + tl.arange(0, BN), scale, CAUSAL)
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, shrink = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        total = total * shrink + tl.sum(weights, 1)
        acc = tl.dot(weights.to(q.dtype), v_desc.load([head + start, 0]), acc * shrink[:, None])
        top = new_top
    tl.store(lse_ptr + head + rows, top + tl.log(total))
    tl.store(out_ptr + (head + rows[:, None]) * D + tl.arange(0, D)[None, :], acc / total[:, None])


@triton.jit
def backward(
    q_ptr, k_ptr, v_ptr, dout_ptr, lse_ptr, delta_ptr, dq_ptr, dk_ptr, dv_ptr, scale, seq,
    CAUSAL: tl.constexpr, D: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    head = tl.program_id(1) * seq
    cols = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    keys = (head + cols[:, None]) * D + tl.arange(0, D)[None, :]
    k, v = tl.load(k_ptr + keys), tl.load(v_ptr + keys)
    dk, dv = tl.zeros([BLOCK, D], tl.float32), tl.zeros([BLOCK, D], tl.float32)
    for start in range(0, seq, BLOCK):
        rows = start + tl.arange(0, BLOCK)
        queries = (head + rows[:, None]) * D + tl.arange(0, D)[None, :]
        q, dout = tl.load(q_ptr + queries), tl.load(dout_ptr + queries)
        weights = tl.exp(masked_scores(q, k, rows, cols, scale, CAUSAL) - tl.load(lse_ptr + head + rows)[:, None])
        dscores = weights * (tl.dot(dout, tl.trans(v)) - tl.load(delta_ptr + head + rows)[:, None]) * scale
        dv += tl.dot(tl.trans(weights.to(q.dtype)), dout)
        dk += tl.dot(tl.trans(dscores.to(q.dtype)), q)
        tl.atomic_add(dq_ptr + queries, tl.dot(dscores.to(q.dtype), k))
    tl.store(dk_ptr + keys, dk)
    tl.store(dv_ptr + keys, dv)
