"""One file for each backend, named after it. Only workers import those files."""

from __future__ import annotations

import pkgutil


def builtin_names() -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_"))
