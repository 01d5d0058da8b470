"""FlashAttention-4, which the CuTe DSL compiles at the first call."""

from __future__ import annotations

import importlib
import inspect
from typing import Any

from attnbench._backends._base import Unavailable
from attnbench._backends._flash import Flash, installed_version, passes
from attnbench._model.case import Case
from attnbench._model.toolchain import Platform
from attnbench._model.wording import Reason

_HOPPER = 90


class FlashAttention4(Flash):
    dtypes = ("fp16", "bf16", "fp8")
    package = "flash_attn.cute"
    compile_seconds = 5.0

    def load(self, platform: Platform) -> str:
        version = installed_version("flash-attn-4")
        if not version:  # FlashAttention-2 ships an early draft at the same path
            raise Unavailable(Reason.NOT_INSTALLED(package="flash-attn-4"))
        self.interface = importlib.import_module("flash_attn.cute")
        if "return_lse" not in inspect.signature(self.interface.flash_attn_func).parameters:
            raise ImportError(
                f"{self.interface.__file__} hides flash-attn-4. Put FlashAttention-2 in another environment."
            )
        self._arch = platform.arch
        return version

    def refusal(self, case: Case, platform: Platform) -> str:
        if case.dtype == "fp8" and (platform.sm // 10 != 10 or case.head_dim % 16):
            return "fp8 needs sm100, and a head size that is a multiple of 16"
        if case.backward and platform.sm < _HOPPER:
            return f"no backward pass on {platform.arch}"
        if platform.sm // 10 in (10, 11) and 128 < case.head_dim != 256:
            return f"no head size {case.head_dim} on {platform.arch}"
        return super().refusal(case, platform)

    def own_options(self, case: Case, *, lse: bool) -> dict[str, Any]:
        return {"return_lse": lse}

    def kernel_name(self, case: Case) -> str:
        return " + ".join(f"cute flash_{name} for {self._arch}" for name in passes(case))


BACKEND = FlashAttention4
