"""One process in a container, as a pipe of lines. The container goes when its input closes, however that happens."""

from __future__ import annotations

import contextlib
import os
import socket
import time
from collections.abc import Iterator
from typing import Any

import docker.errors
import docker.utils.socket
from docker.client import DockerClient
from docker.types import LogConfig

from attnbench._errors import ExecutionError, InputError

LABEL = "attnbench.fork_server"

# The driver can take this long to tear down a context with a hung kernel.
_REMOVAL_WAIT_S = 60
# No controller takes this long between creating a container and starting it.
_ABANDONED_AFTER_S = 600
_FIXES = {
    "could not select device driver": (
        "This machine has a GPU that the engine cannot pass on. Install the NVIDIA Container Toolkit, "
        "or pass --device cpu to run without it."
    ),
    "bind source path does not exist": "The engine must see this machine's files: use one that runs here.",
}
# The errors of the SDK's HTTP library are OSErrors.
_ENGINE_ERRORS = (docker.errors.DockerException, OSError)


def open_engine() -> DockerClient:
    try:
        return DockerClient.from_env()
    except _ENGINE_ERRORS as error:
        place = f" at {os.environ['DOCKER_HOST']}" if os.environ.get("DOCKER_HOST") else ""
        if "Permission denied" in str(error):
            raise ExecutionError(f"You may not use the Docker engine{place}. Join the group `docker`.") from None
        raise ExecutionError(
            f"No Docker engine answers{place} ({_root_cause(error)}). Start one, or point DOCKER_HOST at one."
        ) from None


def image_id(engine: DockerClient, image: str) -> str:
    """Never pulls: an image takes gigabytes, and which one is under test is the user's decision."""
    with engine_errors(f"look up the image {image}"):
        try:
            return str(engine.images.get(image).short_id)
        except docker.errors.APIError as error:
            if error.is_client_error():
                raise InputError(
                    f"The Docker engine has no image {image}. Fix the name, or run `docker pull {image}`."
                ) from None
            raise


def remove_abandoned(engine: DockerClient) -> None:
    """A controller that is killed between creating a container and starting it leaves one that never ends."""
    with contextlib.suppress(*_ENGINE_ERRORS):
        for found in engine.api.containers(all=True, filters={"label": LABEL, "status": "created"}):
            if time.time() - found["Created"] > _ABANDONED_AFTER_S:
                engine.api.remove_container(found["Id"], v=True)


@contextlib.contextmanager
def engine_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except _ENGINE_ERRORS as error:
        cause = str(getattr(error, "explanation", None) or _root_cause(error)).rstrip(".")
        fix = next((fix for sign, fix in _FIXES.items() if sign in cause), "")
        raise ExecutionError(f"Docker could not {doing}: {cause}. {fix}".strip()) from None


def _root_cause(error: BaseException) -> str:
    while inner := error.__cause__ or error.__context__:
        error = inner
    return getattr(error, "strerror", None) or str(error)


class Container:
    """A hosts.Connection. `options` are those of the SDK's `containers.create`."""

    def __init__(self, engine: DockerClient, image: str, command: list[str], **options: Any) -> None:
        self._log, self._closed = bytearray(), False
        self._container = engine.containers.create(
            image,
            entrypoint=command,  # which also drops the image's own command
            # Attached and not detached, the engine closes the input when this process's socket closes.
            stdin_open=True,
            detach=False,
            auto_remove=True,
            init=True,  # to reap the compilers of a killed worker
            network_mode="none",
            healthcheck={"test": ["NONE"]},  # it would run beside the timings
            log_config=LogConfig(type="none"),
            labels={LABEL: ""},
            **options,
        )
        with contextlib.ExitStack() as undo:
            undo.callback(self._remove)
            streams = dict.fromkeys(("stdin", "stdout", "stderr", "stream"), 1)
            self._stream: Any = self._container.attach_socket(params=streams)
            undo.callback(self._stream.close)
            # Over a Unix socket the SDK gives a read-only wrapper, with the time limit of a request.
            self._socket: Any = getattr(self._stream, "_sock", self._stream)
            self._socket.settimeout(None)
            self._container.start()
            undo.pop_all()

    def send(self, line: bytes) -> None:
        self._socket.sendall(line)

    def lines(self) -> Iterator[bytes]:
        unread = b""
        # ValueError is what reading gives once another thread has closed the socket.
        with contextlib.suppress(OSError, ValueError, docker.utils.socket.SocketError):
            for stream, data in docker.utils.socket.frames_iter(self._socket, tty=False):  # type: ignore[no-untyped-call]
                if stream == docker.utils.socket.STDERR:
                    self._log += data
                    continue
                *whole, unread = (unread + data).split(b"\n")
                yield from (line + b"\n" for line in whole)

    def log(self) -> str:
        return self._log.decode(errors="replace")

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._remove()
        self._stream.close()
        self._socket.close()

    def _remove(self) -> None:
        # Either fails if the engine has got there first, or is gone itself.
        with contextlib.suppress(*_ENGINE_ERRORS):
            self._container.remove(force=True, v=True)
        with contextlib.suppress(*_ENGINE_ERRORS):
            self._container.wait(condition="removed", timeout=_REMOVAL_WAIT_S)
