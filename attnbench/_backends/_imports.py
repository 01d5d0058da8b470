"""The modules that a user's kernel brings in, however it reaches them."""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from types import FrameType

# The fingerprint has these already.
_TOOLCHAIN = ("torch", "torchgen", "functorch", "triton", "numpy")


class ImportWatch:
    """A finder that finds nothing. It sees who asks, and so tells the kernel's imports from the toolchain's."""

    def __init__(self) -> None:
        self._foreign = {*map(_package, sys.modules), *sys.stdlib_module_names, *_TOOLCHAIN}
        self._hashes: dict[str, str] = {}
        self._files: dict[str, object] = {}  # as asked for: a module that fails to load leaves no other trace
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> None:
        frame: FrameType | None = sys._getframe(1)
        while frame and "importlib" in _package_of(frame):
            frame = frame.f_back
        if frame and _package_of(frame) in self._foreign and _package(name) not in sys.modules:
            self._foreign.add(_package(name))
        if _package(name) not in self._foreign and (spec := PathFinder.find_spec(name, path)):
            self._files[name] = spec.origin

    def hashes(self, kernel: Path) -> dict[str, str]:
        """Of each Python file loaded so far, by module, other than the kernel's own."""
        loaded = {
            name: getattr(module, "__dict__", {}).get("__file__")
            for name, module in list(sys.modules.items())
            if _package(name) not in self._foreign
        }
        for name, origin in (self._files | loaded).items():
            file = Path(str(origin))
            if name not in self._hashes and file.suffix == ".py" and file != kernel and file.is_file():
                self._hashes[name] = hashlib.sha256(file.read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:16]
        return self._hashes


def _package(module: str) -> str:
    return module.partition(".")[0]


def _package_of(frame: FrameType) -> str:
    return _package(str(frame.f_globals.get("__name__")))
