"""Attention as plain torch operations, with the whole score matrix in memory."""

from __future__ import annotations

from collections.abc import Callable

import torch

from attnbench._backends._base import GPUS, Backend, Call, Inputs, Output
from attnbench._backends._masks import dense_mask, dense_positions
from attnbench._model.case import Case


class Naive(Backend):
    platforms = default_on = (*GPUS, "cpu")
    dtypes = ("fp16", "bf16", "fp32")
    features = (
        *("gqa", "cross", "bottom_right", "top_left", "window", "bias", "dropout", "varlen", "strided"),
        *("paged", "fp8_kv", "softcap", "sinks", "alibi", "chunk", "head_dim_v", "mla"),
    )

    def bind(self, case: Case, inputs: Inputs) -> Call:
        mask = dense_mask(case, inputs.q.device)
        hidden = keyless = None
        if mask is not None:
            # A row with no keys stays unmasked, since softmax would make it NaN, and is zeroed afterwards.
            has_keys = mask.any(-1, keepdim=True)
            hidden, keyless = ~mask & has_keys, None if has_keys.all() else ~has_keys
        distance = torch.sub(*dense_positions(case, inputs.q.device)).abs() if case.alibi else None
        read, sinks = _reader(case, inputs), inputs.of_variants.get("sinks")

        def call() -> Output:
            scores = _product(inputs.q, read("k").mT) * case.softmax_scale
            if case.softcap:
                scores = (scores / case.softcap).tanh() * case.softcap
            if inputs.bias is not None:
                scores = scores + inputs.bias
            if distance is not None:
                scores = scores - inputs.of_variants["alibi_slopes"][:, None, None] * distance
            if hidden is not None:
                scores = scores.masked_fill(hidden, float("-inf"))
            if sinks is not None:
                scores = torch.cat([scores, sinks[:, None, None].expand_as(scores[..., :1])], -1)
            weights = scores.softmax(-1) if sinks is None else scores.softmax(-1)[..., :-1]
            weights = torch.nn.functional.dropout(weights.to(inputs.q.dtype), case.dropout)
            out = _product(weights, read("v"))
            return Output(out if keyless is None else out.masked_fill(keyless, 0))

        return call


def _reader(case: Case, inputs: Inputs) -> Callable[[str], torch.Tensor]:
    """Gives K or V as a case with no pages and no FP8 cache has it."""
    if case.page:
        key = torch.arange(case.kv_len, device=inputs.q.device)
        page = inputs.of_variants["page_table"][:, key // case.page]
        slot, used = (key % case.page).expand_as(page), key < inputs.of_variants["kv_lens"][:, None]
        if case.varlen:
            page, slot, used = page[used][None], slot[used][None], used[used][None]

    def read(name: str) -> torch.Tensor:
        tensor = getattr(inputs, name)
        if case.kv_dtype:
            tensor = tensor.to(inputs.q.dtype) * case.factor_of(name)
        return tensor[page, :, slot].where(used[..., None, None], 0).transpose(1, 2) if case.page else tensor

    return read


def _product(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """Folds the query heads of a KV head into the rows, since broadcasting would copy the cache for each."""
    rows = left.unflatten(1, (right.shape[1], -1)).flatten(2, 3)
    # On a CPU with no 16-bit matrix unit, torch's own 16-bit product is up to 25 times slower.
    product = (rows.float() @ right.float()).to(left.dtype) if left.device.type == "cpu" else rows @ right
    return product.view(*left.shape[:3], -1)


BACKEND = Naive
