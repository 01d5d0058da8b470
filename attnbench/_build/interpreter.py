"""The Python and the torch that a wheel is built against."""

from __future__ import annotations

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from attnbench._build.log import first_error
from attnbench._build.recipe import BuildError

# It reads torch's version file, since importing torch would add seconds to every use of a cached wheel.
_QUESTIONS = """
import importlib.util, json, os, runpy, sysconfig
spec = importlib.util.find_spec("torch")
folder = os.path.dirname(spec.origin) if spec and spec.origin else ""
version = runpy.run_path(os.path.join(folder, "version.py")) if folder else {}
facts = {name: version.get(name) or "" for name in ("cuda", "hip", "git_version")}
facts.update(abi=sysconfig.get_config_var("SOABI"), torch=version.get("__version__", ""), torch_folder=folder)
print(json.dumps(facts))
"""


@dataclass(frozen=True)
class Interpreter:
    path: Path
    abi: str
    torch: str  # empty if there is none
    git_version: str
    cuda: str
    hip: str
    torch_folder: str

    @property
    def aten_needs_cxx20(self) -> bool:
        header = Path(self.torch_folder, "include/ATen/ATen.h")
        return header.exists() and b"#error C++20" in header.read_bytes()

    @property
    def library_headers(self) -> list[Path]:
        """torch's headers include those of cuBLAS, cuSPARSE and cuSOLVER, which come in its own dependencies."""
        return sorted(Path(self.torch_folder).parent.glob("nvidia/*/include")) if self.torch_folder else []


def inspect(python: Path) -> Interpreter:
    path = python.absolute()  # not resolved: that would lead out of a virtual environment
    try:
        done = subprocess.run([path, "-I", "-c", _QUESTIONS], capture_output=True, text=True, check=False)
    except OSError as error:
        raise BuildError(f"Cannot build for {python}, which does not run: {error.strerror}.") from None
    if done.returncode:
        raise BuildError(f"Cannot build for {python}: {first_error(done.stderr)}")
    return Interpreter(path, **json.loads(done.stdout.splitlines()[-1]))
