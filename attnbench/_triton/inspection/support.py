"""Whether this Triton can compile for a target at all. Imports Triton."""

from __future__ import annotations

import importlib
import mmap
import subprocess
from pathlib import Path

import triton

from attnbench._triton.fake_cuda.targets import Target
from attnbench._triton.inspection import elf, identity


def refusal(target: Target) -> str:
    """Compiling for a processor that LLVM lacks aborts the process, so this looks and does not try."""
    name = f"Triton {triton.__version__}"
    vendor = "amd" if target.is_amd else "nvidia"
    if vendor not in triton.backends.backends:
        return f"{name} was built without its {vendor.upper()} backend"
    if not _llvm_knows(target):
        return f"{name} cannot compile for {target.arch}"
    return _linker_refusal(name) if target.is_amd else _assembler_refusal(name, target)


def _processor(target: Target) -> str:
    """As LLVM and ptxas spell it. From Hopper on, Triton asks for the variant with the architecture's own features."""
    sm = target.platform.sm
    return target.arch if target.is_amd else f"sm_{sm}{'a' if sm >= 90 else ''}"


def _llvm_knows(target: Target) -> bool:
    """LLVM is linked in, and holds the name of each processor that it supports."""
    library = Path(str(importlib.import_module("triton._C.libtriton").__file__))
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image:
        constants = elf.sections(image).get(".rodata", slice(0, len(image)))
        if image.find(b"sm_80\0", constants.start, constants.stop) < 0:
            return True  # a build that loads LLVM as a library of its own: nothing can be told from here
        return image.find(_processor(target).encode() + b"\0", constants.start, constants.stop) >= 0


def _linker_refusal(name: str) -> str:
    find_linker = getattr(triton.backends.backends["amd"].compiler, "path_to_rocm_lld", None)
    try:
        if find_linker:
            find_linker()
    except Exception:  # noqa: BLE001 - Triton raises this very class
        return f"{name} needs ROCm's ld.lld to compile for AMD: set TRITON_HIP_LLD_PATH"
    return ""


def _assembler_refusal(name: str, target: Target) -> str:
    ptxas = identity.ptxas_path(target.platform.sm)
    if not ptxas:
        return ""  # a broken install, which the first compilation reports as an error
    command = [ptxas, f"--gpu-name={_processor(target)}", "--version"]
    if "is not defined for option" in subprocess.run(command, capture_output=True, text=True, check=False).stderr:
        return f"the ptxas of {name} cannot assemble for {target.arch}"
    return ""
