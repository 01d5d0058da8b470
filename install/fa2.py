"""FlashAttention-2. Its script has no switch to leave kernels out, so this is the longest build."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from attnbench._build import pins
from attnbench._build.recipe import Recipe, sm

# Code for one of these runs on the later GPUs of its generation.
_ARCHITECTURES = (80, 90, 100, 120)


class FlashAttention2(Recipe):
    name = "fa2"
    pin = pins.FLASH_ATTENTION
    backends = ("fa2",)
    imported_as = ("flash_attn", "flash_attn_2_cuda")
    imported_by = ("xformers",)
    requirements = ("psutil",)
    gib_per_job = 5
    module = "flash_attn_2_cuda"
    proof = """
import torch
from flash_attn_2_cuda import bwd, fwd, varlen_bwd, varlen_fwd
from flash_attn import flash_attn_func, flash_attn_varlen_func
"""

    def runs_on(self, target: str) -> bool:
        return _generation(target) in _ARCHITECTURES

    def submodules(self, target: str) -> tuple[str, ...]:
        return ("csrc/cutlass",)

    def includes_aten(self, target: str) -> bool:
        return True

    def flags(self, options: Mapping[str, str], target: str) -> dict[str, str]:
        return {
            "FLASH_ATTENTION_FORCE_BUILD": "TRUE",  # or it downloads a released wheel
            "BUILD_TARGET": "cuda",
            "FLASH_ATTN_CUDA_ARCHS": str(_generation(target)),
            "NVCC_THREADS": "1",  # there is one architecture
        }

    def prepare(self, tree: Path, flags: Mapping[str, str]) -> Path:
        self.locate(tree, "csrc/flash_attn")
        self.locate(tree, "csrc/cutlass/include")
        return self.locate(tree, "setup.py").parent


def _generation(target: str) -> int:
    return sm(target) // 10 * 10


RECIPE = FlashAttention2()
