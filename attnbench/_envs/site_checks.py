"""Refuses an overlay that cannot take effect. Its base would run in its place, and the comparison would be green."""

from __future__ import annotations

import os
import platform
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from packaging.tags import Tag, parse_tag

from attnbench._envs import inventory, sites
from attnbench._envs.requirements import PROMISED_MODULES, slot_of
from attnbench._errors import InputError

# Reaches PREFIX/lib/python3.12/site-packages inside one folder more.
_SEARCH_DEPTH = 4
_EXTENSION = re.compile(r"(\w+)\.(?:cpython-(\d\d+)[a-z]*-.*|abi3\.)?so")


def require_effect(path: Path, site: Path, python: tuple[int, int]) -> None:
    """`site` is what the user's `path` puts on the search path."""
    _require_contents(path, site)
    _require_wheels_fit(path, site, python)
    _require_extensions_fit(path, site, python)


def _require_contents(path: Path, site: Path) -> None:
    modules = sites.modules_in(site)
    listed = set(map(slot_of, inventory.distributions([site])))
    has_packages = any((site / module).is_dir() for module in modules)
    for module in (module for module in PROMISED_MODULES if module not in modules):
        nested = next(_misplaced(site, module), None) if module in listed or not has_packages else None
        if nested:
            raise InputError(
                f"{path} holds {module} at {nested.relative_to(site)}, where Python does not look. "
                f"Lay {nested} over the environment."
            )
        if module in listed:
            raise InputError(
                f"{path} holds the metadata of {module}, but no {module}/__init__.py. Unpack it again; or, if it is "
                "an editable install, give the checkout."
            )
    if not modules and not any(map(_has_its_folder, site.glob("*.dist-info"))):
        raise InputError(f"{path} holds nothing importable. Give the folder or the wheel that holds the package.")


def _misplaced(site: Path, module: str) -> Iterator[Path]:
    """Wheels of the module, and copies that are renamed or lie too deep."""
    for name, children, files in os.walk(site):
        folder = Path(name)
        if folder != site and "__init__.py" in files:
            children.clear()
            if _is_a_copy(folder, module):
                yield folder
        elif "pyvenv.cfg" in files or len(folder.relative_to(site).parts) > _SEARCH_DEPTH:
            children.clear()
        else:
            yield from (folder / file for file in sorted(files) if re.fullmatch(rf"(\w+_)?{module}-.*\.whl", file))
            children[:] = sorted(child for child in children if not child.startswith("."))


def _is_a_copy(package: Path, module: str) -> bool:
    """Projects also give the name `triton` to a package of their own kernels."""
    if module == "triton" and (package / "runtime/jit.py").is_file():
        return True
    return package.name == module and b"__version__" in (package / "__init__.py").read_bytes()


def _has_its_folder(info: Path) -> bool:
    """For a namespace package, such as NVIDIA's libraries."""
    record = info / "RECORD"
    lines = record.read_text(errors="replace").splitlines() if record.is_file() else []
    tops = {line.partition("/")[0] for line in lines if "/" in line} - {info.name, "", "..", "bin", "__pycache__"}
    return any((info.parent / top).is_dir() for top in tops)


def _require_wheels_fit(path: Path, site: Path, python: tuple[int, int]) -> None:
    records = list(site.glob("*.dist-info/WHEEL"))
    # A package that is given alone leaves its metadata behind.
    for package in (site / module for module in sites.modules_in(site) if (site / module).is_symlink()):
        beside = list(package.resolve().parent.glob(f"{package.resolve().name}-*.dist-info/WHEEL"))
        records += beside if len(beside) == 1 else []
    for record in records:
        lines = re.findall(r"^Tag: (\S+-\S+-\S+)", record.read_text(errors="replace"), re.MULTILINE)
        tags = sorted((tag for line in lines for tag in parse_tag(line)), key=str)
        if tags and not any(_fits_python(tag, python) and _fits_host(tag) for tag in tags):
            raise _misfit(f"{path} holds {record.parent.stem} for {tags[0]}", python)


def _require_extensions_fit(path: Path, site: Path, python: tuple[int, int]) -> None:
    """For packages that come with no metadata. Python does not see a module that is named for another version."""
    builds: dict[Path, dict[str, Path]] = {}
    bare = [] if any(site.glob("*.dist-info")) else sites.modules_in(site)
    for file in [*site.glob("*.so"), *(file for module in bare for file in (site / module).rglob("*.so"))]:
        if found := _EXTENSION.fullmatch(file.name):
            builds.setdefault(file.with_name(found[1]), {})[found[2] or ""] = file
    for module, files in sorted(builds.items()):
        fits = files.keys() & {"", f"{python[0]}{python[1]}"}
        if not fits and not module.with_suffix(".py").exists():
            raise _misfit(f"{path} holds {min(files.values()).relative_to(site)}", python)


def _misfit(what: str, python: tuple[int, int]) -> InputError:
    return InputError(
        f"{what}, and the environment has Python {python[0]}.{python[1]} on {sys.platform} {platform.machine()}. "
        f"Get the build for cp{python[0]}{python[1]} on this platform."
    )


def _fits_python(tag: Tag, python: tuple[int, int]) -> bool:
    built_for = re.fullmatch(r"cp(\d)(\d+)", tag.interpreter)
    if not built_for:
        return not tag.interpreter.startswith("py2")
    version = (int(built_for[1]), int(built_for[2]))
    return version <= python if tag.abi == "abi3" else version == python


def _fits_host(tag: Tag) -> bool:
    if tag.platform == "any" or sys.platform != "linux":
        return True
    return "linux" in tag.platform and tag.platform.endswith(platform.machine())
