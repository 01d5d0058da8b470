"""Which GPU a worker would get, found without torch."""

from __future__ import annotations

import os
import re
import subprocess
from pathlib import Path

from attnbench._errors import InputError

_AMD_NODES = Path("/sys/class/kfd/kfd/topology/nodes")
# Without persistence mode, nvidia-smi first wakes every card, which takes seconds on a large host.
_SMI_SECONDS = 60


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
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
    try:
        return subprocess.run(command, capture_output=True, errors="replace", timeout=_SMI_SECONDS).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""


def _nvidia() -> str:
    listing = _ask_nvidia("index,uuid,compute_cap")
    cards = re.findall(r"^(\d+), (\S+), (\d+)\.(\d)", listing, re.MULTILINE)
    wanted = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0].strip()
    for index, uuid, major, minor in cards:
        # A MIG slice is not listed, but the cards of such a host are all alike.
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
            continue  # a card that belongs to another container
        if found:
            return f"gfx{found[1]}{int(found[2]):x}{int(found[3]):x}"
    return ""
