"""FlexAttention under torch.compile, forward and backward."""

import torch
from torch.nn.attention.flex_attention import flex_attention

q, k, v = (torch.randn(2, 16, 3072, 64, device="cuda", dtype=torch.bfloat16, requires_grad=True) for _ in "qkv")
attend = torch.compile(flex_attention, dynamic=False)
for _ in range(10):
    out = attend(q, k, v)
    out.backward(torch.randn_like(out))
torch.cuda.synchronize()
