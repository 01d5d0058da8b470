"""torch's scaled_dot_product_attention with one kernel allowed, so that it cannot fall back."""

from __future__ import annotations

import re
import warnings
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from attnbench._backends._base import Backend, Call, Inputs, Output, Unsupported
from attnbench._model.case import Case
from attnbench._model.toolchain import Platform

# torch explains why it passed over every kernel, those that were switched off included.
_NOISE = re.compile(r"not used because|runtime disabled")


class Sdpa(Backend):
    kernel = ""  # a member of SDPBackend
    dtypes = ("fp16", "bf16", "fp32")
    # is_causal is aligned top left. A window or the other alignment would need a dense mask, which is another problem.
    features = ("gqa", "cross", "top_left", "bias", "dropout", "strided")

    def load(self, platform: Platform) -> str:
        # Entered for good, to keep it out of the timed call: the process serves no other backend.
        self._only_this_kernel = sdpa_kernel(getattr(SDPBackend, self.kernel))
        self._only_this_kernel.__enter__()
        return ""

    def refusal(self, case: Case, platform: Platform) -> str:
        if case.bias and case.causal:
            return "takes a bias or a causal mask, not both"
        return super().refusal(case, platform)

    def bind(self, case: Case, inputs: Inputs) -> Call:
        tensors = (inputs.q, inputs.k, inputs.v)
        options: dict[str, Any] = {"dropout_p": case.dropout, "is_causal": case.causal, "scale": case.softmax_scale}
        if inputs.bias is not None:
            options["attn_mask"] = inputs.bias.expand(case.batch, -1, -1, -1)
        if "gqa" in case.features:
            options["enable_gqa"] = True
        self._require_kernel(tensors, options)
        return lambda: Output(torch.nn.functional.scaled_dot_product_attention(*tensors, **options))

    def _require_kernel(self, tensors: tuple[torch.Tensor, ...], options: dict[str, Any]) -> None:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                chosen = torch._fused_sdp_choice(*tensors, **options)
            except RuntimeError as error:
                if not re.search("No available kernel|No viable backend", str(error)):
                    raise
                chosen = None
        if chosen != int(getattr(SDPBackend, self.kernel)):
            reasons = [str(each.message).split(" (Triggered")[0] for each in caught]
            reason = next((text for text in reasons if not _NOISE.search(text)), "")
            raise Unsupported(f"torch does not offer this kernel for the case. {' '.join(reason.split())}".strip())

    def kernel_name(self, case: Case) -> str:
        return self.kernel.lower()
