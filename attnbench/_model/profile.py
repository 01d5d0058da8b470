"""Where a run's wall time went."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field


class Phase(str, enum.Enum):
    BUILDING = "building"  # finding and installing environments
    STARTING = "starting"  # starting and stopping processes: imports, and contexts on the GPU
    PROVING = "proving"  # the hooks into Triton
    COMPILING = "compiling"  # a process's first call of a case, which traces, and compiles or reads the compile cache
    CHECKING = "checking"  # the other calls, the reference and the interpreter
    IDLING = "idling"  # between bursts, so that the GPU keeps its clock
    TIMING = "timing"
    OTHER = "other"  # the controller's own work


@dataclass
class Profile:
    """Of one command. Both tables are by the name of a `Phase`."""

    wall_s: dict[str, float] = field(default_factory=dict)  # all sides together; work done at once shares its time
    worker_s: dict[str, dict[str, float]] = field(default_factory=dict)  # by backend: this side's processes, summed
