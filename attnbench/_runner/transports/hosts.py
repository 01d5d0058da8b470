"""Where a worker runs. Every host gives the same thing: a pipe of lines in each direction."""

from __future__ import annotations

import contextlib
import importlib
import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from attnbench._cache import cache_dir
from attnbench._envs.environment import Environment
from attnbench._errors import ExecutionError

PACKAGE = Path(__file__).resolve().parents[2]
BOOT = PACKAGE / "_worker" / "boot.py"
# Otherwise each worker would start a pool of compilers, one for every core.
WORKER_DEFAULTS = {"TORCHINDUCTOR_COMPILE_THREADS": "1", "PYTHONUNBUFFERED": "1"}
_EXIT_WAIT_S = 10
# Such as PYTHONWARNINGS=error, or PYTHONOPTIMIZE, which removes Triton's asserts. The few that are let through say
# where things lie, or how text is read.
_PYTHON_SWITCH = re.compile(
    r"PYTHON(?!PATH|HOME|USERBASE|NOUSERSITE|PLATLIBDIR|PYCACHEPREFIX|DONTWRITEBYTECODE|HASHSEED|UTF)[A-Z]+"
)


class Connection(Protocol):
    def send(self, line: bytes) -> None:
        """Raises OSError once the worker is gone."""

    def lines(self) -> Iterator[bytes]:
        """Ends when the worker does."""

    def log(self) -> str:
        """What the worker wrote to its standard error."""

    def close(self) -> None:
        """Ends the worker and all that it started."""


def pinned(environment: Environment) -> Environment:
    """With its image named by id, since a tag can move between runs, or during one."""
    if not environment.image:
        return environment
    _require_docker_sdk(environment)
    from attnbench._runner.transports import container_engine

    return replace(environment, image=container_engine.image_id(container_engine.open_engine(), environment.image))


def connect(
    environment: Environment, readable: Sequence[Path], writable: Sequence[Path], *, cpu_only: bool = False
) -> Connection:
    """The worker must find the given folders, and the package, at the same paths as the controller."""
    if not environment.image:
        return _LocalProcess(environment)
    _require_docker_sdk(environment)
    from attnbench._runner.transports import containers

    return containers.start(environment, BOOT, WORKER_DEFAULTS, [PACKAGE, *readable], writable, cpu_only=cpu_only)


def _require_docker_sdk(environment: Environment) -> None:
    try:
        importlib.import_module("docker.client")
    except ModuleNotFoundError as error:
        raise ExecutionError(f"{environment.name} needs the Docker SDK ({error}): run `pip install docker`.") from None


class _LocalProcess:
    def __init__(self, environment: Environment) -> None:
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 (closed with the connection)
        try:
            # In a session of its own: Ctrl-C goes to the controller alone, which saves and then closes the pipe.
            self._process = subprocess.Popen(
                [environment.python, str(BOOT), str(cache_dir() / "compiled" / "bytecode")],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env=local_variables(environment),
                start_new_session=True,
            )
        except OSError as error:
            self._log.close()
            raise ExecutionError(f"Cannot start {environment.python} for {environment.name}: {error}.") from None

    def send(self, line: bytes) -> None:
        assert self._process.stdin
        if self._process.stdin.closed:
            raise BrokenPipeError
        self._process.stdin.write(line)
        self._process.stdin.flush()

    def lines(self) -> Iterator[bytes]:
        assert self._process.stdout
        with self._process.stdout:
            yield from self._process.stdout

    def log(self) -> str:
        self._log.seek(0)
        return self._log.read().decode(errors="replace")

    def close(self) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError):
            self._process.stdin.close()
        self._process.terminate()  # for one that is still importing torch
        self._process.send_signal(signal.SIGCONT)  # for one that was stopped
        try:
            self._process.wait(_EXIT_WAIT_S)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._log.close()


def local_variables(environment: Environment) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if not _PYTHON_SWITCH.fullmatch(name)}
    variables = {**WORKER_DEFAULTS, **inherited, **environment.variables}
    # Set by mistake, it would run a GPU's kernels in the interpreter, and time that.
    variables.pop("TRITON_INTERPRET", None)
    if environment.isolated:
        for name in ("PYTHONPATH", "PYTHONHOME", "PYTHONDONTWRITEBYTECODE"):
            variables.pop(name, None)
        variables |= {"PYTHONNOUSERSITE": "1", **environment.variables}
    # Python reads no .pth file on PYTHONPATH, and packages such as the CuTe DSL are found only through theirs.
    installed = (each for each in environment.overlays if any(each.glob("*.dist-info")))
    if sites := [str(each) for each in installed if any(each.glob("*.pth"))]:
        variables["ATTNBENCH_SITES"] = os.pathsep.join(sites)
    search = [*map(str, environment.overlays), *filter(None, [variables.get("PYTHONPATH")])]
    return variables | ({"PYTHONPATH": os.pathsep.join(search)} if search else {})
