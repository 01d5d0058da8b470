"""Looks at what an environment really loads, and at the device it would use."""

from __future__ import annotations

import hashlib
import importlib.metadata
import importlib.util
import os
import platform
import re
import warnings
from pathlib import Path

import torch

from attnbench._backends._base import Unavailable
from attnbench._model.protocol import Probe
from attnbench._model.toolchain import Fingerprint
from attnbench._triton.inspection import identity
from attnbench._worker import catalog, gpu_files, reads
from attnbench._worker.device import open_device

_RELEVANT = re.compile(
    r"(TRITON|TORCH|PYTORCH|TORCHINDUCTOR|TORCHDYNAMO|CUDA|CUDNN|CUBLAS|HIP|HSA|AMDGCN|MLIR|LLVM|FLASH_ATTENTION|XFORMERS"
    r"|OMP|MKL|ONEDNN)_|NVIDIA_TF32_OVERRIDE|DISABLE_(LLVM|PTXAS|MMA)_|PTXAS_OPTIONS|LD_PRELOAD|LD_LIBRARY_PATH"
)
# These say where things are kept or which GPU to take, and change no result.
_IRRELEVANT = re.compile(r"CACHE_(DIR|PATH)$|VISIBLE_DEVICES$")


def probe(device_name: str, target: str, modules: list[str]) -> Probe:
    device = open_device(_chosen_device(device_name))
    fingerprint = Fingerprint(
        python=platform.python_version(),
        numpy=_module("numpy")[0],
        torch=str(torch.__version__),
        torch_commit=torch.version.git_version or "",
        torch_path=str(Path(torch.__file__).parent),
        triton_required=_triton_requirement(),
        cuda=str(torch.version.cuda or torch.version.hip or getattr(torch.version, "xpu", None) or ""),
        cudnn=_cudnn_version(),
        driver=device.driver(),
        platform=device.platform.kind,
        arch=device.platform.arch,
        device=device.name(),
        device_id=hashlib.sha256(device.identity().encode()).hexdigest()[:12],
        variables={
            name: value
            for name, value in sorted(os.environ.items())
            if _RELEVANT.match(name) and not _IRRELEVANT.search(name)
        },
    )
    for name, value in identity.describe(device.platform.arch or target).items():
        setattr(fingerprint, name, value)
    backends = catalog.describe_all(device.platform)
    versions = {name: _module(name) for name in modules}
    packages = reads.installed() if device.platform.kind == "cpu" else ""
    return Probe(fingerprint, str(device.torch), device.memory_bytes(), backends, versions, packages)


def _chosen_device(name: str) -> str:
    if name == "cpu":
        return name
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        counts = {kind: _device_count(kind) for kind in ("cuda", "xpu")}
    why = " ".join(str(caught[0].message).split()) if caught else f"torch {torch.__version__} finds none"
    kind, _, index = name.partition(":")
    if name == "auto":
        kind = next((kind for kind, count in counts.items() if count), "cpu")
        if kind == "cpu" and gpu_files.has_visible_gpu():
            raise Unavailable(f"this machine has a GPU that torch cannot use ({why}). Pass --device cpu to do without")
        return kind
    if not counts[kind]:
        raise Unavailable(f"there is no {kind} device ({why}). Pass --device cpu to do without")
    if int(index or 0) >= counts[kind]:
        raise Unavailable(f"there is no {name}: the last one is {kind}:{counts[kind] - 1}")
    return name


def _device_count(kind: str) -> int:
    api = getattr(torch, kind, None)
    return int(api.device_count()) if api and api.is_available() else 0


def _module(name: str) -> list[str]:
    """Its version and its file, or two empty strings."""
    if importlib.util.find_spec(name) is None:
        return ["", ""]
    try:
        module = importlib.import_module(name)
    except ImportError as error:
        return [f"one that fails to import ({error})", ""]
    return [str(getattr(module, "__version__", "")), getattr(module, "__file__", None) or ""]


def _cudnn_version() -> str:
    try:
        version = torch.backends.cudnn.version()
    except RuntimeError as error:  # torch refuses a cuDNN that is older than its own
        return str(error).splitlines()[0]
    return str(version or "")


def _triton_requirement() -> str:
    try:
        requirements = importlib.metadata.requires("torch") or []
    except importlib.metadata.PackageNotFoundError:
        return ""
    found = (re.match(r"(?:pytorch[-_])?triton[\w-]*\s*\(?([=~<>][^;)]*)", line) for line in requirements)
    return next((match[1].strip() for match in found if match), "")
