"""Attention as plain torch operations, with the whole score matrix in memory."""

from __future__ import annotations

import torch

from attnbench._backends._base import GPUS, Backend, Call, Inputs, Output
from attnbench._backends._masks import dense_mask
from attnbench._model.case import Case


class Naive(Backend):
    platforms = default_on = (*GPUS, "cpu")
    dtypes = ("fp16", "bf16", "fp32")
    features = ("gqa", "cross", "bottom_right", "top_left", "window", "bias", "dropout", "varlen", "strided")

    def bind(self, case: Case, inputs: Inputs) -> Call:
        mask = dense_mask(case, inputs.q.device)
        hidden = keyless = None
        if mask is not None:
            # A row with no keys stays unmasked, since softmax would make it NaN, and is zeroed afterwards.
            has_keys = mask.any(-1, keepdim=True)
            hidden, keyless = ~mask & has_keys, None if has_keys.all() else ~has_keys

        def call() -> Output:
            q = inputs.q.unflatten(1, (case.kv_heads, -1))
            scores = _product(q, inputs.k.unsqueeze(2).mT).flatten(1, 2) * case.softmax_scale
            if inputs.bias is not None:
                scores = scores + inputs.bias
            if hidden is not None:
                scores = scores.masked_fill(hidden, float("-inf"))
            weights = torch.nn.functional.dropout(scores.softmax(-1), case.dropout)
            out = _product(weights.unflatten(1, (case.kv_heads, -1)), inputs.v.unsqueeze(2)).flatten(1, 2)
            return Output(out if keyless is None else out.masked_fill(keyless, 0))

        return call


def _product(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """On a CPU with no 16-bit matrix unit, torch's own 16-bit product is up to 25 times slower than this one."""
    return (left.float() @ right.float()).to(left.dtype) if left.device.type == "cpu" else left @ right


BACKEND = Naive
