"""Turns a path that the user gave into a folder for the search path, with no network and no installer."""

from __future__ import annotations

import hashlib
import re
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from attnbench import _cache as cache
from attnbench._cache import cache_dir
from attnbench._envs import inventory
from attnbench._envs.requirements import TRITON_PROVIDERS
from attnbench._errors import InputError

_ARCHIVES = (".tar", ".gz", ".tgz", ".xz", ".bz2", ".zst", ".zip")
# What a source tree holds at its top, and no one means to lay over an environment.
_NOT_PACKAGES = {"setup", "conftest", "noxfile", "test", "tests", "docs", "examples"}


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
    return cache.ensure(overlay_folder("link", package), lambda folder: _link(package, folder), report)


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
        stand_ins["triton"] = _describe_triton(site / "triton")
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


def _link(package: Path, folder: Path) -> None:
    (folder / _import_name(package)).symlink_to(package, target_is_directory=True)


def _describe_triton(package: Path) -> tuple[str, str]:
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
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            member.filename = re.sub(r"^[^/]+\.data/(purelib|platlib)/", "", member.filename) or "."
            try:
                path = Path(archive.extract(member, folder)) if not member.is_dir() else None
            except (zipfile.BadZipFile, zlib.error) as error:
                raise InputError(f"{wheel} is damaged: {error}. Download or build it again.") from error
            if path and member.external_attr >> 16 & 0o111:
                path.chmod(0o755)  # zipfile drops the mode, and Triton runs the ptxas in its wheel
