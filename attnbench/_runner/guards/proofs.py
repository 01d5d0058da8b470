"""On a GPU, has the hooks into Triton prove themselves while the first kernels compile, and not before."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from attnbench._model.protocol import Failed
from attnbench._runner.connections.worker import Worker

_T = TypeVar("_T")
# The worker reports twice a second, and sets its own limit.
_TIMEOUT_S = 300
_MOST_AT_ONCE = 16


class Proofs:
    """Those of one side, each in a process of its own."""

    def __init__(self, worker_for: Callable[[str], Worker]) -> None:
        self._worker_for, self._lock = worker_for, threading.Lock()
        self._pool = ThreadPoolExecutor(_MOST_AT_ONCE)
        self._by_backend: dict[str, Future[None]] = {}

    def beside(self, backend: str, work: Callable[[], _T]) -> _T | None:
        """What `work` gives, once the proof has held too. None if the proof could not run, as for want of memory.

        A hook that is shown not to work ends the run, whatever became of `work`.
        """
        with self._lock:
            if backend not in self._by_backend:
                self._by_backend[backend] = self._pool.submit(self._prove, backend)
            proof = self._by_backend[backend]
        if proof.done() and isinstance(proof.exception(), Failed):
            return None
        outcome = work()
        try:
            proof.result()
        except Failed:
            return None
        return outcome

    def _prove(self, backend: str) -> None:
        worker = self._worker_for(backend)
        try:
            worker.request("require_proofs", _TIMEOUT_S)
        finally:
            worker.stop()
