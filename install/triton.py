"""Triton."""

from __future__ import annotations

import platform
from collections.abc import Mapping
from pathlib import Path

from attnbench._build import pins
from attnbench._build.recipe import Recipe
from attnbench._cache import sources_dir


class Triton(Recipe):
    name = "triton"
    pin = pins.TRITON
    gib_per_job = 2.5
    # One wheel holds every GPU's backend and knows nothing of torch, so a bisection can swap either alone.
    links_torch = False
    module = "triton"
    # A worker imports torch first, and a build can clash with the C++ runtime or the LLVM that torch has loaded.
    proof = """
import importlib.util
if importlib.util.find_spec("torch"):
    import torch
import triton
from triton._C.libtriton import ir
ir.load_dialects(ir.context())
from triton.backends import backends
if not backends:
    raise ImportError("triton has no compiler backend")
"""

    def runs_on(self, target: str) -> bool:
        return True

    def flags(self, options: Mapping[str, str], target: str) -> dict[str, str]:
        return {
            "TRITON_BUILD_PROTON": "OFF",  # its profiler
            "TRITON_APPEND_CMAKE_ARGS": "-DTRITON_BUILD_UT=OFF",  # its C++ tests, which would download googletest
            "TRITON_PARALLEL_LINK_JOBS": "1",  # each link of LLVM takes several gigabytes
            # This LLVM needs only glibc 2.28, which is what the locked compilers link against.
            **({"TRITON_LLVM_SYSTEM_SUFFIX": "almalinux-x64"} if platform.machine() == "x86_64" else {}),
        }

    def places(self) -> dict[str, str]:
        # LLVM is downloaded once for all the commits that share it.
        return {"TRITON_HOME": str(sources_dir() / "triton-downloads")}

    def prepare(self, tree: Path, flags: Mapping[str, str]) -> Path:
        return self.locate(tree, "setup.py", "python/setup.py").parent


RECIPE = Triton()
