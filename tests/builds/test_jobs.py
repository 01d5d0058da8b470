from __future__ import annotations

import os
from pathlib import Path

import pytest

from attnbench._build import compilers
from attnbench._build.compilers import GIB
from attnbench._errors import InputError
from tests.builds.files import write


@pytest.mark.parametrize(("gib", "expected"), [(1, 1), (21, 4), (4000, 64)])
def test_memory_and_cores_both_limit_the_jobs(monkeypatch: pytest.MonkeyPatch, gib: int, expected: int) -> None:
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(compilers, "free_memory", lambda: gib * GIB)
    assert compilers.job_count(5) == expected


def test_max_jobs_overrides_and_is_checked(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("MAX_JOBS", "37")
    assert compilers.job_count(1000) == 37
    monkeypatch.setenv("MAX_JOBS", "0")
    with pytest.raises(InputError, match="MAX_JOBS is '0'"):
        compilers.job_count(1)


@pytest.mark.parametrize(
    ("membership", "limits", "gib"),
    [
        ("0::/", {"memory.max": "max"}, 100),
        ("0::/slurm/job/step", {"slurm/job/step/memory.max": "max", "slurm/job/memory.max": str(8 * GIB)}, 8),
        ("3:cpu:/\n4:memory:/docker/a1", {"memory/memory.limit_in_bytes": str(6 * GIB)}, 6),
    ],
)
def test_a_job_or_container_limit_counts(tmp_path: Path, membership: str, limits: dict[str, str], gib: int) -> None:
    write(tmp_path, {"proc/meminfo": f"MemAvailable:  {100 * 2**20} kB\n", "proc/self/cgroup": membership})
    write(tmp_path / "sys/fs/cgroup", limits)
    assert compilers.free_memory(tmp_path) == gib * GIB
