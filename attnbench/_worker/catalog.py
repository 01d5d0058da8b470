"""Finds the backend that a worker was assigned, and describes the built-in ones without loading them."""

from __future__ import annotations

import hashlib
import importlib.util
from pathlib import Path

from attnbench._backends import builtin_names
from attnbench._backends._base import Backend, Unavailable
from attnbench._backends._user import UserKernel, import_file
from attnbench._model.protocol import Assignment, BackendInfo
from attnbench._model.toolchain import Platform
from attnbench._model.wording import Reason

_PACKAGE = Path(__file__).parents[1]


def find(assignment: Assignment, platform: Platform) -> Backend:
    if assignment.function:
        return UserKernel(Path(assignment.file), assignment.function)
    backend: Backend = import_file(Path(assignment.file)).BACKEND() if assignment.file else _builtin(assignment.backend)
    if reason := _absence(backend, platform):
        raise Unavailable(reason)
    return backend


def describe_all(platform: Platform) -> dict[str, BackendInfo]:
    described = {}
    for name in builtin_names():
        backend = _builtin(name)
        described[name] = BackendInfo(
            installed=installed(backend.package),
            third_party=backend.package not in ("", "triton"),
            default=platform.kind in backend.default_on and not _misfit(backend, platform),
            uses_triton=backend.uses_triton,
            triton_on_gpu_only=backend.triton_on_gpu_only,
            compile_seconds=backend.compile_seconds,
            source_hash=_source_hash([f"_backends/{name}.py", *backend.sources]),
        )
    return described


def _builtin(name: str) -> Backend:
    backend: Backend = importlib.import_module(f"attnbench._backends.{name}").BACKEND()
    return backend


def _misfit(backend: Backend, platform: Platform) -> str:
    if platform.kind not in backend.platforms:
        return f"needs {' or '.join(backend.platforms)}, and the device is {platform.kind}"
    if platform.kind == "cuda" and platform.sm < backend.min_sm:
        return f"needs sm{backend.min_sm} or later, and the device is {platform.arch}"
    return ""


def _absence(backend: Backend, platform: Platform) -> str:
    missing = [name for name in (backend.package, "triton" if backend.uses_triton else "") if not installed(name)]
    return _misfit(backend, platform) or (Reason.NOT_INSTALLED(package=missing[0]) if missing else "")


def installed(module: str) -> bool:
    """Imports nothing, so that a broken package counts as installed, and fails later as an error."""
    top, *rest = module.split(".")
    if not top:
        return True
    spec = importlib.util.find_spec(top)
    if spec is None or not rest:
        return spec is not None
    places = [Path(folder, *rest) for folder in spec.submodule_search_locations or ()]
    return any(place.is_dir() or any(place.parent.glob(f"{place.name}.*")) for place in places)


def _source_hash(sources: list[str]) -> str:
    digest = hashlib.sha256()
    for source in (_PACKAGE / name for name in sources):
        for file in sorted(source.rglob("*")) if source.is_dir() else [source]:
            if file.is_file() and file.suffix != ".pyc":
                digest.update(file.read_bytes())
    return digest.hexdigest()[:16]
