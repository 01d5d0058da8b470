"""The interface that FlashAttention 2, 3 and 4 share."""

from __future__ import annotations

import abc
from collections.abc import Collection, Container
from typing import TYPE_CHECKING, Any

from attnbench._backends._base import Backend, Call, Inputs, Output
from attnbench._model.case import Case

if TYPE_CHECKING:
    from torch import Tensor


class Flash(Backend):
    min_sm = 80
    layout = "bshd"
    # Its masks are aligned bottom right only.
    features: Collection[str] = ("gqa", "cross", "bottom_right", "window", "varlen", "strided")
    head_dims: Container[int] = range(8, 257, 8)

    interface: Any  # the module with flash_attn_func and flash_attn_varlen_func, set by `load`

    @abc.abstractmethod
    def own_options(self, case: Case, *, lse: bool) -> dict[str, Any]:
        """The keywords that differ between the generations."""

    def bind(self, case: Case, inputs: Inputs) -> Call:
        # Asking for the LSE would change what is timed: autograd fills a gradient for it with zeros, and with dropout
        # FlashAttention-2 also writes out every score.
        options = self.own_options(case, lse=not case.backward and not case.dropout)
        options |= {"softmax_scale": case.softmax_scale, "causal": case.causal}
        if case.window:
            options["window_size"] = (case.window - 1, 0 if case.causal else case.window - 1)
        if case.varlen:
            options |= {"cu_seqlens_q": inputs.cu_seqlens_q, "cu_seqlens_k": inputs.cu_seqlens_k}
            options |= {"max_seqlen_q": case.seq_len, "max_seqlen_k": case.kv_len}
        function = self.interface.flash_attn_varlen_func if case.varlen else self.interface.flash_attn_func

        def call() -> Output:
            views = [tensor.transpose(1, 2) for tensor in (inputs.q, inputs.k, inputs.v)]
            # squeeze, since the gradient of indexing is a copy.
            result = function(*([view.squeeze(0) for view in views] if case.varlen else views), **options)
            out, lse = result[:2] if isinstance(result, tuple) else (result, None)
            return Output((out.unsqueeze(0) if case.varlen else out).transpose(1, 2), lse)

        return call

    def natural_lse(self, case: Case, lse: Any) -> Tensor:
        return lse.unsqueeze(0) if case.varlen else lse


def passes(case: Case) -> list[str]:
    """The passes that the case's timed call runs, as kernels' names spell them."""
    return case.mode.split("_")
