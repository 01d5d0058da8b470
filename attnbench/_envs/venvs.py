"""Environments built from a spec's two locks: a conda prefix with Python, and a venv of wheels on top of it."""

from __future__ import annotations

import contextlib
import os
import platform
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from attnbench import _cache as cache
from attnbench._cache import cache_dir
from attnbench._envs import conda_lock, pins, wheel_lock
from attnbench._envs.conda_lock import CondaLock
from attnbench._envs.environment import Environment, Promise
from attnbench._envs.pins import Pins, run_uv
from attnbench._envs.requirements import PROMISED_MODULES
from attnbench._envs.specs import Spec
from attnbench._errors import ExecutionError
from attnbench._programs import last_line, run_guarded

# The oldest environments have run the most, and so hold the most bytecode. Each one costs a walk of its folders.
_MAX_SIBLINGS = 3


def require_supported_host() -> None:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise ExecutionError(
            f"Pinned environments are locked for Linux on x86-64, and this is {sys.platform} on {platform.machine()}. "
            "Install torch yourself, then use `current` or the path of that interpreter."
        )


def folder_of(spec: Spec) -> Path | None:
    """Where the spec's environment lies, built or not. None until it is locked."""
    conda, wheels = conda_lock.find(spec), wheel_lock.find(spec)
    return None if conda is None or wheels is None else _folder(conda, wheels)


def ensure(spec: Spec, report: cache.Report) -> Environment:
    require_supported_host()
    conda, wheels = conda_lock.for_spec(spec, report), wheel_lock.ensure(spec, report)
    versions = conda.slots | pins.versions_by_slot(wheels)
    modules = [module for module in PROMISED_MODULES if module in versions]
    prefix = conda_lock.install(conda, f"Python {conda.python_version}", report)

    def fill(folder: Path) -> None:
        python = folder / "bin" / "python"
        shared = ["--system-site-packages"] if spec.conda else []
        run_uv(["venv", "--python", prefix / "bin" / "python", *shared, folder], doing=f"create {spec.name}")
        summary = ", ".join(f"{module} {versions[module]}" for module in modules)
        report(f"Installing {spec.name}: {summary} ({len(wheels)} wheels; a first download takes minutes)")
        pins.install(wheels, ["--python", python], spec.indexes, doing=f"install {spec.name}")
        report(f"Checking {spec.name}")
        site = Path("lib", f"python{conda.python_version}", "site-packages")
        _link_bytecode(folder / site, [other / site for other in _with_same_torch(versions.get("torch", ""), site)])
        _require_imports(python, modules, spec.name)

    folder = cache.ensure(_folder(conda, wheels), fill, report)
    python = folder / "bin" / "python"
    if not python.exists():
        raise ExecutionError(f"{python} is gone: was the cache moved? Run `attnbench env remove {spec.name}`.")
    # conda's builds add their build number to `__version__`, so only their place can be promised.
    promises = {module: Promise(folder=prefix) for module in modules}
    pinned = pins.versions_by_slot(wheels)
    promises |= {module: Promise(_as_imported(pinned[module]), folder) for module in modules if module in pinned}
    return Environment(spec.name, str(python), isolated=True, promises=promises, lock_hash=folder.name)


def _folder(conda: CondaLock, wheels: Pins) -> Path:
    return cache_dir() / "envs" / cache.digest(conda.digest, cache.digest(pins.render(wheels)))


def _with_same_torch(torch: str, site: Path) -> list[Path]:
    same_torch = (cache_dir() / "envs").glob(f"*/{site}/torch-{torch}.dist-info")
    folders = [path.parents[len(site.parts)] for path in same_torch]
    return sorted(filter(cache.is_ready, folders), key=lambda folder: folder.stat().st_mtime)[:_MAX_SIBLINGS]


def _as_imported(version: str) -> str:
    """A post release repackages a wheel, and leaves its `__version__` as it was."""
    return re.sub(r"\.post\d+", "", version).partition("+")[0]


def _link_bytecode(site: Path, others: Iterable[Path]) -> None:
    """Links bytecode wherever another environment holds the very same source file, as uv's hard links make them.

    Compiling torch again takes ten times as long as installing it.
    """
    for other in others:
        for folder, children, _ in os.walk(other):
            if "__pycache__" in children and (package := site / Path(folder).relative_to(other)).is_dir():
                _link_compiled(Path(folder, "__pycache__"), package)
            children[:] = [child for child in children if child not in ("__pycache__", "include")]


def _require_imports(python: Path, modules: Iterable[str], name: str) -> None:
    """Import each module once. That proves the environment, and compiles only what a worker will load."""
    imports = "; ".join(f"import {module}" for module in modules)
    done = run_guarded([python, "-I", "-c", imports], os.environ)
    if done.returncode:
        cause = last_line(done.stderr) or f"Python ended with status {done.returncode}"
        raise ExecutionError(f"{name} was installed, but `{imports}` fails in it: {cause}. Choose other versions.")


def _link_compiled(pycache: Path, package: Path) -> None:
    for compiled in pycache.glob("*.pyc"):
        source = compiled.name.partition(".")[0] + ".py"
        # It is only a saving: a missing source, a link already there, or a disk without hard links all just lose it.
        with contextlib.suppress(OSError):
            if (package / source).samefile(pycache.parent / source):
                (package / pycache.name).mkdir(exist_ok=True)
                (package / pycache.name / compiled.name).hardlink_to(compiled)
