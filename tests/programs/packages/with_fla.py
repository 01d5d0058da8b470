import torch
from fla.ops.attn import parallel_attn

q, k, v = (torch.randn(1, 128, 2, 64, device="cuda", dtype=torch.bfloat16, requires_grad=True) for _ in "qkv")
parallel_attn(q, k, v).sum().backward()
