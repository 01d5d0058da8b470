"""Reads the output of `python -m torch.utils.collect_env`, or of vLLM's version of it, as a spec of that toolchain."""

from __future__ import annotations

import dataclasses
import re
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from attnbench._envs import requirements
from attnbench._envs.freeze_file import Listing, patch_releases
from attnbench._envs.specs import DEFAULT_PYTHON, PYTHONS, Spec
from attnbench._errors import InputError
from attnbench._parsing import parse_version

_TORCH_INDEX = "https://download.pytorch.org/whl"
# The CUDA of the wheel on the default index, by torch's series. That wheel has no label in its version.
_DEFAULT_BUILDS = {
    **dict.fromkeys(("2.1", "2.2", "2.3", "2.4"), "cu121"),
    **dict.fromkeys(("2.5", "2.6"), "cu124"),
    "2.7": "cu126",
    **dict.fromkeys(("2.8", "2.9", "2.10"), "cu128"),
    "2.11": "cu130",
    "2.16": "cu132",
}
_PUBLISHED_BUILD = re.compile(r"(cu\d+|rocm[\d.]+|cpu|xpu)?")
_KERNELS = re.compile("flash|xformers|cudnn-frontend")
# A report may be quoted, and Markdown may have escaped its brackets.
_START = r"^[>` \t]*"
_VALUE = r"([^\s`<]+)"
_PIP_LINE = re.compile(rf"\[pip3?\\?\] +([\w.-]+)=={_VALUE}")
_CONDA_LINE = re.compile(rf"{_START}\\?\[conda\\?\] +([\w.-]+) +(\d\S*) +pypi_0", re.MULTILINE)


def is_one(text: str) -> bool:
    listed = any(_PIP_LINE.search(line.partition("#")[0]) for line in text.split("\n"))
    return listed or bool(_values(text, "PyTorch version"))


def read(text: str, path: Path, name: str) -> Spec:
    torch = _torch(text, path)
    found = _PIP_LINE.findall(text) or _CONDA_LINE.findall(text)
    listed = [(canonicalize_name(package), version) for package, version in found]
    torches = [version for package, version in listed if package == "torch"]
    if torches and not any(_same_release(torch, version) for version in torches):
        raise InputError(
            f"{path}: torch {torch} was loaded, and pip lists {torches[0]}, so the list is another environment's. "
            "Remove its lines, or correct them."
        )
    python, notes = _python(text)
    listing = Listing(patch_releases(python))
    build = torch.local or _build(text)
    unlabelled = torch.local and torch.public in torches
    from_default = unlabelled or build == _DEFAULT_BUILDS.get(f"{torch.major}.{torch.minor}")
    lines = [f"torch=={torch.public}"]
    if torch.is_devrelease or (build and not from_default):
        index = f"{_TORCH_INDEX}{'/nightly' if torch.is_devrelease else ''}/{build or 'cpu'}"
        lines = [f"torch=={torch.public}+{build or 'cpu'}", f"--extra-index-url {index}"]
        listing.prereleases = torch.is_devrelease
    for package, version in listed:
        if package in requirements.TRITON_PROVIDERS and "+" in version and not torch.is_devrelease:
            raise InputError(
                f"{path}: its {package} {version} was built from source. Remove that line, and give a spec with this "
                "file as its `base` and the commit as the `ref` under [recipes.triton]."
            )
        lines += [f"{package}=={version}"] if _decides(package, build) else []
    listing.add_lines([(str(path), line) for line in lines], (path,))
    if not listing.packages.keys() & requirements.TRITON_PROVIDERS:
        notes.append("it lists no Triton, so it gets the one that its torch asks for")
    if kernels := [f"{package}=={version}" for package, version in listed if _KERNELS.search(package)]:
        notes.append(f"only its toolchain is installed. Lay these over it if they matter: {', '.join(kernels)}")
    spec = listing.spec(name, path, conda=() if python == DEFAULT_PYTHON else (f"python={python}",))
    return dataclasses.replace(spec, notes=tuple(notes))


def _values(text: str, key: str) -> list[str]:
    return list(dict.fromkeys(re.findall(rf"{_START}{key}[ \t]*:[ \t]*{_VALUE}", text, re.MULTILINE)))


def _torch(text: str, path: Path) -> Version:
    if not (named := _values(text, "PyTorch version")):
        raise InputError(f"{path}: no line starts with `PyTorch version:`. Give all that collect_env printed, as text.")
    first, *others = named
    if others:
        raise InputError(f"{path} holds reports of torch {first} and {others[0]}. Save each in a file of its own.")
    if not (torch := parse_version(first)):
        raise InputError(f"{path}: its PyTorch version is {first[:40]!r}. Give a report from where torch is installed.")
    if (torch.pre and not torch.is_devrelease) or not _PUBLISHED_BUILD.fullmatch(torch.local or ""):
        raise InputError(
            f"{path}: torch {torch} was built from source, or comes with an image, so no index holds it. "
            f"Use docker:IMAGE, or the nearest release: torch-{torch.major}.{torch.minor}."
        )
    return torch


def _same_release(torch: Version, text: str) -> bool:
    listed = parse_version(text)
    return bool(listed and listed.public == torch.public)


def _build(text: str) -> str:
    """For a torch with no label, such as conda's."""
    cuda = re.match(r"(\d+)\.(\d+)", "".join(_values(text, "CUDA used to build PyTorch")[:1]))
    return f"cu{cuda[1]}{cuda[2]}" if cuda else ""


def _python(text: str) -> tuple[str, list[str]]:
    series = ".".join("".join(_values(text, "Python version")[:1]).split(".")[:2])
    if series in PYTHONS:
        return series, []
    why = f"attnbench cannot use its Python {series[:20]}" if series else "it names no Python"
    return DEFAULT_PYTHON, [f"{why}, so it gets {DEFAULT_PYTHON}"]


def _decides(package: str, build: str) -> bool:
    """People swap cuDNN and cuBLAS under torch. Those of another CUDA are left over from an earlier torch."""
    cuda = build[:4]
    cublas = "nvidia-cublas" if cuda == "cu13" else f"nvidia-cublas-{cuda}"
    return package in ("numpy", f"nvidia-cudnn-{cuda}", cublas, *requirements.TRITON_PROVIDERS)
