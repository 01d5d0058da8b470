"""How long each cell's check will take: as it did last time with this compile cache, or by the workload's guess."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cattrs

from attnbench._cache import digest
from attnbench._files import write_whole
from attnbench._model.case import Case
from attnbench._model.profile import Phase
from attnbench._model.protocol import plain
from attnbench._model.storage import structure
from attnbench._runner.side import Side
from attnbench._runner.workloads import CompileCost, Workload

# A first call that finds its code in the compile cache, as a fraction of one that does not.
_RELOAD_FRACTION = 0.15
# By whether there is a GPU.
_CHECK_SECONDS = {True: 0.15, False: 0.3}
_MOST_KEPT = 20_000


@dataclass(frozen=True)
class Duration:
    compiling: float
    checking: float


class Durations:
    def __init__(self, side: Side, workload: Workload) -> None:
        self._side, self._workload = side, workload
        self._path = side.compile_cache / "durations.json"
        self._known: dict[str, Duration] = {}
        with contextlib.suppress(OSError, ValueError, TypeError, AttributeError, cattrs.BaseValidationError):
            self._known = structure(json.loads(self._path.read_bytes()), dict[str, Duration])

    def expected(self, backend: str, cases: Sequence[Case]) -> list[Duration]:
        known = [self._known.get(self._key(backend, case)) for case in cases]
        new = [case for case, duration in zip(cases, known, strict=True) if not duration]
        binaries, seconds_each = self._workload.compile_cost(self._side, backend, new)
        guess = Duration(binaries * seconds_each / max(len(new), 1), _CHECK_SECONDS[self._side.gpu])
        return [duration or guess for duration in known]

    def cost(self, backend: str, cases: Sequence[Case]) -> CompileCost:
        """Of the work that more processes would speed up. On a GPU, they take turns at checking."""
        expected = self.expected(backend, cases)
        seconds = sum(each.compiling + (0 if self._side.gpu else each.checking) for each in expected)
        binaries = max(self._workload.compile_cost(self._side, backend, cases).binaries, 1)
        return CompileCost(binaries, seconds / binaries)

    def learn(self, backend: str, case: Case, seconds: Mapping[str, float]) -> None:
        key = self._key(backend, case)
        compiling = seconds.get(Phase.COMPILING, 0.0) * (1 if self._known.pop(key, None) else _RELOAD_FRACTION)
        self._known[key] = Duration(round(compiling, 3), round(seconds.get(Phase.CHECKING, 0.0), 3))

    def save(self) -> None:
        with contextlib.suppress(OSError):  # the next run guesses
            write_whole(self._path, json.dumps(plain(dict(list(self._known.items())[-_MOST_KEPT:]))))

    def _key(self, backend: str, case: Case) -> str:
        return digest(backend, self._side.writer.run.environment.kernel_sources.get(backend), case.id)
