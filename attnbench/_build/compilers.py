"""What a wheel is built with: the locked compilers or the host's, their variables, and how many run at once."""

from __future__ import annotations

import ctypes
import os
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from attnbench._build.recipe import BuildError
from attnbench._errors import InputError
from attnbench._programs import Interpreter, output_of

DRIVER = "libcuda.so.1"
_USUAL_HOME = Path("/usr/local/cuda")
# These would change a wheel without changing its key in the cache. A recipe's options can set them.
_BUILD_FLAGS = re.compile(
    r"PYTHON(PATH|HOME)|(C|CXX|CPP|LD|CUDA)FLAGS|FORCE_CUDA|BUILD_(VERSION|TARGET)|DEBUG|REL_WITH_DEB_INFO|PYTORCH_NVCC"
    r"|\w+_SYSPATH|HIP_ARCHITECTURES?|ENABLE_HIP_\w+|(NVCC|TORCH|FLASH_ATTN|FLASH_ATTENTION|XFORMERS|TRITON|GIT)_\w+"
)
# With the locked compilers, the host's must not show through.
_HOST_TOOLS = re.compile(r"(C_INCLUDE_|CPLUS_INCLUDE_|C|LIBRARY_)PATH|CUDA_PATH|CUDACXX|CUDAHOSTCXX|CMAKE_\w+")

GIB = 2**30


def plain_variables() -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if not _BUILD_FLAGS.fullmatch(name)}
    # The environment under test is left as it was found, without so much as a .pyc.
    return kept | {"PYTHONNOUSERSITE": "1", "PYTHONDONTWRITEBYTECODE": "1", "PYTHONUNBUFFERED": "1", "NO_COLOR": "1"}


def extend_path(variables: dict[str, str], name: str, first: Iterable[Path] = (), last: Iterable[Path] = ()) -> None:
    variables[name] = os.pathsep.join(filter(None, [*map(str, first), variables.get(name), *map(str, last)]))


def has_driver() -> bool:
    try:
        ctypes.CDLL(DRIVER)
    except OSError:
        return False
    return True


@dataclass(frozen=True)
class Compilers:
    prefix: Path | None  # of the locked toolchain; None for the host's

    @property
    def cxx(self) -> str:
        return str(self.prefix / "bin/g++") if self.prefix else os.environ.get("CXX") or "c++"

    @property
    def cuda_home(self) -> Path | None:
        if self.prefix:
            return self.prefix
        chosen = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
        nvcc = shutil.which("nvcc")
        homes = [Path(chosen)] if chosen else [*([Path(nvcc).resolve().parents[1]] if nvcc else []), _USUAL_HOME]
        # An nvcc on PATH may be a lone wrapper script.
        return next((home for home in homes if _cuda_folders(home, "include/cuda_runtime.h")), None)

    @property
    def driver_stub(self) -> Path | None:
        home = self.cuda_home
        return next(iter(_cuda_folders(home, "lib*/stubs/libcuda.so")), None) if home else None

    def versions(self, kind: str) -> str:
        """What the compilers say of themselves. `kind` is "cuda", "rocm", or empty for plain C++."""
        home = self.cuda_home
        device = {"cuda": [str(home / "bin/nvcc")] if home else [], "rocm": ["hipcc"]}.get(kind, [])
        return "\n".join(output_of([*program.split(), "--version"]) for program in [self.cxx, *device])

    def check(self, kind: str, interpreter: Interpreter) -> None:
        if not shutil.which(self.cxx.split()[0]):
            raise BuildError(f"There is no C++ compiler {self.cxx}. Install one, or set CXX.")
        if kind != "cuda":
            return
        release = re.search(r"release ((\d+)\.\d+)", self.versions(kind))
        if not release:
            raise BuildError("There is no CUDA toolkit with nvcc here. Set CUDA_HOME, or use the locked toolchain.")
        if release[2] != interpreter.cuda.partition(".")[0]:
            raise BuildError(
                f"torch {interpreter.torch} is built for CUDA {interpreter.cuda}, but nvcc in {self.cuda_home} is "
                f"{release[1]}. Use the host's compilers with CUDA_HOME at a toolkit of torch's major version."
            )

    def variables(self, kind: str, interpreter: Interpreter) -> dict[str, str]:
        variables = plain_variables()
        if self.prefix:
            variables = {name: value for name, value in variables.items() if not _HOST_TOOLS.fullmatch(name)}
            variables |= {"CC": str(self.prefix / "bin/gcc"), "CXX": self.cxx, "CMAKE_PREFIX_PATH": str(self.prefix)}
            # setuptools would link with the flags of whatever compiler built Python.
            variables |= {"LDSHARED": f"{variables['CC']} -shared", "LDCXXSHARED": f"{self.cxx} -shared"}
            extend_path(variables, "PATH", [self.prefix / "bin"])
        home = self.cuda_home
        if kind == "cuda" and home:
            variables["CUDA_HOME"] = str(home)
            headers = _cuda_folders(home, "include") + _cuda_folders(home, "include/cccl")
            # torch's headers include those of cuBLAS, cuSPARSE and cuSOLVER, which come in its own dependencies.
            headers += sorted(Path(interpreter.torch_folder).parent.glob("nvidia/*/include"))
            extend_path(variables, "CPATH", last=headers)
            # LIBRARY_PATH serves the linker alone: the stub's folder is written into no binary.
            libraries = _cuda_folders(home, "lib*/libcudart.so") + _cuda_folders(home, "lib*/stubs/libcuda.so")
            extend_path(variables, "LIBRARY_PATH", last=[library.parent for library in libraries])
        return variables


def _cuda_folders(home: Path, pattern: str) -> list[Path]:
    """conda and NVIDIA's installer keep the toolkit under targets/; Linux distributions do not."""
    roots = sorted(home.glob("targets/*")) or [home]
    return [found for root in roots for found in sorted(root.glob(pattern))]


def job_count(gib_per_job: float) -> int:
    chosen = os.environ.get("MAX_JOBS", "")
    if not chosen:
        return max(1, min(len(os.sched_getaffinity(0)), int(free_memory() / GIB / gib_per_job)))
    if not chosen.isdecimal() or int(chosen) < 1:
        raise InputError(f"MAX_JOBS is {chosen!r}. Set it to 1 or more, or unset it to go by the free memory.")
    return int(chosen)


def free_memory(root: Path = Path("/")) -> int:
    """In bytes. A container or a Slurm job may be allowed far less than the machine has."""
    available = re.findall(r"MemAvailable:\s*(\d+) kB", (root / "proc/meminfo").read_text())
    return min([int(kib) * 1024 for kib in available] + _cgroup_limits(root), default=0)


def _cgroup_limits(root: Path) -> list[int]:
    membership = root / "proc/self/cgroup"
    files = []
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers in ("", "memory"):  # versions 2 and 1
            group = Path(path.lstrip("/"))
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            files += [root / "sys/fs/cgroup" / controllers / level / name for level in (group, *group.parents)]
    limits = [file.read_text().strip() for file in files if file.exists()]
    return [int(limit) for limit in limits if limit.isdecimal()]
