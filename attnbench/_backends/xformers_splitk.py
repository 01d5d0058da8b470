"""xformers' Triton kernel for decoding, which splits the keys among blocks."""

from __future__ import annotations

import os
from typing import Any

from attnbench._backends._base import Inputs
from attnbench._backends._xformers import Xformers
from attnbench._model.case import Case
from attnbench._model.toolchain import Platform


class XformersSplitK(Xformers):
    operators = "triton_splitk"
    platforms = ("cuda", "rocm")
    min_sm = 80
    features = ("gqa", "cross", "bottom_right", "bias", "strided")
    head_dims = (16, 32, 64, 128, 256, 512)
    has_backward = False
    uses_triton = True
    compile_seconds = 2.0

    def load(self, platform: Platform) -> str:
        # Otherwise it swallows a failure to import Triton, and leaves its kernels undefined.
        os.environ["XFORMERS_ENABLE_TRITON"] = "1"
        return super().load(platform)

    def refusal(self, case: Case, platform: Platform) -> str:
        if case.causal and case.seq_len > 1:
            return "causal only for a single query, which sees every key"
        return super().refusal(case, platform)

    def mask(self, case: Case, inputs: Inputs) -> Any:
        return None if inputs.bias is None else inputs.bias.expand(case.batch, -1, -1, -1)


BACKEND = XformersSplitK
