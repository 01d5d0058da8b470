"""xformers' memory_efficient_attention with one operator named, so that it cannot fall back."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Collection
from importlib.machinery import PathFinder
from typing import TYPE_CHECKING, Any

from attnbench._backends._base import Backend, Call, Inputs, Output, Unsupported, has_keyless_rows
from attnbench._model.case import Case
from attnbench._model.toolchain import Platform

if TYPE_CHECKING:
    from torch import Tensor


class Xformers(Backend):
    operators = ""  # the module of xformers.ops.fmha with its FwOp and BwOp
    takes_keyless_rows = False

    layout = "bshd"
    package = "xformers"
    # The operator is asked about each case.
    features: Collection[str] = (
        "gqa",
        "cross",
        "bottom_right",
        "top_left",
        "window",
        "bias",
        "dropout",
        "varlen",
        "strided",
    )

    def load(self, platform: Platform) -> str:
        import xformers

        # It imports, with only a warning, when its library does not load, and then calls every case unsupported.
        if not getattr(xformers, "_has_cpp_library", True):
            error = xformers._cpp_lib._cpp_library_load_exception
            raise ImportError(f"xformers' native library does not load: {error.__cause__ or error}")
        _hide_flash_attn_4()
        self._fmha = importlib.import_module("xformers.ops.fmha")
        module = importlib.import_module(f"xformers.ops.fmha.{self.operators}")
        self._forward = module.FwOp
        self._backward: Any = module.BwOp if self.has_backward else None
        for operator in filter(None, (self._forward, self._backward)):
            if not operator.is_available():
                raise ImportError(f"xformers' operator {operator.NAME} has no kernel: see `python -m xformers.info`")
        return str(xformers.__version__)

    def refusal(self, case: Case, platform: Platform) -> str:
        features = case.features
        limits = (
            ("gqa" in features and case.backward, "grouped heads have no backward pass"),
            ("gqa" in features and case.bias, "grouped heads take no bias"),
            (case.bias and (case.window or "bottom_right" in features), "a bias goes only with a top-left causal mask"),
            (case.window and case.varlen and not case.causal, "packed sequences take only causal windows"),
            (case.window and "top_left" in features and not case.varlen, "windows are aligned bottom right only"),
            (not self.takes_keyless_rows and has_keyless_rows(case), "every query must see a key"),
        )
        return super().refusal(case, platform) or next((limit for broken, limit in limits if broken), "")

    def bind(self, case: Case, inputs: Inputs) -> Call:
        fmha, forward, backward = self._fmha, self._forward, self._backward
        options = {"attn_bias": self.mask(case, inputs), "p": case.dropout, "scale": case.softmax_scale}
        question = fmha.Inputs(*_views(case, inputs), **options)
        for operator in (forward, backward) if case.backward else (forward,):
            if reasons := operator.not_supported_reasons(question):
                raise Unsupported(f"{operator.NAME} does not take it: {reasons[0]}")

        def call() -> Output:
            views = _views(case, inputs)
            if case.backward or case.dropout:  # only this function has them, and it keeps the LSE to itself
                out, lse = fmha.memory_efficient_attention(*views, **options, op=(forward, backward)), None
            else:
                out, lse = fmha.memory_efficient_attention_forward_requires_grad(*views, **options, op=forward)
            return Output(out.flatten(2, -2).transpose(1, 2), lse)

        return call

    def mask(self, case: Case, inputs: Inputs) -> Any:
        masks = self._fmha.attn_bias
        if case.varlen:
            return _packed_mask(masks.BlockDiagonalMask, case, inputs)
        if inputs.bias is not None:
            bias = inputs.bias.expand(case.batch, -1, -1, -1)
            return masks.LowerTriangularMaskWithTensorBias(bias) if case.causal else bias
        if not case.causal:
            return masks.LocalAttentionFromBottomRightMask(case.window - 1, case.window - 1) if case.window else None
        if case.window:
            return masks.LowerTriangularFromBottomRightLocalAttentionMask(case.window)
        if "bottom_right" in case.features:
            return masks.LowerTriangularFromBottomRightMask()
        return masks.LowerTriangularMask()

    def natural_lse(self, case: Case, lse: Any) -> Tensor:
        import torch

        lse = lse.flatten(1, -2)  # groups and their heads
        if case.varlen and not self._forward.VARLEN_LSE_PACKED:
            return torch.cat([rows[:, :length] for rows, length in zip(lse, case.q_lens, strict=True)], -1)[None]
        return lse[..., : sum(case.q_lens) or case.seq_len]

    def kernel_name(self, case: Case) -> str:
        """A name that ends in -pt is torch's own kernel."""
        operators = {"fwd": self._forward, "bwd": self._backward}
        return " + ".join(operators[name].NAME for name in case.mode.split("_"))


def _hide_flash_attn_4() -> None:
    """It installs into flash_attn, which xformers takes for FlashAttention-2. The process serves no other backend."""
    spec = importlib.util.find_spec("flash_attn")
    if spec and not PathFinder.find_spec("flash_attn.flash_attn_interface", spec.submodule_search_locations):
        sys.modules["flash_attn"] = None  # type: ignore[assignment]


def _views(case: Case, inputs: Inputs) -> tuple[Tensor, ...]:
    q, k, v = (tensor.transpose(1, 2) for tensor in (inputs.q, inputs.k, inputs.v))
    if case.kv_heads == case.heads:
        return q, k, v
    q = q.unflatten(2, (case.kv_heads, -1))
    return q, *(tensor.unsqueeze(3).expand(-1, -1, -1, q.shape[3], -1) for tensor in (k, v))


def _packed_mask(block_diagonal: Any, case: Case, inputs: Inputs) -> Any:
    blocks = block_diagonal.from_seqlens(case.q_lens, case.kv_lens, device=inputs.q.device)
    if not case.causal:
        return blocks
    try:
        if "bottom_right" not in case.features:
            return blocks.make_local_attention(case.window) if case.window else blocks.make_causal()
        if case.window:
            return blocks.make_local_attention_from_bottomright(case.window)
        return blocks.make_causal_from_bottomright()
    except (ValueError, RuntimeError) as error:  # its masks check the lengths
        raise Unsupported(f"xformers has no such mask: {error}") from None
