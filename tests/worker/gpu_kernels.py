"""Faults that only a GPU has. Each kernel works, except on causal cases."""

import torch


def fine(q, k, v, *, causal, scale):
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal, scale=scale)


def sticky(q, k, v, *, causal, scale):
    if causal:
        q.flatten()[torch.tensor([1 << 40], device=q.device)]
    return fine(q, k, v, causal=causal, scale=scale)


def spins(q, k, v, *, causal, scale):
    if causal:
        torch.cuda._sleep(1 << 36)
    return fine(q, k, v, causal=causal, scale=scale)


def exhausts(q, k, v, *, causal, scale):
    if causal:
        torch.empty(1 << 42, device=q.device)
    return fine(q, k, v, causal=causal, scale=scale)


def unwritten(q, k, v, *, causal, scale):
    out, rows = torch.empty_like(q), slice(None, -1 if causal else None)
    out[:, :, rows] = fine(q, k, v, causal=causal, scale=scale)[:, :, rows]
    return out


def synchronises(q, k, v, *, causal, scale):
    torch.cuda.synchronize()
    return fine(q, k, v, causal=causal, scale=scale)
