"""Finds the Python that has torch in anyone's image, whose entrypoint may be all that would activate it."""

from __future__ import annotations

import contextlib
import json
import os
from dataclasses import dataclass

from docker.client import DockerClient
from docker.types import Mount

from attnbench._errors import ExecutionError
from attnbench._runner.transports.container_engine import Container

# The controller's own, or else the image's.
PYTHON_VARIABLE = "ATTNBENCH_DOCKER_PYTHON"

# Prints one line, and succeeds if there is a torch. It imports none, and ignores a checkout in the working folder.
_QUESTION = """
import sys
sys.path[:] = [entry for entry in sys.path if entry]
import importlib.util, json, os, site
spec = importlib.util.find_spec("torch")
torch = os.path.realpath(os.path.dirname(spec.origin)) if spec and spec.origin else ""
print("\\nfound", json.dumps({"path": sys.executable, "torch": torch, "user_base": site.getuserbase()}))
sys.exit(not torch)
"""
# What the image makes active wins. Failing that, every usual place is asked.
_SEARCH = f"""
[ -z "${PYTHON_VARIABLE}" ] || exec "${PYTHON_VARIABLE}" -c "$0"
for python in ${{VIRTUAL_ENV:+"$VIRTUAL_ENV/bin/python"}} ${{CONDA_PREFIX:+"$CONDA_PREFIX/bin/python"}} python python3
do
    "$python" -c "$0" && exit
done
for prefix in /* /.venv /*/.venv /*/venv /opt/* /opt/*/.venv /usr/local/* "$PWD"/.venv "$PWD"/venv "$HOME"/* \\
    "$HOME"/.venv "$HOME"/.conda "$PWD"/.pixi
do
    for python in "$prefix"/bin/python "$prefix"/envs/*/bin/python; do
        [ ! -x "$python" ] || "$python" -c "$0"
    done
done
"""


@dataclass(frozen=True)
class Python:
    path: str
    torch: str  # its folder, or empty
    user_base: str  # where `pip install --user` put things, for the image's own user


def find_python(engine: DockerClient, image: str, name: str, mounts: list[Mount]) -> Python:
    """Runs as the image's own user, so that it sees what that user sees."""
    chosen = os.environ.get(PYTHON_VARIABLE)
    command = [chosen, "-c", _QUESTION] if chosen else ["/bin/sh", "-c", _SEARCH, _QUESTION]
    with contextlib.closing(Container(engine, image, command, mounts=mounts)) as container:
        answers = [line.removeprefix(b"found ") for line in container.lines() if line.startswith(b"found ")]
    return _choose([Python(**json.loads(answer)) for answer in answers], name, command[0])


def _choose(found: list[Python], name: str, asked: str) -> Python:
    by_torch = {python.torch: python for python in reversed(found) if python.torch}
    if len(by_torch) == 1:
        return next(iter(by_torch.values()))
    fix = f"set {PYTHON_VARIABLE} to its path in the image"
    if by_torch:
        paths = ", ".join(sorted(python.path for python in by_torch.values()))
        raise ExecutionError(
            f"{name} has several Pythons with a torch, and none on its PATH: {paths}. Choose, and {fix}."
        )
    if found:
        paths = ", ".join(dict.fromkeys(python.path for python in found))
        raise ExecutionError(
            f"{name} has no torch in {paths}. Use an image with torch; if another Python has it, {fix}."
        )
    raise ExecutionError(f"Found no Python 3 in {name} by running {asked}. Use an image that has one, or {fix}.")
