"""A wheel index and a conda channel on disk, holding tiny stand-ins that the real uv and rattler install."""

from __future__ import annotations

import hashlib
import io
import json
import sys
import tarfile
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


def wheel(
    folder: Path,
    name: str,
    version: str,
    *,
    requires: Sequence[str] = (),
    module: str = "",
    tag: str = "py3-none-any",
    files: Mapping[str, str] | None = None,
) -> Path:
    stem = f"{name.replace('-', '_')}-{version}"
    needs = "".join(f"Requires-Dist: {text}\n" for text in requires)
    members = {
        f"{module or name.replace('-', '_')}/__init__.py": f"__version__ = {version!r}\n",
        f"{stem}.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        **(files or {}),
    }
    members[f"{stem}.dist-info/RECORD"] = "".join(f"{path},,\n" for path in members)
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / f"{stem}-{tag}.whl", "w") as archive:
        for path, text in members.items():
            member = zipfile.ZipInfo(path)
            member.external_attr = (0o100755 if "/bin/" in path else 0o100644) << 16
            archive.writestr(member, text)
    return folder / f"{stem}-{tag}.whl"


def make_index(root: Path) -> str:
    wheel(root / "torch", "torch", "2.1.0", requires=["pytorch-triton==3.2.0", "cudalib==1"])
    wheel(root / "torch", "torch", "2.2.0", requires=["triton==3.4.0", "cudalib==2"])
    wheel(root / "pytorch-triton", "pytorch-triton", "3.2.0", module="triton")
    for version in ("3.1.0", "3.3.0", "3.3.1", "3.4.0", "3.5.0rc1"):
        wheel(root / "triton", "triton", version)
    wheel(root / "triton", "triton", "3.0.0", tag="cp37-cp37m-manylinux_2_17_x86_64")
    for name, versions in {"numpy": ("1.26.4", "2.3.0", "2.4.0"), "cudalib": ("1", "2"), "helper": ("1",)}.items():
        for version in versions:
            wheel(root / name, name, version)
    wheel(root / "addon", "addon", "1", requires=["torch==2.1.0", "helper"])
    wheel(root / "numpy", "numpy", "0.1", files={"numpy/__init__.py": "raise ImportError('no BLAS')"})
    return publish(root)


def publish(root: Path) -> str:
    for project in root.iterdir():
        files = [*project.glob("*.whl"), *project.glob("*.tar.gz")]
        links = (f'<a href="{path.name}#sha256={_sha256(path)}">{path.name}</a>' for path in files)
        (project / "index.html").write_text("\n".join(links))
    return root.as_uri()


def make_channel(root: Path) -> str:
    """Its only package is a `python` that starts the one running the tests."""
    record = {"name": "python", "version": f"{PYTHON}.0", "build": "0", "build_number": 0, "subdir": "linux-64"}
    members = {
        "bin/python": f'#!/bin/sh\nexec "{Path(sys.executable).resolve()}" "$@"\n',
        "info/index.json": json.dumps(record),
        "info/files": "bin/python\n",
    }
    package = root / "conda-forge" / "linux-64" / f"python-{PYTHON}.0-0.tar.bz2"
    package.parent.mkdir(parents=True)
    with tarfile.open(package, "w:bz2") as archive:
        for path, text in members.items():
            member = tarfile.TarInfo(path)
            member.size, member.mode = len(text.encode()), 0o755
            archive.addfile(member, io.BytesIO(text.encode()))
    packages = {package.name: {**record, "depends": [], "sha256": _sha256(package)}}
    package.with_name("repodata.json").write_text(json.dumps({"packages": packages}))
    (root / "conda-forge" / "noarch").mkdir()
    (root / "conda-forge" / "noarch" / "repodata.json").write_text('{"packages": {}}')
    return root.as_uri()


def _sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
