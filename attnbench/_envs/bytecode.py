"""Keeps a new environment from compiling torch again: that takes ten times as long as installing it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from attnbench._build.process import run_guarded
from attnbench._errors import ExecutionError


def borrow(site: Path, donors: Iterable[Path]) -> None:
    """Link the donors' bytecode wherever both sides hold the very same source file, as uv's hard links make them."""
    for donor in donors:
        for cache in _cache_folders(donor):
            package = site / cache.parent.relative_to(donor)
            if package.is_dir():
                _borrow_folder(cache, package)


def warm(python: Path, modules: Iterable[str], name: str) -> None:
    """Import each module once. That proves the environment, and compiles only what a worker will load."""
    imports = "; ".join(f"import {module}" for module in modules)
    done = run_guarded([python, "-I", "-c", imports], os.environ)
    if done.returncode:
        cause = (done.stderr.strip().splitlines() or [f"Python ended with status {done.returncode}"])[-1]
        raise ExecutionError(f"{name} was installed, but `{imports}` fails in it: {cause}. Choose other versions.")


def _cache_folders(site: Path) -> Iterable[Path]:
    for folder, children, _ in os.walk(site):
        if "__pycache__" in children:
            yield Path(folder, "__pycache__")
        children[:] = [child for child in children if child not in ("__pycache__", "include")]


def _borrow_folder(cache: Path, package: Path) -> None:
    for compiled in cache.glob("*.pyc"):
        source = compiled.name.partition(".")[0] + ".py"
        # It is only a saving: a missing source, a link already there, or a disk without hard links all just lose it.
        with contextlib.suppress(OSError):
            if (package / source).samefile(cache.parent / source):
                (package / cache.name).mkdir(exist_ok=True)
                (package / cache.name / compiled.name).hardlink_to(compiled)
