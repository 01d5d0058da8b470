"""Backends of other packages. They are found by their entry points, and imported only in a worker."""

from __future__ import annotations

import contextlib
import importlib.metadata
import importlib.util
from pathlib import Path

from attnbench._cache import cache_dir, text_digest
from attnbench._errors import InputError
from attnbench._files import write_whole
from attnbench._suites.kernel_files import KernelFile, hashed

GROUP = "attnbench.backends"


def names() -> list[str]:
    return sorted({entry.name for entry in importlib.metadata.entry_points(group=GROUP)})


def entry_for(name: str) -> tuple[str, str]:
    """The module, and the name of the class in it."""
    values = sorted({entry.value for entry in importlib.metadata.entry_points(group=GROUP, name=name)})
    if len(values) > 1:
        raise InputError(f"Two packages offer a backend {name!r}: {' and '.join(values)}. Uninstall one.")
    module, _, attribute = (part.strip() for part in values[0].partition("[")[0].partition(":"))
    if not all(part.isidentifier() for part in (*module.split("."), attribute or "BACKEND")):
        raise InputError(f"The entry point of {name!r} is {values[0]!r}. Its package must write MODULE:CLASS.")
    return module, attribute or "BACKEND"


def staged(name: str) -> KernelFile:
    """A folder with a link to that one package, and a file that names its class BACKEND.

    The worker searches the file's folder for modules. Were that the controller's site-packages, all else that lies
    there would leak into the environment under test.
    """
    module, attribute = entry_for(name)
    package = _top_package(module)
    folder = cache_dir() / "plugins" / text_digest(f"{package} {module}:{attribute}")
    file = folder / "attnbench_entry.py"
    if not file.exists():
        folder.mkdir(parents=True, exist_ok=True)
        if package:
            with contextlib.suppress(FileExistsError):
                (folder / package.name).symlink_to(package)
        write_whole(file, f"from {module} import {attribute} as BACKEND\n")  # another run may be reading it
    return hashed(file, "", folder)


def linked(file: KernelFile) -> list[Path]:
    """The folders that a worker must also be able to read."""
    targets = [link.resolve() for link in file.root.iterdir() if link.is_symlink()]
    return [target if target.is_dir() else target.parent for target in targets]


def _top_package(module: str) -> Path | None:
    """None if it is missing, which the worker then reports. Looking up a name without a dot imports nothing."""
    top, *rest = module.split(".")
    spec = importlib.util.find_spec(top)
    if spec is None:
        return None
    folders = [Path(folder).absolute() for folder in spec.submodule_search_locations or ()]
    if len(folders) > 1 and rest:  # a namespace that several packages share
        folders = [folder for folder in folders if (folder / rest[0]).is_dir() or any(folder.glob(f"{rest[0]}.*"))]
    return next(iter(folders), Path(spec.origin).absolute() if spec.origin else None)
