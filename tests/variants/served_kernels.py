"""Served attention in plain torch, from the manual alone. `attention` is right; any other name gives it that fault."""

import itertools
import math

import torch

SUPPORTS = {
    *("gqa", "cross", "bottom_right", "window", "bias", "varlen", "strided"),
    *("paged", "fp8_kv", "softcap", "sinks", "alibi", "chunk", "head_dim_v", "mla"),
}


def _from_pages(cache, sequence, fault, page_table, kv_lens):
    size, length = cache.shape[2], int(kv_lens[sequence])
    pages = page_table[sequence, : -(-length // size)].long()
    if fault == "table_ignored":
        pages = (sequence * page_table.shape[1] + torch.arange(len(pages))) % len(cache)
    if fault == "pages_taken_for_adjacent":
        pages = (pages[:1] + torch.arange(len(pages))) % len(cache)
    if fault == "pages_taken_for_hnd":
        cache = cache.transpose(1, 2).reshape(cache.shape)
    rows = cache.float()[pages].transpose(0, 1).flatten(1, 2)
    return rows if fault in ("tail_weighed_with_zero", "tail_attended") else rows[:, :length], length


def _sequences(q, k, v, fault, page_table=None, kv_lens=None, cu_seqlens_q=None, cu_seqlens_k=None):
    def parts(tensor, offsets):
        return list(tensor) if offsets is None else [tensor[0, :, a:b] for a, b in itertools.pairwise(offsets.tolist())]

    queries = parts(q.float(), cu_seqlens_q)
    if page_table is None:
        for query, key, value in zip(
            queries, parts(k.float(), cu_seqlens_k), parts(v.float(), cu_seqlens_k), strict=True
        ):
            yield query, key, value, key.shape[1]
        return
    for index, query in enumerate(queries):
        (key, length), (value, _) = (_from_pages(each, index, fault, page_table, kv_lens) for each in (k, v))
        yield query, key, value, key.shape[1] if fault == "tail_attended" else length


def _hidden(position, key, length, fault, causal, window, chunk):
    hidden = (key >= length - (fault == "last_key_dropped")) | ((key > position) & causal)
    if window:
        hidden = hidden | ((position - key).abs() >= window + (fault == "window_one_too_wide"))
    if chunk:
        size = chunk + (fault == "chunk_one_too_long")
        hidden = hidden | ((position + (fault == "chunk_starts_one_early")) // size != key // size)
    return hidden


def _attend(q, k, v, length, fault, *, causal, scale, window=0, chunk=0, softcap=0, **more):
    group = len(q) // len(k)
    k, v = (
        each.repeat(group, 1, 1) if fault == "heads_interleaved" else each.repeat_interleave(group, 0)
        for each in (k, v)
    )
    scale = {"scale_over_d": 1 / q.shape[-1], "scale_of_the_width": q.shape[-1] ** -0.5}.get(fault, scale)
    scale *= 1.03 if fault == "scale_three_percent_high" else 1
    scores = q @ k.mT * scale * (1 if fault == "k_scale_dropped" else more.get("k_scale", 1))
    position, key = torch.arange(q.shape[1])[:, None], torch.arange(k.shape[1])
    position = position + (0 if fault == "top_left" else length - q.shape[1])
    hidden = _hidden(position, key, length, fault, causal, window, chunk)
    bias = more["bias"][0, :, :, : k.shape[1]] if "bias" in more else 0
    if (slopes := more.get("alibi_slopes")) is not None:
        bias = bias - (slopes.flip(0) if fault == "slopes_reversed" else slopes)[:, None, None] * (position - key).abs()
    if fault == "cap_after_mask":
        scores, hidden = scores.masked_fill(hidden, -math.inf), torch.zeros_like(hidden)
    if fault == "cap_after_bias":
        scores, bias = scores + bias, 0
    if softcap and fault != "cap_left_out":
        softcap *= 0.6 if fault == "other_cap" else 1
        capped = (scores / softcap).tanh() * softcap
        scores = scores + (capped - scores).detach() if fault == "cap_left_out_of_backward" else capped
    scores = (scores + bias).masked_fill(hidden, -math.inf)
    sinks = more["sinks"] if "sinks" in more and fault != "sinks_left_out" else torch.full((len(q),), -1e30)
    sinks = sinks[:1].expand(len(q)) if fault == "one_sink_for_all" else sinks
    logits = torch.cat([scores, sinks[:, None, None].expand(*q.shape[:2], 1)], -1)
    out = logits.softmax(-1)[..., :-1] @ v * (1 if fault == "v_scale_dropped" else more.get("v_scale", 1))
    lse = (scores if fault == "sinks_left_out_of_lse" else logits).logsumexp(-1)
    return out, lse.masked_fill(lse < -1e29, -math.inf) / (math.log(2) if fault == "lse_in_base_2" else 1)


def _kernel(fault):
    def kernel(q, k, v, **keywords):
        names = ("page_table", "kv_lens", "cu_seqlens_q", "cu_seqlens_k")
        layout = {name: keywords.pop(name) for name in names if name in keywords}
        if fault == "v_from_the_last_columns":
            v = k[..., -v.shape[-1] :]
        if fault == "table_overwritten":
            layout["page_table"][:, -1] += layout["page_table"][:, -1] == 0
        parts = [_attend(*sequence, fault, **keywords) for sequence in _sequences(q, k, v, fault, **layout)]
        out, lse = (
            torch.cat(each, 1)[None] if "cu_seqlens_q" in layout else torch.stack(each)
            for each in zip(*parts, strict=True)
        )
        # A fault must show in the output alone, which is all that most kernels return.
        return (out.to(q.dtype), lse.detach()) if fault == "attention" or "lse" in fault else out.to(q.dtype)

    return kernel


def __getattr__(name):
    if name.startswith("_") or name.isupper():
        raise AttributeError(name)
    return _kernel(name)
