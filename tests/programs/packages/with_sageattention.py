import torch
from sageattention import sageattn

q, k, v = torch.randn(3, 1, 2, 256, 64, device="cuda", dtype=torch.float16)
sageattn(q, k, v, is_causal=True)
