"""Our own FlashAttention in portable Triton: plain pointers, on NVIDIA and AMD."""

from __future__ import annotations

import importlib
import os
import re
from collections.abc import Collection, Mapping
from types import MappingProxyType

from attnbench._backends._base import GPUS, Backend, Call, Inputs, Output, Unavailable
from attnbench._kernels import support
from attnbench._kernels.tilings import Tiling
from attnbench._model.case import Case
from attnbench._model.toolchain import Platform

AUTOTUNE_VARIABLE = "ATTNBENCH_AUTOTUNE"
# The first with matrix instructions for fp8.
_FP8_MIN_SM = 89


class Triton(Backend):
    platforms: Collection[str] = (*GPUS, "cpu")
    default_on: Collection[str] = (*GPUS, "cpu")
    min_sm = 80
    dtypes: Collection[str] = ("fp16", "bf16", "fp32", "fp8")
    features: Collection[str] = support.FEATURES["triton"]
    package = "triton"
    uses_triton = True
    sources = ("_kernels",)
    compile_seconds = 3.0

    family = "triton"
    passes_module = "attnbench._kernels.portable"
    min_triton = (3, 1)
    tilings: Mapping[str, Tiling] = MappingProxyType({})  # by kernel, in place of the table's: for the tuner

    def load(self, platform: Platform) -> str:
        import triton

        if tuple(map(int, re.findall(r"\d+", triton.__version__)[:2])) < self.min_triton:
            major, minor = self.min_triton
            raise Unavailable(f"needs Triton {major}.{minor} or later, and this is {triton.__version__}")
        self.arch = platform.arch
        self.passes = importlib.import_module(self.passes_module).PASSES
        return ""

    def refusal(self, case: Case, platform: Platform) -> str:
        if "fp8" in (case.dtype, case.kv_dtype) and platform.sm < _FP8_MIN_SM:
            return f"no fp8 before sm{_FP8_MIN_SM}"
        return super().refusal(case, platform) or support.refusal(self.family, case)

    def bind(self, case: Case, inputs: Inputs) -> Call:
        from attnbench._kernels.autograd import attention
        from attnbench._kernels.problem import Problem

        problem = Problem(
            case,
            self.family,
            self.arch,
            inputs.q.device,
            inputs.cu_seqlens_q,
            inputs.cu_seqlens_k,
            inputs.of_variants,
            autotune=os.environ.get(AUTOTUNE_VARIABLE) == "1",
            tilings=self.tilings,
        )
        return lambda: Output(*attention(self.passes, problem, inputs.q, inputs.k, inputs.v))


BACKEND = Triton
