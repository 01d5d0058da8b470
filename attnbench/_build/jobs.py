"""How many compilers this machine can run at once."""

from __future__ import annotations

import os
import re
from pathlib import Path

from attnbench._errors import InputError

GIB = 2**30


def job_count(gib_per_job: float) -> int:
    chosen = os.environ.get("MAX_JOBS", "")
    if not chosen:
        return max(1, min(len(os.sched_getaffinity(0)), int(free_memory() / GIB / gib_per_job)))
    if not chosen.isdecimal() or int(chosen) < 1:
        raise InputError(f"MAX_JOBS is {chosen!r}. Set it to 1 or more, or unset it to go by the free memory.")
    return int(chosen)


def free_memory(root: Path = Path("/")) -> int:
    """In bytes. A container or a Slurm job may be allowed far less than the machine has."""
    available = re.findall(r"MemAvailable:\s*(\d+) kB", (root / "proc/meminfo").read_text())
    return min([int(kib) * 1024 for kib in available] + _cgroup_limits(root), default=0)


def _cgroup_limits(root: Path) -> list[int]:
    membership = root / "proc/self/cgroup"
    files = []
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers in ("", "memory"):  # versions 2 and 1
            group = Path(path.lstrip("/"))
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            files += [root / "sys/fs/cgroup" / controllers / level / name for level in (group, *group.parents)]
    limits = [file.read_text().strip() for file in files if file.exists()]
    return [int(limit) for limit in limits if limit.isdecimal()]
