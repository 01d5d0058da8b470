"""Whether there is a GPU, by its device files. This needs no torch, and does not touch the device."""

from __future__ import annotations

import os
from pathlib import Path

_GPU_FILES = ("nvidia[0-9]*", "kfd")
_HIDING_VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")


def has_visible_gpu() -> bool:
    hidden = any(os.environ.get(name) in ("", "-1") for name in _HIDING_VARIABLES)
    files = (file for pattern in _GPU_FILES for file in Path("/dev").glob(pattern))
    return not hidden and any(os.access(file, os.R_OK | os.W_OK) for file in files)


def rules_out_cpu(device_name: str) -> bool:
    """Whether a run on this device gets a GPU or stops."""
    return has_visible_gpu() if device_name == "auto" else device_name != "cpu"
