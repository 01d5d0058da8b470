"""ThunderKittens' attention kernel for Hopper. Upstream is a library of headers, so the packaging is ours."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from pathlib import Path

from attnbench._build import pins
from attnbench._build.recipe import Recipe

_PACKAGING = Path(__file__).with_name("thunderkittens_wheel")
_KERNELS = ("kernels/attn/h100/h100.cu", "kernels/attention/mha_h100/mha_h100.cu")


class ThunderKittens(Recipe):
    name = "thunderkittens"
    pin = pins.THUNDERKITTENS
    backends = ("thunderkittens",)
    imported_as = ("thunderkittens",)
    gib_per_job = 5
    own_files = _PACKAGING
    module = "thunderkittens"
    proof = "from thunderkittens import mha_backward, mha_forward\n"

    def runs_on(self, target: str) -> bool:
        return target == "sm90"

    def flags(self, options: Mapping[str, str], target: str) -> dict[str, str]:
        return {"TORCH_CUDA_ARCH_LIST": "9.0a"}

    def prepare(self, tree: Path, flags: Mapping[str, str]) -> Path:
        kernel = self.locate(tree, *_KERNELS)
        self.locate(tree, "include/kittens.cuh")
        project = Path(shutil.copytree(_PACKAGING, tree / "attnbench_wheel"))
        (project / "kernel.cuh").write_text(f'#include "../{kernel.relative_to(tree)}"\n')
        return project


RECIPE = ThunderKittens()
