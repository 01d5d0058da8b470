import torch
from conch.ops.attention.paged_attention import paged_attention

q = torch.randn(2, 4, 64, device="cuda", dtype=torch.float16)
k, v = torch.randn(2, 8, 16, 2, 64, device="cuda", dtype=torch.float16)
table = torch.arange(8, device="cuda", dtype=torch.int32).view(2, 4)
paged_attention(q, k, v, table, torch.tensor([64, 37], device="cuda", dtype=torch.int32))
