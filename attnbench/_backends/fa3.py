"""FlashAttention-3."""

from __future__ import annotations

import importlib.util
from typing import Any

from attnbench._backends._flash import Flash, installed_version, load_fa3, passes
from attnbench._model.case import Case
from attnbench._model.toolchain import Platform


class FlashAttention3(Flash):
    dtypes = ("fp16", "bf16", "fp8")
    package = "flash_attn_3"

    def load(self, platform: Platform) -> str:
        self._build = load_fa3()
        self._generation = "sm90" if platform.sm == 90 else "sm80"
        inner = "flash_attn_3.flash_attn_interface"  # a module of its own in older builds
        self.interface = importlib.import_module(inner if importlib.util.find_spec(inner) else "flash_attn_interface")
        return installed_version("flash_attn_3")

    def refusal(self, case: Case, platform: Platform) -> str:
        return super().refusal(case, platform) or self._build.refusal(case, platform)

    def own_options(self, case: Case, *, lse: bool) -> dict[str, Any]:
        return {"return_attn_probs": lse}

    def kernel_name(self, case: Case) -> str:
        """In a trimmed build, a larger kernel may stand in for the case's head size."""
        variant = f"hdim{self._build.head_dim_for(case)}_{case.dtype}_{self._generation}"
        return " + ".join(f"flash_{name}_{variant}" for name in passes(case))


BACKEND = FlashAttention3
