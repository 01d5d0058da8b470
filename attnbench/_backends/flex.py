"""FlexAttention, compiled by Inductor: to Triton on a GPU, to C++ on a CPU."""

from __future__ import annotations

import importlib.util
from typing import Any

import torch

from attnbench._backends._base import GPUS, Backend, Call, Inputs, Output, Unavailable, configure_dynamo
from attnbench._backends._masks import packed_positions, visible
from attnbench._model.case import Case
from attnbench._model.toolchain import Platform

_MODULE = "torch.nn.attention.flex_attention"
_BLOCK = 128


class Flex(Backend):
    platforms = (*GPUS, "cpu")
    dtypes = ("fp16", "bf16", "fp32")
    features = ("gqa", "cross", "bottom_right", "top_left", "window", "bias", "varlen", "strided")
    head_dims = range(16, 257)
    triton_on_gpu_only = True
    compile_seconds = 6.0

    def load(self, platform: Platform) -> str:
        if importlib.util.find_spec(_MODULE) is None:
            raise Unavailable("FlexAttention needs torch 2.5 or later")
        self._flex = importlib.import_module(_MODULE)
        configure_dynamo()
        self._compiled = torch.compile(self._flex.flex_attention, dynamic=False, fullgraph=True)
        self._block_masks: dict[Case, Any] = {}
        return ""

    def refusal(self, case: Case, platform: Platform) -> str:
        if platform.kind == "cpu" and case.backward:
            return "no backward pass on a CPU"
        if case.head_dim & (case.head_dim - 1) and torch.__version__ < "2.7":
            return "before torch 2.7, head sizes are powers of two"
        return super().refusal(case, platform)

    def bind(self, case: Case, inputs: Inputs) -> Call:
        options: dict[str, Any] = {"scale": case.softmax_scale, "enable_gqa": "gqa" in case.features}
        if case.masked or case.varlen:
            if case not in self._block_masks:
                self._block_masks[case] = self._block_mask(case, inputs)
            options["block_mask"] = self._block_masks[case]
        if inputs.bias is not None:
            bias = inputs.bias[0]
            options["score_mod"] = lambda score, batch, head, query, key: score + bias[head, query, key]
        return lambda: Output(self._compiled(inputs.q, inputs.k, inputs.v, **options))

    def _block_mask(self, case: Case, inputs: Inputs) -> Any:
        if case.varlen:
            # Padded, since the kernel asks about every position of a partly filled block.
            padded = (torch.nn.functional.pad(each, (0, _BLOCK)) for each in packed_positions(case, inputs.q.device))
            q_sequence, diagonal, k_sequence, position = padded

            def mask(batch: Any, head: Any, query: Any, key: Any) -> Any:
                return visible(case, diagonal[query], position[key]) & (q_sequence[query] == k_sequence[key])
        else:
            shift = case.shift(case.seq_len, case.kv_len)

            def mask(batch: Any, head: Any, query: Any, key: Any) -> Any:
                return visible(case, query + shift if shift else query, key)

        lengths = inputs.q.shape[2], inputs.k.shape[2]
        return self._flex.create_block_mask(mask, None, None, *lengths, device=inputs.q.device)


BACKEND = Flex
