"""Groups cells into tasks, one process each in every environment, and tasks into batches that live together."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from attnbench._model.case import Case
from attnbench._runner.workloads import Cells, CompileCost

# What each further process adds to a batch, by whether there is a GPU. Its driver makes contexts one at a time;
# without one, each task imports Triton twice, to compile and to interpret.
START_SECONDS = {True: 0.5, False: 4.0}
# A context, a case's tensors and the reference's scratch space.
_BYTES_PER_JOB = 4 << 30
_MOST_JOBS = 16
# A process that waits to time its cells holds a context and some cached blocks, and must leave room for those at work.
_BYTES_PER_PROCESS = 7 << 28
_PROCESSES_PER_JOB = 4
# More than one, so that short tasks fill the gaps that long ones leave.
_TASKS_PER_JOB = 1.5


class Task(NamedTuple):
    backend: str
    cases: list[Case]


def default_jobs(memory_bytes: int) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(min(cores, memory_bytes // _BYTES_PER_JOB, _MOST_JOBS), 1)


def most_processes(jobs: int, memory_bytes: int) -> int:
    """That may live at once, of which `jobs` work. One job asks for the device to itself."""
    host_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    room = min(memory_bytes, host_bytes) // _BYTES_PER_PROCESS
    return max(min(jobs * _PROCESSES_PER_JOB, room), jobs) if jobs > 1 else 1


def batches(
    cells: Cells, cost: Callable[[str, Sequence[Case]], CompileCost], width: int, jobs: int, *, gpu: bool
) -> Iterator[list[Task]]:
    """No batch has more than `width` tasks. A backend gets at most `jobs`, which stay in one batch."""
    batch: list[Task] = []
    costs = {backend: cost(backend, cases) for backend, cases in cells.items()}
    all_seconds = sum(binaries * seconds_each for binaries, seconds_each in costs.values())
    for backend, cases in cells.items():
        binaries, seconds_each = costs[backend]
        # With n processes a batch takes seconds / n, and n starts. That holds only while there are cores for them.
        quickest = round(math.sqrt(binaries * seconds_each / START_SECONDS[gpu]))
        share = math.ceil(_TASKS_PER_JOB * jobs * binaries * seconds_each / all_seconds) if all_seconds else 1
        processes = max(min(quickest, share, binaries, width, jobs), 1)
        size = math.ceil(len(cases) / processes)
        # Neighbours stay together, since the forward and backward cases of a shape share compiled code.
        tasks = [Task(backend, cases[start : start + size]) for start in range(0, len(cases), size)]
        if len(batch) + len(tasks) > width:
            yield batch
            batch = []
        batch += tasks
    if batch:
        yield batch
