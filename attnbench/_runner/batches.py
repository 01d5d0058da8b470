"""Groups cells into tasks, one process each in every environment, and tasks into batches that run together."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from attnbench._model.case import Case
from attnbench._runner.workloads import Cells, CompileCost

# What each further process adds to a batch, by whether there is a GPU. Its driver makes contexts one at a time;
# without one, each task imports Triton twice, to compile and to interpret.
_START_SECONDS = {True: 0.5, False: 4.0}
# Loading from a compile cache, as a fraction of compiling.
_RELOAD_FRACTION = 0.25
# A context, a case's tensors and the reference's scratch space.
_BYTES_PER_JOB = 4 << 30
_MOST_JOBS = 16


class Task(NamedTuple):
    backend: str
    cases: list[Case]


def default_jobs(memory_bytes: int) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(min(cores, memory_bytes // _BYTES_PER_JOB, _MOST_JOBS), 1)


def batches(
    cells: Cells, cost: Callable[[str, Sequence[Case]], CompileCost], width: int, *, gpu: bool, compiled: bool
) -> Iterator[list[Task]]:
    """No batch has more than `width` tasks, and a backend's tasks stay in one batch."""
    batch: list[Task] = []
    for backend, cases in cells.items():
        binaries, seconds_each = cost(backend, cases)
        seconds = binaries * seconds_each * (_RELOAD_FRACTION if compiled else 1)
        # With n processes a batch takes seconds / n, and n starts.
        processes = max(min(round(math.sqrt(seconds / _START_SECONDS[gpu])), binaries, width), 1)
        size = math.ceil(len(cases) / processes)
        # Neighbours stay together, since the forward and backward cases of a shape share compiled code.
        tasks = [Task(backend, cases[start : start + size]) for start in range(0, len(cases), size)]
        if len(batch) + len(tasks) > width:
            yield batch
            batch = []
        batch += tasks
    if batch:
        yield batch
