"""xformers. On CUDA its attention kernels are torch's and FlashAttention-3's; on ROCm it compiles its own, with CK."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from attnbench._build import pins
from attnbench._build.recipe import BuildError, Option, Recipe, is_amd, sm

_CUTLASS = "third_party/cutlass"
_CK = "third_party/composable_kernel_tiled"
_SELECTIVE = "XFORMERS_SELECTIVE_BUILD"


class Xformers(Recipe):
    name = "xformers"
    pin = pins.XFORMERS
    backends = ("xformers_cutlass", "xformers_flash3", "xformers_splitk", "xformers_ck")
    imported_as = ("xformers",)
    options: Mapping[str, Option] = {
        "kernels": Option("suite", ("suite", "full")),
        "rounding": Option("rtn", ("rtn", "rtz")),  # of bf16 in the CK kernels: to nearest, or toward zero
    }
    gib_per_job = 4
    module = "xformers"
    # xformers imports, with only a warning, when its library does not load.
    proof = """
import torch, xformers
if not xformers._has_cpp_library:
    raise xformers._cpp_lib._cpp_library_load_exception
from xformers.ops import fmha
if torch.version.hip:
    for op in ("xformers::efficient_attention_forward_ck", "xformers::efficient_attention_backward_ck"):
        if not torch._C._dispatch_has_kernel_for_dispatch_key(op, "CUDA"):
            raise ImportError(op + " has no kernel")
else:
    torch.ops.xformers._nvcc_build_version()
    for op in (fmha.cutlass.FwOp, fmha.cutlass.BwOp):
        if not op.is_available():
            raise ImportError(op.NAME + " has no kernel")
"""

    def runs_on(self, target: str) -> bool:
        return sm(target) >= 80 or is_amd(target)

    def submodules(self, target: str) -> tuple[str, ...]:
        # setup.py insists on CUTLASS even for ROCm.
        return (_CUTLASS, _CK) if is_amd(target) else (_CUTLASS,)

    def includes_aten(self, target: str) -> bool:
        return is_amd(target)

    def flags(self, options: Mapping[str, str], target: str) -> dict[str, str]:
        common = {
            "XFORMERS_BUILD_TYPE": "Release",
            "XFORMERS_DISABLE_FLASH_ATTN": "1",  # older sources would compile a copy of their own
        }
        if is_amd(target):
            rounding = "1" if options["rounding"] == "rtn" else "0"
            return common | {"HIP_ARCHITECTURES": target, "ENABLE_HIP_FMHA_RTN_BF16_CONVERT": rounding}
        major, minor = divmod(sm(target), 10)
        # All its other CUDA files serve sparse matrices, and take most of the time.
        trim = {_SELECTIVE: "nvcc_info"} if options["kernels"] == "suite" else {}
        return common | trim | {"TORCH_CUDA_ARCH_LIST": f"{major}.{minor}{'a' if target == 'sm90' else ''}"}

    def prepare(self, tree: Path, flags: Mapping[str, str]) -> Path:
        cutlass = tree / "xformers/ops/fmha/cutlass.py"
        if cutlass.is_file() and b"from mslk" in cutlass.read_bytes():
            raise BuildError(
                "This xformers forwards its attention to the package mslk, as all do from 0.0.36 on, so building it "
                "builds no kernel. Use the ref v0.0.35, or list xformers and mslk under a spec's `packages`."
            )
        self.locate(tree, "xformers/csrc")
        self.locate(tree, f"{_CUTLASS}/include")
        if "HIP_ARCHITECTURES" in flags:
            self.locate(tree, f"{_CK}/include")
        if _SELECTIVE in flags and (tree / "xformers/csrc/attention/cuda").is_dir():
            raise BuildError("This xformers has attention kernels of its own. Build it with the option kernels=full.")
        return self.locate(tree, "setup.py").parent


RECIPE = Xformers()
