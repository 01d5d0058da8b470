"""FlashAttention-2, from the package flash-attn."""

from __future__ import annotations

from typing import Any

from attnbench._backends._base import Inputs
from attnbench._backends._flash import Flash, passes
from attnbench._model.case import Case
from attnbench._model.toolchain import Platform

# Beyond this, the backward pass with dropout needs the shared memory of an A100 or an H100.
_SMALL_GPU_HEAD_DIM = 192
_LARGE_GPUS = (80, 90, 100, 103)


class FlashAttention2(Flash):
    platforms = ("cuda", "rocm")
    features = (*Flash.features, "dropout")
    package = "flash_attn.flash_attn_interface"  # FlashAttention-4 also installs a package flash_attn

    def load(self, platform: Platform) -> str:
        import flash_attn  # which imports its native library

        self.interface = flash_attn
        return str(flash_attn.__version__)

    def refusal(self, case: Case, platform: Platform) -> str:
        small_gpu = platform.kind == "cuda" and platform.sm not in _LARGE_GPUS
        if small_gpu and case.backward and case.dropout and case.head_dim > _SMALL_GPU_HEAD_DIM:
            return f"no backward pass with dropout above head size {_SMALL_GPU_HEAD_DIM} on {platform.arch}"
        return super().refusal(case, platform)

    def own_options(self, case: Case, inputs: Inputs, *, lse: bool) -> dict[str, Any]:
        return {"dropout_p": case.dropout, "return_attn_probs": lse}

    def kernel_name(self, case: Case) -> str:
        # On ROCm a variable swaps the native library for Triton kernels.
        module = self.interface.flash_attn_interface
        library = getattr(module, "flash_attn_gpu", None) or module.flash_attn_cuda
        prefix = "varlen_" if case.varlen else ""
        return " + ".join(f"{library.__name__}.{prefix}{name}" for name in passes(case))


BACKEND = FlashAttention2
