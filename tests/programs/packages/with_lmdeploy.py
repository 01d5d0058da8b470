import torch
from lmdeploy.pytorch.kernels.cuda.flashattention import flash_attn_varlen_func

q, k, v = torch.randn(3, 192, 2, 64, device="cuda", dtype=torch.float16)
starts = torch.tensor([0, 128, 192], device="cuda", dtype=torch.int32)
flash_attn_varlen_func(q, k, v, starts, starts, max_seqlen_q=128, causal=True, kv_layout="shd")
