import torch
from vllm.v1.attention.ops.triton_unified_attention import unified_attention

SUPPORTS = {"paged", "gqa", "window", "softcap", "sinks", "alibi"}


def prepare(q, k, v, *, causal, scale, page_table, kv_lens, cu_seqlens_q=None, window=0, softcap=0, **more):
    q, k, v = (each.transpose(1, 2).contiguous() for each in (q, k, v))
    out, (batch, length) = torch.empty_like(q), q.shape[:2]
    starts = torch.arange(batch + 1, device=q.device).int() * length if cu_seqlens_q is None else cu_seqlens_q
    sizes = starts, int(starts.diff().max()), kv_lens, int(kv_lens.max())
    given = q.flatten(0, 1), k, v, out.flatten(0, 1), *sizes, scale, causal, (window - 1, 0), page_table, softcap
    return lambda: unified_attention(*given, None, None, None, **more) or out.transpose(1, 2)
