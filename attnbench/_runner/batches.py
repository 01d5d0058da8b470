"""Groups cells into batches, one process each for every environment, and batches into waves that run together."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from attnbench._model.case import Case
from attnbench._model.protocol import BackendInfo

# What each further process adds to a wave, by whether there is a GPU. Its driver makes contexts one at a time;
# without one, each batch imports Triton twice, to compile and to interpret.
_START_SECONDS = {True: 0.5, False: 4.0}
_USER_COMPILE_SECONDS = 1.0
# Loading from a compile cache, as a share of compiling.
_RELOAD_SHARE = 0.25
# A context, a case's tensors and the reference's scratch space.
_BYTES_PER_JOB = 4 << 30
_MOST_JOBS = 16


@dataclass(frozen=True)
class Batch:
    backend: str
    cases: list[Case]


def default_jobs(memory_bytes: int) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(min(cores, memory_bytes // _BYTES_PER_JOB, _MOST_JOBS), 1)


def _processes_worth_starting(info: BackendInfo | None, cases: list[Case], *, gpu: bool, compiled: bool) -> int:
    binaries = len(cases)
    if info and info.uses_triton:  # sizes are run-time arguments, so a sweep over them compiles once
        binaries = len({(case.dtype, case.head_dim, case.mode, case.features) for case in cases})
    seconds = binaries * (info.compile_seconds if info else _USER_COMPILE_SECONDS) * (_RELOAD_SHARE if compiled else 1)
    # With n processes a wave takes seconds / n, and n starts.
    return max(min(round(math.sqrt(seconds / _START_SECONDS[gpu])), binaries), 1)


def waves(
    cells: Mapping[str, list[Case]], known: Mapping[str, BackendInfo], width: int, *, gpu: bool, compiled: bool
) -> Iterator[list[Batch]]:
    """No wave has more than `width` batches, and a backend's batches stay in one wave."""
    wave: list[Batch] = []
    for backend, cases in cells.items():
        wanted = _processes_worth_starting(known.get(backend), cases, gpu=gpu, compiled=compiled)
        size = math.ceil(len(cases) / min(wanted, width))
        # Neighbours stay together, since the forward and backward cases of a shape share compiled code.
        batches = [Batch(backend, cases[start : start + size]) for start in range(0, len(cases), size)]
        if len(wave) + len(batches) > width:
            yield wave
            wave = []
        wave += batches
    if wave:
        yield wave
