"""FlexAttention, compiled by Inductor: to Triton on a GPU, to C++ on a CPU."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable
from typing import Any

import torch

from attnbench._backends._base import GPUS, Backend, Call, Inputs, Output, Unavailable, configure_dynamo
from attnbench._backends._masks import packed_positions, visible
from attnbench._model.case import Case
from attnbench._model.toolchain import Platform
from attnbench._model.wording import Reason

_MODULE = "torch.nn.attention.flex_attention"
_BLOCK = 128
# From a query's and a key's index: its diagonal, the key's position, and in a packed case whether they belong together.
_Positions = Callable[[Any, Any], tuple[Any, Any, Any]]


class Flex(Backend):
    platforms = (*GPUS, "cpu")
    dtypes = ("fp16", "bf16", "fp32")
    # Not paged: it loads whole blocks, so what lies in a last page's tail reaches the output.
    features = (
        *("gqa", "cross", "bottom_right", "top_left", "window", "bias", "varlen", "strided"),
        *("softcap", "sinks", "alibi", "chunk", "head_dim_v"),
    )
    head_dims = range(16, 257)
    triton_on_gpu_only = True
    compile_seconds = 6.0

    def load(self, platform: Platform) -> str:
        if importlib.util.find_spec(_MODULE) is None:
            raise Unavailable("FlexAttention needs torch 2.5 or later")
        self._flex = importlib.import_module(_MODULE)
        configure_dynamo()
        self._compiled = torch.compile(self._flex.flex_attention, dynamic=False, fullgraph=True)
        self._with_sinks = torch.compile(self._attend_with_sinks, dynamic=False, fullgraph=True)
        self._block_masks: dict[Case, Any] = {}
        return ""

    def refusal(self, case: Case, platform: Platform) -> str:
        if platform.kind == "cpu" and case.backward:
            return "no backward pass on a CPU"
        if platform.kind == "cpu" and case.sinks:
            return "sinks need the LSE, which it does not give on a CPU"
        if case.v_dim not in self.head_dims:
            return Reason.NO_HEAD_DIM(head_dim=case.v_dim)
        if any(size & (size - 1) for size in (case.head_dim, case.v_dim)) and torch.__version__ < "2.7":
            return "before torch 2.7, head sizes are powers of two"
        return super().refusal(case, platform)

    def bind(self, case: Case, inputs: Inputs) -> Call:
        options: dict[str, Any] = {"scale": case.softmax_scale, "enable_gqa": "gqa" in case.features}
        positions = _positions(case, inputs.q.device)
        if case.masked or case.varlen:
            if case not in self._block_masks:
                self._block_masks[case] = self._block_mask(case, inputs, positions)
            options["block_mask"] = self._block_masks[case]
        if case.softcap or case.bias or case.alibi:
            options["score_mod"] = _score_mod(case, inputs, positions)
        if case.sinks:
            sinks = inputs.of_variants["sinks"]
            return lambda: Output(*self._with_sinks(inputs.q, inputs.k, inputs.v, sinks, **options))
        return lambda: Output(self._compiled(inputs.q, inputs.k, inputs.v, **options))

    def _attend_with_sinks(self, q: Any, k: Any, v: Any, sinks: Any, **options: Any) -> tuple[Any, Any]:
        """A sink takes its share of each row's weight afterwards."""
        if hasattr(self._flex, "AuxRequest"):  # from torch 2.9, which deprecates the other way
            out, extra = self._flex.flex_attention(q, k, v, return_aux=self._flex.AuxRequest(lse=True), **options)
            lse = extra.lse
        else:
            out, lse = self._flex.flex_attention(q, k, v, return_lse=True, **options)
        sinks = sinks[:, None]
        return (out * (lse - sinks).sigmoid()[..., None]).to(out.dtype), lse.logaddexp(sinks)

    def _block_mask(self, case: Case, inputs: Inputs, positions: _Positions) -> Any:
        def mask(batch: Any, head: Any, query: Any, key: Any) -> Any:
            diagonal, position, together = positions(query, key)
            seen = visible(case, diagonal, position)
            return seen if together is None else seen & together

        lengths = inputs.q.shape[2], inputs.k.shape[2]
        return self._flex.create_block_mask(mask, None, None, *lengths, device=inputs.q.device)


def _positions(case: Case, device: torch.device) -> _Positions:
    if not case.varlen:
        shift = case.shift(case.seq_len, case.kv_len)
        return lambda query, key: (query + shift if shift else query, key, None)
    # Padded, since the kernel asks about every position of a partly filled block.
    padded = (torch.nn.functional.pad(each, (0, _BLOCK)) for each in packed_positions(case, device))
    q_sequence, diagonal, k_sequence, position = padded
    return lambda query, key: (diagonal[query], position[key], q_sequence[query] == k_sequence[key])


def _score_mod(case: Case, inputs: Inputs, positions: _Positions) -> Callable[..., Any]:
    softcap, slopes = case.softcap, inputs.of_variants.get("alibi_slopes")
    bias = None if inputs.bias is None else inputs.bias[0]

    def score_mod(score: Any, batch: Any, head: Any, query: Any, key: Any) -> Any:
        if softcap:
            score = (score / softcap).tanh() * softcap
        if bias is not None:
            score = score + bias[head, query, key]
        if slopes is not None:
            diagonal, position, _ = positions(query, key)
            score = score - slopes[head] * (diagonal - position).abs()
        return score

    return score_mod


BACKEND = Flex
