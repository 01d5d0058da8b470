"""Groups cells into batches, one process each for every environment, and batches into waves that run together."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from attnbench._records.case import Case

# Starting another process costs a few seconds, so it is worth it only for this much compiling.
_COMPILE_SECONDS_PER_BATCH = 8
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


def waves(cells: Mapping[str, list[Case]], compile_seconds: Mapping[str, float], width: int) -> Iterator[list[Batch]]:
    """No wave has more than `width` batches, and a backend's batches stay in one wave."""
    wave: list[Batch] = []
    for backend, cases in cells.items():
        wanted = math.ceil(len(cases) * compile_seconds[backend] / _COMPILE_SECONDS_PER_BATCH)
        size = math.ceil(len(cases) / max(min(wanted, width), 1))
        # Neighbours stay together, since the forward and backward cases of a shape share compiled code.
        batches = [Batch(backend, cases[start : start + size]) for start in range(0, len(cases), size)]
        if len(wave) + len(batches) > width:
            yield wave
            wave = []
        wave += batches
    if wave:
        yield wave
