"""`docker:IMAGE`: what a worker's container is given, and as whom it runs."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from docker.client import DockerClient
from docker.types import DeviceRequest, Mount

from attnbench._envs import gpu
from attnbench._envs.environment import Environment
from attnbench._errors import InputError
from attnbench._files import user_path
from attnbench._runner.transports import container_engine
from attnbench._runner.transports.container_engine import Container
from attnbench._runner.transports.container_python import Python, find_python

MOUNTS_VARIABLE = "ATTNBENCH_DOCKER_MOUNTS"

_ENTRY = Path(__file__).with_name("container_entry.py")
# For temporary files too, since a kernel in /tmp makes /tmp read-only.
_HOME = "/attnbench-home"
# Every GPU is passed, so these choose the same one inside as outside. No other variable gets in.
_GPU_VARIABLES = (
    "CUDA_DEVICE_ORDER",
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "ZE_AFFINITY_MASK",
)
_AMD_AND_INTEL_DEVICES = ("kfd", "dri/renderD*")


def start(
    environment: Environment,
    script: Path,
    defaults: Mapping[str, str],
    readable: Sequence[Path],
    writable: Sequence[Path],
    *,
    cpu_only: bool = False,
) -> Container:
    """Runs the script with the image's Python. The folders appear at their own paths."""
    name, extra = environment.name, _extra_folders()
    engine = container_engine.open_engine()
    with container_engine.engine_errors(f"start {name}"):
        image = container_engine.image_id(engine, environment.image)
        container_engine.remove_abandoned(engine)
        python = find_python(engine, image, name, _mounts(extra, ()))
        _require_unhidden(python, [*readable, *writable], name)
        for folder in writable:
            folder.mkdir(parents=True, exist_ok=True)
        return Container(
            engine,
            image,
            [python.path, "-I", "-c", _ENTRY.read_text(), *_identity(engine), str(script)],
            user="0:0",
            environment={**defaults, **_variables(python), **environment.variables},
            mounts=_mounts([*extra, *readable], writable),
            **({} if cpu_only else _gpus()),
        )


def _extra_folders() -> list[Path]:
    words = filter(None, os.environ.get(MOUNTS_VARIABLE, "").split(os.pathsep))
    folders = [user_path(word).absolute() for word in words]
    if missing := next((folder for folder in folders if not folder.exists()), None):
        raise InputError(f"{MOUNTS_VARIABLE} names {missing}, which does not exist. List folders, with colons between.")
    return folders


def _mounts(readable: Iterable[Path], writable: Iterable[Path]) -> list[Mount]:
    read_only = dict.fromkeys(readable, True) | dict.fromkeys(writable, False)
    return [Mount(str(folder), str(folder), type="bind", read_only=flag) for folder, flag in read_only.items()]


def _require_unhidden(python: Python, folders: Iterable[Path], name: str) -> None:
    """Otherwise the host's files at those paths would be tested under the image's name."""
    for folder in folders:
        if hidden := next((path for path in (python.path, python.torch) if Path(path).is_relative_to(folder)), None):
            raise InputError(
                f"{folder} is mounted at its own path, where it would hide {hidden} in {name}. "
                "Move the kernel or the output to a folder of its own."
            )


def _identity(engine: DockerClient) -> list[str]:
    """The user, group and further groups who own what the worker writes."""
    if any("rootless" in option for option in engine.info().get("SecurityOptions") or ()):
        return ["0", "0", ""]  # that engine's root is this user
    groups = {*os.getgroups(), *(device.stat().st_gid for device in _devices())}
    return [str(os.getuid()), str(os.getgid()), " ".join(map(str, groups))]


def _variables(python: Python) -> dict[str, str]:
    gpus = {name: os.environ[name] for name in _GPU_VARIABLES if name in os.environ}
    # torch asks for the user's name, and the image does not know this user.
    return gpus | {"HOME": _HOME, "TMPDIR": _HOME, "USER": "attnbench", "PYTHONUSERBASE": python.user_base}


def _devices() -> list[Path]:
    return [device for pattern in _AMD_AND_INTEL_DEVICES for device in Path("/dev").glob(pattern)]


def _gpus() -> dict[str, Any]:
    """An engine that cannot pass this machine's GPU refuses, so no run slips to the CPU unnoticed."""
    if gpu.detect_target().startswith("sm"):
        return {"device_requests": [DeviceRequest(count=-1, capabilities=[["gpu", "compute", "utility"]])]}
    return {"devices": list(map(str, _devices()))}
