"""Whether NVIDIA's driver can run the CUDA in a spec's lock, which is known before anything is downloaded."""

from __future__ import annotations

import os
import subprocess
import sys

from attnbench._envs import gpu, wheel_lock
from attnbench._envs.specs import Spec

CUDA_12_ENVIRONMENT = "pytorch-cu12"
# For each major version of CUDA, whose later minor versions need no newer driver.
_FIRST_DRIVER = {11: 450, 12: 525, 13: 580}
_ASK_LIBCUDA = "from ctypes import *; v = c_int(); CDLL('libcuda.so.1').cuDriverGetVersion(byref(v)); print(v.value)"


def shortfall(spec: Spec, driver: str) -> str:
    """The cause and the fix. Empty if the driver will do, or the spec is yet to be locked."""
    pins = wheel_lock.find(spec) or {} if driver else {}
    runtimes = [pin.version for name, pin in pins.items() if name.startswith("nvidia-cuda-runtime") and pin.version]
    # Of several, the others may serve packages that the run never loads.
    cuda = min((int(version.partition(".")[0]) for version in runtimes), default=0)
    if cuda not in _FIRST_DRIVER or _branch(driver) >= _FIRST_DRIVER[cuda] or _cuda_of_library(spec) >= cuda:
        return ""
    older = f"use {CUDA_12_ENVIRONMENT}, " if _branch(driver) >= _FIRST_DRIVER[12] else ""
    return (
        f"{spec.name} has torch for CUDA {cuda}, which needs NVIDIA's driver {_FIRST_DRIVER[cuda]} or later, and this "
        f"machine has {driver}. Upgrade the driver, {older}or do without the GPU: --target {gpu.detect_target()}."
    )


def _branch(driver: str) -> int:
    return int(driver.partition(".")[0])


def _cuda_of_library(spec: Spec) -> int:
    """NVIDIA's forward compatibility package gives an old driver a newer libcuda."""
    command = [sys.executable, "-I", "-S", "-c", _ASK_LIBCUDA]
    answer = subprocess.run(command, env={**os.environ, **spec.variables}, capture_output=True, check=False).stdout
    return int(answer) // 1000 if answer.strip().isdigit() else 0
