"""A second fork server, which has imported torch.compile. That takes seconds, which each worker would else spend."""

from __future__ import annotations

import threading
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from attnbench._errors import ExecutionError
from attnbench._model.protocol import Assignment
from attnbench._runner.connections.fork_server import ForkServer
from attnbench._runner.connections.worker_process import WorkerProcess
from attnbench._suites.selection import Selection
from attnbench._worker import gpu_files

_TIMEOUT_S = 300


class InductorServer:
    def __init__(self, fork_server: ForkServer) -> None:
        self.fork_server, self._lock = fork_server, threading.Lock()
        self._background = ThreadPoolExecutor(1)
        self._usable: Future[bool] | None = None

    def expect(self, selection: Selection) -> None:
        """Has it import torch beside the first fork server, which only then can tell if it is needed."""
        by_default = not (selection.backends or selection.kernels or selection.program)
        if (by_default or "flex" in selection.backends) and gpu_files.rules_out_cpu(selection.wanted_device):
            self._background.submit(self.fork_server.start)  # a failure comes back in `start`

    def start(self, assignment: Assignment) -> Future[bool]:
        """Once, in the background. It comes to whether its workers can use the device."""
        with self._lock:
            if self._usable is None:
                self._usable = self._background.submit(self._try, replace(assignment, with_inductor=True))
            return self._usable

    def _try(self, assignment: Assignment) -> bool:
        try:
            process = WorkerProcess(self.fork_server, assignment)
        except ExecutionError:  # the first fork server will do
            return False
        outcome = process.request("try_inductor", _TIMEOUT_S, {})
        process.stop()
        return not (outcome.failure or outcome.fatal)
