"""Turns a path that the user gave into a folder for the search path, and refuses one that cannot take effect."""

from __future__ import annotations

import hashlib
import os
import platform
import re
import sys
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from packaging.tags import Tag, parse_tag
from packaging.utils import parse_wheel_filename

from attnbench import _cache as cache
from attnbench._build import trees
from attnbench._cache import cache_dir
from attnbench._envs import inventory
from attnbench._envs.requirements import PROMISED_MODULES, TRITON_PROVIDERS, slot_of
from attnbench._errors import ExecutionError, InputError

_ARCHIVES = (".tar", ".gz", ".tgz", ".xz", ".bz2", ".zst", ".zip")
# What a source tree holds at its top, and no one means to lay over an environment.
_NOT_PACKAGES = {"setup", "conftest", "noxfile", "test", "tests", "docs", "examples"}

# Reaches PREFIX/lib/python3.12/site-packages inside one folder more.
_SEARCH_DEPTH = 4
_EXTENSION = re.compile(r"(\w+)\.(?:cpython-(\d\d+)[a-z]*-.*|abi3\.)?so")


def overlay_folder(*key: object) -> Path:
    return cache_dir() / "overlays" / cache.digest(*key)


def check(path: Path) -> None:
    if path.is_dir():
        _lone_package(path)
    elif path.suffix == ".whl" and path.is_file():
        wheel_folder(path)
    else:
        fix = "Unpack it, and give the folder" if path.suffix in _ARCHIVES else "Give one of those, or a requirement"
        raise InputError(f"{path} is neither a folder nor a wheel, so it cannot be laid over an environment. {fix}.")


def site_of(path: Path, report: cache.Report) -> Path:
    if not path.is_dir():
        return cache.ensure(wheel_folder(path), lambda folder: _unpack(path, folder, report), report)
    package = _lone_package(path)
    if package is None:
        return path
    # Its parent may hold anything, another torch included, so the package is linked into a folder of its own.
    return linked({_import_name(package): package}, report)


def linked(links: Mapping[str, Path], report: cache.Report) -> Path:
    def fill(site: Path) -> None:
        for name, path in links.items():
            (site / name).symlink_to(path, target_is_directory=True)

    return cache.ensure(overlay_folder("links", links), fill, report)


def wheel_folder(wheel: Path) -> Path:
    """Named by content, since a rebuilt wheel keeps its name."""
    content = hashlib.sha256()
    try:
        with zipfile.ZipFile(wheel) as archive:
            for member in archive.infolist():
                content.update(f"{member.filename} {member.CRC} {member.file_size} {member.external_attr}\n".encode())
    except (OSError, zipfile.BadZipFile) as error:
        raise InputError(f"{wheel} cannot be read as a wheel: {error}. Download or build it again.") from error
    return overlay_folder("wheel", content.hexdigest())


def modules_in(site: Path) -> set[str]:
    packages = {path.parent.name for path in site.glob("*/__init__.py")}
    modules = {path.name.partition(".")[0] for pattern in ("*.py", "*.so") for path in site.glob(pattern)}
    return {name for name in packages | modules if name.isidentifier()} - _NOT_PACKAGES


def triton_metadata(site: Path, present: Iterable[str], report: cache.Report) -> Path | None:
    """A folder of stand-in metadata that makes the site's Triton the only one, if one is needed.

    Triton finds its backends through entry points. Those of a hidden provider would name modules that this Triton
    lacks, and a bare package folder has none of its own.
    """
    own = TRITON_PROVIDERS & set(inventory.distributions([site]))
    stand_ins = dict.fromkeys(sorted(TRITON_PROVIDERS & set(present) - own), (inventory.SHADOWED, ""))
    if not own:
        stand_ins["triton"] = describe_triton(site / "triton")
    if not stand_ins:
        return None
    return cache.ensure(overlay_folder("metadata", stand_ins), lambda folder: _describe(stand_ins, folder), report)


def _lone_package(folder: Path) -> Path | None:
    """The one package that the folder is, or is a checkout of. None for a site folder."""
    # A stray __init__.py does not make a package of a folder that packages were installed into.
    if (folder / "__init__.py").is_file() and not _is_installation(folder):
        return _named_package(folder)
    for python in (folder / "python", folder):
        if (python / "triton" / "__init__.py").is_file() and (python != folder or (folder / "src").is_dir()):
            return _built_triton(python / "triton")
    if (folder / "bin" / "python").exists():
        raise InputError(f"{folder} is a whole environment. Use it as ENV, or lay its site-packages over another.")
    if not modules_in(folder) and not any(folder.glob("*.dist-info")):
        raise InputError(
            f"{folder} holds nothing importable. Give the folder that holds the package (such as triton/), "
            "the package's own folder, a wheel, or a Triton checkout that was built in place."
        )
    return None


def _is_installation(folder: Path) -> bool:
    if not any(folder.glob("*.dist-info")):
        return _import_name(folder) != "triton" and (folder / "triton/runtime/jit.py").is_file()
    return bool({"torch", "triton"} & modules_in(folder))


def _named_package(folder: Path) -> Path:
    package = folder.resolve() if folder.name in ("", "..") else folder
    if _import_name(package) == "triton" and (package.parent / "src").is_dir():
        return _built_triton(package)
    if not _import_name(package).isidentifier():
        raise InputError(f"{folder} is a package, but cannot be imported by that name. Rename the folder.")
    return package


def _import_name(package: Path) -> str:
    """A copy of Triton's package is often renamed after its version."""
    return "triton" if (package / "language").is_dir() and (package / "runtime" / "jit.py").is_file() else package.name


def _built_triton(package: Path) -> Path:
    if not any(package.glob("_C/libtriton*.so")):
        raise InputError(
            f"{package} is Triton's source, and has not been built. Run `pip install -e .` in the checkout, "
            "or set ATTNBENCH_SOURCE_TRITON to it and use triton-main."
        )
    return package


def describe_triton(package: Path) -> tuple[str, str]:
    """Its version and its entry points."""
    source = (package / "__init__.py").read_text(errors="replace")
    version = re.search(r"""^__version__\s*=\s*["'](\d+(\.\d+)*)""", source, re.MULTILINE)
    backends = sorted(path.parent.name for path in package.glob("backends/*/compiler.py"))
    entry_points = "[triton.backends]\n" + "".join(f"{name} = triton.backends.{name}\n" for name in backends)
    return version[1] if version else "0", entry_points


def _describe(stand_ins: Mapping[str, tuple[str, str]], folder: Path) -> None:
    for name, (version, entry_points) in stand_ins.items():
        info = folder / f"{name.replace('-', '_')}-{version}.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        (info / "entry_points.txt").write_text(entry_points)


def _unpack(wheel: Path, folder: Path, report: cache.Report) -> None:
    report(f"Unpacking {wheel.name}")
    try:
        trees.unzip(wheel, folder, lambda name: re.sub(r"^[^/]+\.data/(purelib|platlib)/", "", name) or "./")
    except (zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{wheel} is damaged: {error}. Download or build it again.") from error


def require_effect(path: Path, site: Path, python: tuple[int, int]) -> None:
    """`site` is what the user's `path` puts on the search path."""
    _require_contents(path, site)
    _require_wheels_fit(path, site, python)
    _require_extensions_fit(path, site, python)


def _require_contents(path: Path, site: Path) -> None:
    modules = modules_in(site)
    listed = set(map(slot_of, inventory.distributions([site])))
    has_packages = any((site / module).is_dir() for module in modules)
    for module in (module for module in PROMISED_MODULES if module not in modules):
        nested = next(_misplaced(site, module), None) if module in listed or not has_packages else None
        if nested:
            raise ExecutionError(
                f"{path} holds {module} at {nested.relative_to(site)}, where Python does not look. "
                f"Lay {nested} over the environment."
            )
        if module in listed:
            raise ExecutionError(
                f"{path} holds the metadata of {module}, but no {module}/__init__.py. Unpack it again; or, if it is "
                "an editable install, give the checkout."
            )
    if not modules and not any(map(_has_its_folder, site.glob("*.dist-info"))):
        raise ExecutionError(f"{path} holds nothing importable. Give the folder or the wheel that holds the package.")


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
    for package in (site / module for module in modules_in(site) if (site / module).is_symlink()):
        beside = list(package.resolve().parent.glob(f"{package.resolve().name}-*.dist-info/WHEEL"))
        records += beside if len(beside) == 1 else []
    for record in records:
        lines = re.findall(r"^Tag: (\S+-\S+-\S+)", record.read_text(errors="replace"), re.MULTILINE)
        tags = sorted((tag for line in lines for tag in parse_tag(line)), key=str)
        if tags and not any(_fits_python(tag, python) and _fits_host(tag) for tag in tags):
            raise InputError(_misfit(f"{path} holds {record.parent.stem} for {tags[0]}", python))


def _require_extensions_fit(path: Path, site: Path, python: tuple[int, int]) -> None:
    """For packages that come with no metadata. Python does not see a module that is named for another version."""
    builds: dict[Path, dict[str, Path]] = {}
    bare = [] if any(site.glob("*.dist-info")) else modules_in(site)
    for file in [*site.glob("*.so"), *(file for module in bare for file in (site / module).rglob("*.so"))]:
        if found := _EXTENSION.fullmatch(file.name):
            builds.setdefault(file.with_name(found[1]), {})[found[2] or ""] = file
    for module, files in sorted(builds.items()):
        fits = files.keys() & {"", f"{python[0]}{python[1]}"}
        if not fits and not module.with_suffix(".py").exists():
            raise ExecutionError(_misfit(f"{path} holds {min(files.values()).relative_to(site)}", python))


def fits(path: Path, python: tuple[int, int]) -> bool:
    """As far as that shows with nothing unpacked."""
    if not path.is_dir():
        return any(_fits_python(tag, python) and _fits_host(tag) for tag in parse_wheel_filename(path.name)[3])
    try:
        _require_wheels_fit(path, path, python)
    except InputError:
        return False
    return True


def _misfit(what: str, python: tuple[int, int]) -> str:
    return (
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
