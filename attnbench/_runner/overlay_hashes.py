"""Tells apart the packages that are laid over an environment, by content, so that moving one changes nothing."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from pathlib import Path

from attnbench._envs import sites

# These have their own place in the fingerprint, which stands for what they bring along too.
_TOOLCHAIN = {"torch", "triton"}


def of(overlays: Sequence[Path]) -> dict[str, str]:
    """By top-level module. An earlier overlay hides a later one."""
    hashes: dict[str, str] = {}
    for site in reversed(overlays):
        modules = sites.modules_in(site)
        if not modules & _TOOLCHAIN:
            hashes |= {module: _hash(site, module) for module in sorted(modules - {"numpy"})}
    return hashes


def _hash(site: Path, module: str) -> str:
    digest = hashlib.sha256()
    for file in sorted([*site.glob(f"{module}.*"), *(site / module).rglob("*")]):
        if file.suffix in (".py", ".so") and file.is_file():
            # A library may take a gigabyte, and a rebuilt one seldom keeps its size.
            content = file.read_bytes() if file.suffix == ".py" else str(file.stat().st_size).encode()
            digest.update(str(file.relative_to(site)).encode() + content)
    return digest.hexdigest()[:16]
