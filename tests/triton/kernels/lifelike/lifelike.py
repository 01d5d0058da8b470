"""Attention as people write it, for a GPU and nothing else. Needs Triton 3.4, and a length that 64 divides."""

import torch
import triton
from passes import backward, forward
from triton.tools.tensor_descriptor import TensorDescriptor

DEVICE = triton.runtime.driver.active.get_active_torch_device()


def allocate(size, alignment, stream):
    return torch.empty(size, dtype=torch.int8, device="cuda")


class Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v, causal, scale):
        assert q.is_cuda
        assert q.device == DEVICE
        assert torch.cuda.get_device_capability(q.device) >= (8, 0)
        batch, heads, seq, dim = q.shape
        out = torch.empty_like(q)
        lse = torch.empty(batch, heads, seq, device="cuda")
        k_desc, v_desc = (TensorDescriptor(x, [batch * heads * seq, dim], [dim, 1], [1, 1]) for x in (k, v))
        triton.set_allocator(allocate)
        with torch.cuda.device(q.device):
            forward[lambda meta: (seq // meta["BM"], batch * heads)](
                q, k_desc, v_desc, out, lse, scale, seq, CAUSAL=causal, D=dim
            )
        ctx.save_for_backward(q, k, v, out, lse)
        ctx.causal, ctx.scale = causal, scale
        return out

    @staticmethod
    def backward(ctx, dout):
        q, k, v, out, lse = ctx.saved_tensors
        assert dout.device.type == "cuda"
        batch, heads, seq, dim = q.shape
        delta = (out.float() * dout.float()).sum(-1)
        dq = torch.zeros(q.shape, device=q.device)
        dk, dv = torch.empty_like(k), torch.empty_like(v)
        backward[(seq // 64, batch * heads)](
            q, k, v, dout.contiguous(), lse, delta, dq, dk, dv, ctx.scale, seq, ctx.causal, dim, 64, num_stages=2
        )
        torch.cuda.synchronize()
        return dq.to(q.dtype), dk, dv, None, None


def attention(q, k, v, *, causal, scale):
    return Attention.apply(q.contiguous(), k.contiguous(), v.contiguous(), causal, scale)
