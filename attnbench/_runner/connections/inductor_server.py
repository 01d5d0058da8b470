"""A second fork server, which has imported torch.compile. That takes seconds, which each worker would else spend."""

from __future__ import annotations

import threading
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from attnbench._errors import ExecutionError
from attnbench._model.protocol import Assignment
from attnbench._runner.connections.fork_server import ForkServer
from attnbench._runner.connections.worker_process import WorkerProcess

_TIMEOUT_S = 300


class InductorServer:
    def __init__(self, fork_server: ForkServer) -> None:
        self.fork_server, self._lock = fork_server, threading.Lock()
        self._usable: Future[bool] | None = None

    def start(self, assignment: Assignment) -> Future[bool]:
        """Once, in the background. It comes to whether its workers can use the device."""
        with self._lock:
            if self._usable is None:
                pool = ThreadPoolExecutor(1)
                self._usable = pool.submit(self._try, replace(assignment, with_inductor=True))
                pool.shutdown(wait=False)
            return self._usable

    def _try(self, assignment: Assignment) -> bool:
        try:
            process = WorkerProcess(self.fork_server, assignment)
        except ExecutionError:  # the first fork server will do
            return False
        outcome = process.request("try_inductor", _TIMEOUT_S, {})
        process.stop()
        return not (outcome.failure or outcome.fatal)
