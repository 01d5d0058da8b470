"""What a worker process has really loaded, which it tells the controller with each answer."""

from __future__ import annotations

import contextlib
import hashlib
import sys
from collections.abc import Mapping
from pathlib import Path

from attnbench._model.protocol import Assignment, Usage


class UsageWatch:
    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self._told: set[str] = set()
        self._unused = set(assignment.overlays)

    def news(self, kernel_modules: Mapping[str, str]) -> Usage:
        """`kernel_modules` has a hash of each module that the user's kernel loaded."""
        files = {file: kernel_modules[name] for name in kernel_modules.keys() - self._told if (file := _file_of(name))}
        self._told.update(kernel_modules)
        on_cpu = (self._assignment.device, self._assignment.role) == ("cpu", "native")
        return Usage(files, self._newly_used(), self._hidden(), on_cpu and "torch._inductor.compile_fx" in sys.modules)

    def _newly_used(self) -> list[str]:
        if not self._unused:
            return []
        loaded = "\n".join(map(_file_of, list(sys.modules)))
        with contextlib.suppress(OSError):  # a package may be nothing but shared libraries
            loaded += Path("/proc/self/maps").read_text(errors="replace")
        used = [site for site in self._unused if f"{site}/" in loaded or f"{Path(site).resolve()}/" in loaded]
        self._unused.difference_update(used)
        return used

    def _hidden(self) -> dict[str, str]:
        hidden = {}
        for site, modules in self._assignment.overlays.items():
            for name in modules:
                file = _file_of(name)
                own = getattr(sys.modules.get(name), "__dict__", {}).get("__name__") == name  # and not an alias
                if (
                    file
                    and own
                    and not any(Path(file).resolve().is_relative_to(each.resolve()) for each in _places(site, name))
                ):
                    hidden[name] = file
        return hidden


def file_hash(file: Path) -> str:
    """As the fingerprint has it. Empty if the file cannot be read."""
    try:
        return hashlib.sha256(file.read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:16]
    except OSError:
        return ""


def _places(site: str, module: str) -> list[Path]:
    """The package may be a link."""
    return [Path(site, module), *Path(site).glob(f"{module}.*")]


def _file_of(module: str) -> str:
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")  # a lazy module would load at getattr
    return file if isinstance(file, str) else ""
