"""Which GPU a worker would get, and whether its driver can run a lock's CUDA. All is found without torch."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path

from attnbench._envs import wheel_lock
from attnbench._envs.specs import Spec
from attnbench._errors import InputError
from attnbench._programs import output_of

_AMD_NODES = Path("/sys/class/kfd/kfd/topology/nodes")

CUDA_12_ENVIRONMENT = "pytorch-cu12"
# For each major version of CUDA, whose later minor versions need no newer driver.
_FIRST_DRIVER = {11: 450, 12: 525, 13: 580}
_ASK_LIBCUDA = "from ctypes import *; v = c_int(); CDLL('libcuda.so.1').cuDriverGetVersion(byref(v)); print(v.value)"


def detect_target() -> str:
    """Such as sm90 or gfx942; empty without a GPU."""
    return _nvidia() or _amd()


def check_target(target: str) -> None:
    if target and not re.fullmatch(r"sm\d{2,3}|gfx[0-9a-f]{3,4}", target):
        raise InputError(f"{target!r} is not a target. Write it as sm80, sm90, sm100 or gfx942.")


def driver_version() -> str:
    """NVIDIA's, such as 580.65.06; empty unless one of its GPUs is visible."""
    found = re.search(r"^\d+(\.\d+)+$", _ask_nvidia("driver_version"), re.MULTILINE)
    return found[0] if found and _nvidia() else ""


def _ask_nvidia(fields: str) -> str:
    return output_of(["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"])


def _nvidia() -> str:
    listing = _ask_nvidia("index,uuid,compute_cap")
    gpus = re.findall(r"^(\d+), (\S+), (\d+)\.(\d)", listing, re.MULTILINE)
    wanted = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0].strip()
    for index, uuid, major, minor in gpus:
        # A MIG slice is not listed, but the GPUs of such a host are all alike.
        if wanted == index or wanted.startswith("MIG-") or (wanted.startswith("GPU-") and uuid.startswith(wanted)):
            return f"sm{major}{minor}"
    return ""


def _amd() -> str:
    if "" in (os.environ.get("HIP_VISIBLE_DEVICES"), os.environ.get("CUDA_VISIBLE_DEVICES")):
        return ""
    for node in sorted(_AMD_NODES.glob("*/properties")):
        try:
            found = re.search(r"^gfx_target_version ([1-9]\d*)(\d\d)(\d\d)$", node.read_text(), re.MULTILINE)
        except OSError:
            continue  # a GPU that belongs to another container
        if found:
            return f"gfx{found[1]}{int(found[2]):x}{int(found[3]):x}"
    return ""


def driver_problem(spec: Spec, driver: str) -> str:
    """The cause and the fix. Empty if the driver will do, or the spec is yet to be locked."""
    pins = wheel_lock.find(spec) or {} if driver else {}
    runtimes = [pin.version for name, pin in pins.items() if name.startswith("nvidia-cuda-runtime") and pin.version]
    # Of several, the others may serve packages that the run never loads.
    cuda = min((int(version.partition(".")[0]) for version in runtimes), default=0)
    branch = int(driver.partition(".")[0] or 0)
    if cuda not in _FIRST_DRIVER or branch >= _FIRST_DRIVER[cuda] or _cuda_of_library(spec) >= cuda:
        return ""
    older = f"use {CUDA_12_ENVIRONMENT}, " if branch >= _FIRST_DRIVER[12] else ""
    return (
        f"{spec.name} has torch for CUDA {cuda}, which needs NVIDIA's driver {_FIRST_DRIVER[cuda]} or later, and this "
        f"machine has {driver}. Upgrade the driver, {older}or do without the GPU: --target {detect_target()}."
    )


def _cuda_of_library(spec: Spec) -> int:
    """NVIDIA's forward compatibility package gives an old driver a newer libcuda."""
    answer = output_of([sys.executable, "-I", "-S", "-c", _ASK_LIBCUDA], {**os.environ, **spec.variables})
    return int(answer) // 1000 if answer.strip().isdigit() else 0
