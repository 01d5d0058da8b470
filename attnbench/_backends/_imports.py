"""The modules that a user's kernel brings in, however it reaches them."""

from __future__ import annotations

import hashlib
import sys
from pathlib import Path
from types import FrameType

# The fingerprint has these already.
_TOOLCHAIN = ("torch", "torchgen", "functorch", "triton", "numpy")


class ImportWatch:
    """A finder that finds nothing. It sees who asks, and so tells the kernel's imports from the toolchain's."""

    def __init__(self) -> None:
        self._foreign = {*map(_package, sys.modules), *sys.stdlib_module_names, *_TOOLCHAIN}
        self._hashes: dict[str, str] = {}
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        frame: FrameType | None = sys._getframe(1)
        while frame and "importlib" in _package_of(frame):
            frame = frame.f_back
        if frame and _package_of(frame) in self._foreign and _package(name) not in sys.modules:
            self._foreign.add(_package(name))

    def hashes(self, kernel: Path) -> dict[str, str]:
        """Of each Python file loaded so far, by module, other than the kernel's own."""
        for name, module in list(sys.modules.items()):
            if name in self._hashes or _package(name) in self._foreign:
                continue
            file = Path(str(getattr(module, "__dict__", {}).get("__file__")))
            if file.suffix == ".py" and file != kernel and file.is_file():
                self._hashes[name] = hashlib.sha256(file.read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:16]
        return self._hashes


def _package(module: str) -> str:
    return module.partition(".")[0]


def _package_of(frame: FrameType) -> str:
    return _package(str(frame.f_globals.get("__name__")))
