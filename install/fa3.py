"""FlashAttention-3: the hopper/ folder of flash-attention."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from attnbench._build import pins
from attnbench._build.recipe import Option, Recipe, sm

_DISABLE = "FLASH_ATTENTION_DISABLE_"
_HEAD_DIMS = ("64", "96", "128", "192", "256")
_DTYPES = ("bf16", "fp16", "fp8")
# Only served attention needs these. Each doubles the number of kernels, or adds head sizes.
_SERVING = ("PAGEDKV", "SOFTCAP", "SPLIT", "HDIMDIFF64", "HDIMDIFF192")
# The backends read this to refuse what was left out: older sources keep no record of it.
_RECORD_PACKAGE = "attnbench_fa3_build"


class FlashAttention3(Recipe):
    name = "fa3"
    pin = pins.FLASH_ATTENTION
    backends = ("fa3",)
    serves = ("xformers_flash3",)
    imported_as = ("flash_attn_3", "flash_attn_interface", "flash_attn_config")
    imported_by = ("xformers",)
    options: Mapping[str, Option] = {
        "kernels": Option("suite", ("suite", "serving", "full")),
        "head_dims": Option(",".join(_HEAD_DIMS), _HEAD_DIMS, several=True),
        "dtypes": Option(",".join(_DTYPES), _DTYPES, several=True),
    }
    gib_per_job = 7
    module = "flash_attn_3._C"
    proof = f"""
import torch, flash_attn_3._C, {_RECORD_PACKAGE}
for op in ("flash_attn_3::fwd", "flash_attn_3::bwd"):
    if not torch._C._dispatch_has_kernel_for_dispatch_key(op, "CUDA"):
        raise ImportError(op + " has no CUDA kernel")
try:
    from flash_attn_3.flash_attn_interface import flash_attn_func, flash_attn_varlen_func
except ModuleNotFoundError:
    from flash_attn_interface import flash_attn_func, flash_attn_varlen_func
"""

    def runs_on(self, target: str) -> bool:
        return 80 <= sm(target) <= 90

    def submodules(self, target: str) -> tuple[str, ...]:
        return ("csrc/cutlass",)

    def flags(self, options: Mapping[str, str], target: str) -> dict[str, str]:
        left_out = [f"HDIM{size}" for size in _HEAD_DIMS if size not in options["head_dims"].split(",")]
        # bf16 has no switch.
        left_out += [dtype.upper() for dtype in ("fp16", "fp8") if dtype not in options["dtypes"].split(",")]
        # The kernels with a V of another width would be compiled without their head size, and never reached.
        left_out += [f"HDIMDIFF{size}" for size in ("64", "192") if f"HDIM{size}" in left_out]
        if options["kernels"] != "full":
            left_out += ["APPENDKV", "SM80" if sm(target) == 90 else "FP8"]
        if options["kernels"] == "suite":
            left_out += _SERVING
        return {
            "FLASH_ATTENTION_FORCE_BUILD": "TRUE",  # or it downloads a released wheel
            "NVCC_THREADS": "1",  # each file has one architecture
            **{_DISABLE + name: "TRUE" for name in left_out},
        }

    def prepare(self, tree: Path, flags: Mapping[str, str]) -> Path:
        # xformers' source releases hold a copy, without the README that setup.py reads.
        project = self.locate(tree, "hopper/setup.py", "third_party/flash-attention/hopper/setup.py").parent
        self.locate(project.parent, "csrc/cutlass/include")
        (project.parent / "README.md").touch()
        left_out = sorted(
            name.removeprefix(_DISABLE) for name in flags if name.startswith(_DISABLE) and flags[name] == "TRUE"
        )
        (project / _RECORD_PACKAGE).mkdir(exist_ok=True)
        (project / _RECORD_PACKAGE / "__init__.py").write_text(f"LEFT_OUT = {left_out!r}\n")
        return project


RECIPE = FlashAttention3()
