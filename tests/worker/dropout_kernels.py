"""Attention with dropout. Each name in DRAWS is a kernel that gets its random numbers so."""

import torch

SUPPORTS = {"dropout"}


def _repeating(axis, period):
    return lambda p: torch.rand_like(p).index_select(axis, torch.arange(p.shape[axis]) % period)


def _as_cudnn_draws(p):
    rows = torch.arange(p.shape[2])
    return torch.rand_like(p)[:, :, rows - rows % 8 + rows % 2]


def _with_offset_strides(*strides):
    def draw(p):
        places = torch.meshgrid(*map(torch.arange, p.shape), indexing="ij")
        offsets = sum(place * stride for place, stride in zip(places, strides, strict=True))
        return torch.rand(int(offsets.max()) + 1)[offsets]

    return draw


DRAWS = {
    "batch_plus_head": _with_offset_strides(40_000, 40_000, 200, 1),
    "row_plus_key": _with_offset_strides(160_000, 40_000, 1, 1),
    "rows_a_head_size_apart": _with_offset_strides(160_000, 40_000, 64, 1),
    "shared_by_four_rows": _as_cudnn_draws,
    "same_in_each_block_of_8_rows": _repeating(2, 8),
    "right": torch.rand_like,
    "by_bytes": lambda p: torch.randint_like(p, 256) / 256,
    "too_few": lambda p: torch.rand_like(p) / 0.9,
    "unscaled": torch.rand_like,
    "forgetful": torch.rand_like,
    "same_in_each_sequence": _repeating(0, 1),
    "same_in_each_head": _repeating(1, 1),
    "same_in_each_block_of_rows": _repeating(2, 96),
    "same_in_each_block_of_keys": _repeating(3, 64),
    "same_in_each_call": lambda p: torch.rand(p.shape, generator=torch.Generator().manual_seed(0)),
}


def __getattr__(name):
    if name not in DRAWS:
        raise AttributeError(name)

    def kernel(q, k, v, *, causal, scale, dropout):
        p = (q.float() @ k.float().mT * scale).softmax(-1)
        used = p * (DRAWS[name](p) >= dropout) / (1 if name == "unscaled" else 1 - dropout)
        if name == "forgetful":
            used = p + (used - p).detach()
        return (used @ v.float()).to(q.dtype)

    return kernel
