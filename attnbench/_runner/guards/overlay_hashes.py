"""Tells apart the packages that are laid over an environment, by content, so that moving one changes nothing."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

from attnbench._envs import sites

# These have their own place in the fingerprint, which stands for what they bring along too.
_TOOLCHAIN = {"torch", "triton"}
_CODE = re.compile(r"\.(py|so(\.\d+)*)$")
_BLOCK_BYTES = 1 << 20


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
        if _CODE.search(file.name) and file.is_file():
            digest.update(str(file.relative_to(site)).encode())
            with file.open("rb") as content:
                while block := content.read(_BLOCK_BYTES):  # a library may take a gigabyte
                    digest.update(block)
    return digest.hexdigest()[:16]
