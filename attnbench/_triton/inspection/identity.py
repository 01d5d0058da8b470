"""Which Triton is loaded, which assembler it uses, and which targets it can compile for."""

from __future__ import annotations

import hashlib
import importlib
import importlib.metadata
import importlib.util
import inspect
import json
import mmap
import os
import re
import subprocess
import zlib
from pathlib import Path
from typing import Any

from attnbench._triton import hooks
from attnbench._triton.fake_cuda.targets import Target
from attnbench._triton.inspection import elf

KEYS = ("triton", "triton_commit", "triton_path", "triton_hash", "ptxas", "ptxas_path")
# The second is 3.3's spelling. A shell cannot export it, but a process can pass it on.
PTXAS_VARIABLES = ("TRITON_PTXAS_PATH", "TRITON_PTXAS-BLACKWELL_PATH", "TRITON_PTXAS_BLACKWELL_PATH")
# What decides the code that Triton makes: its Python, its launchers' C, and the device libraries that it links in.
SOURCE_SUFFIXES = (".py", ".c", ".bc")


def ptxas_variables(path: str) -> dict[str, str]:
    """The variables that make any Triton use this ptxas for every target."""
    return dict.fromkeys(PTXAS_VARIABLES, path)


def is_installed() -> bool:
    spec = importlib.util.find_spec("triton")
    # A folder that merely bears the name, such as an uninstall leaves behind, has no origin.
    return spec is not None and spec.origin is not None


def describe(arch: str) -> dict[str, str]:
    """Every key of KEYS; a value is empty where it does not apply. A Triton that fails to import raises."""
    found = dict.fromkeys(KEYS, "")
    if not is_installed():
        return found
    import triton

    root = Path(triton.__file__).parent
    found.update(
        triton=triton.__version__, triton_commit=_commit(root), triton_path=str(root), triton_hash=_code_hash(root)
    )
    if re.fullmatch(r"sm\d+", arch):
        path = ptxas_path(int(arch[2:]))
        found.update(ptxas=ptxas_version(_run(path, "--version").stdout) if path else "", ptxas_path=path)
    return found


def preload() -> None:
    """Imports Triton and has it hash itself, once for all forked children. It does not start CUDA."""
    if not is_installed():
        return
    for name in ("triton.runtime.cache", "triton.compiler.compiler"):
        self_hash = getattr(importlib.import_module(name), "triton_key", None)
        if self_hash:
            self_hash()
            return


def ptxas_path(capability: int) -> str:
    """Asks Triton, since which of its assemblers serves an architecture changes between releases."""
    with hooks.ours("the choice of ptxas"):
        if "nvidia" not in importlib.import_module("triton.backends").backends:
            return ""
        compiler: Any = importlib.import_module("triton.backends.nvidia.compiler")
        try:
            if not hasattr(compiler, "get_ptxas"):
                tool = compiler._path_to_binary("ptxas")
            elif inspect.signature(compiler.get_ptxas).parameters:
                tool = compiler.get_ptxas(capability)
            else:
                tool = compiler.get_ptxas()
        except RuntimeError:  # it finds none
            return ""
        return str(tool[0] if isinstance(tool, tuple) else tool.path)


def ptxas_version(banner: str) -> str:
    match = re.search(r"\bV(\d+(?:\.\d+)+)", banner) or re.search(r"release (\d+\.\d+)", banner)
    return match[1] if match else ""


def _code_hash(root: Path) -> str:
    """Of contents alone, so that two copies of one build agree."""
    digest = hashlib.sha256()
    # An editable install links to its backends.
    for path in sorted(Path(folder, name) for folder, _, names in os.walk(root, followlinks=True) for name in names):
        if path.suffix in SOURCE_SUFFIXES and path.is_file():
            digest.update(str(path.relative_to(root)).encode() + path.read_bytes())
    for library in sorted(root.glob("_C/libtriton*.so")):
        digest.update(_library_mark(library))
    return digest.hexdigest()[:16]


def _library_mark(path: Path) -> bytes:
    """Hashing the whole library takes a second or two, most of it spent on debugging symbols."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image:
        sections = elf.sections(image)
        if ".note.gnu.build-id" in sections:  # the linker's own hash of the contents
            return image[sections[".note.gnu.build-id"]]
        parts = [sections[name] for name in (".text", ".rodata", ".data") if name in sections] or [slice(None)]
        with memoryview(image) as view:
            return str([zlib.crc32(view[part]) for part in parts]).encode()


def _commit(root: Path) -> str:
    for distribution in importlib.metadata.distributions(path=[str(root.parent)]):
        if "triton" not in re.split(r"[-_]", distribution.metadata["Name"] or ""):
            continue
        if not any(file.parts[0] == root.name for file in distribution.files or ()):
            continue
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        in_version = re.search(r"\+(?:.*git)?([0-9a-f]{7,40})\b", distribution.version)
        commit = origin.get("vcs_info", {}).get("commit_id") or (in_version and in_version[1])
        if commit:
            return str(commit)
    return _checkout_commit(root)


def _checkout_commit(root: Path) -> str:
    """An editable install lives in python/triton of Triton's own repository."""
    repository = root.resolve().parent.parent
    if root.resolve().parent.name != "python" or not (repository / ".git").exists():
        return ""
    try:
        git = _run("git", "-C", str(repository), "rev-parse", "HEAD")
    except OSError:
        return ""
    return "" if git.returncode else git.stdout.strip()


def refusal(target: Target) -> str:
    """Compiling for a processor that LLVM lacks aborts the process, so this looks and does not try."""
    import triton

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
    find_linker = getattr(importlib.import_module("triton.backends").backends["amd"].compiler, "path_to_rocm_lld", None)
    try:
        if find_linker:
            find_linker()
    except Exception:  # noqa: BLE001 - Triton raises this very class
        return f"{name} needs ROCm's ld.lld to compile for AMD: set TRITON_HIP_LLD_PATH"
    return ""


def _assembler_refusal(name: str, target: Target) -> str:
    ptxas = ptxas_path(target.platform.sm)
    if not ptxas:
        return ""  # a broken install, which the first compilation reports as an error
    if "is not defined for option" in _run(ptxas, f"--gpu-name={_processor(target)}", "--version").stderr:
        return f"the ptxas of {name} cannot assemble for {target.arch}"
    return ""


def _run(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, check=False)
