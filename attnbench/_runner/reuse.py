"""With no GPU, keeps what compiling and interpreting a cell gave, for as long as nothing that it rests on changes."""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from attnbench._cache import digest, text_digest
from attnbench._files import write_whole
from attnbench._model.case import Case
from attnbench._model.protocol import Reads, plain
from attnbench._model.result import Result, Status
from attnbench._model.storage import structure
from attnbench._runner.side import Side
from attnbench._runner.transports import hosts
from attnbench._suites.selection import Selection
from attnbench._worker.reads import state_of


@dataclass
class _Entry:
    results: list[Result]
    created: str
    reads: Reads
    variables: str  # a hash of the values of those that were read
    # What the cell's workers would have added to the run.
    version: str
    modules: dict[str, str]
    overlays: list[str]


class Reuse:
    """For one backend on one side. Entries lie in the compile cache, so each toolchain has its own."""

    def __init__(self, side: Side, backend: str, selection: Selection) -> None:
        self._side, self._backend, self._selection = side, backend, selection
        info = side.probe.backends.get(backend)
        # Another package's backend is known only by its version.
        self._applies = not side.gpu and (side.is_users(backend) or bool(info and not info.third_party))

    def recall(self, case: Case) -> list[Result]:
        if not self._applies or self._selection.fresh or self._selection.keep_ir:
            return []
        try:
            checksum, _, text = self._path(case).read_text(encoding="utf-8").partition("\n")
        except (OSError, ValueError):
            return []
        if checksum != text_digest(text) or not self._still_holds(entry := structure(json.loads(text), _Entry)):
            return []
        self._side.add_modules(self._backend, entry.modules)
        self._side.overlay_use.loaded.update(entry.overlays)
        if entry.version:
            self._side.writer.run.environment.backends[self._backend] = entry.version
        return [replace(result, reused=entry.created) for result in entry.results]

    def keep(self, case: Case, results: list[Result]) -> None:
        """A failure is never kept, nor a check that fell short: either may have been the machine's."""
        sound = all(each.status in (Status.OK, Status.UNSUPPORTED) and not each.unchecked for each in results)
        reads, run = self._side.reads_of(self._backend), self._side.writer.run
        if not self._applies or not results:
            return
        with contextlib.suppress(OSError):  # the next run does the work again
            if not sound or reads.others:
                self.forget(case)
                return
            version, modules = run.environment.backends.get(self._backend, ""), run.environment.kernel_modules
            entry = _Entry(
                results,
                run.created,
                reads,
                self._values_of(reads.variables),
                version,
                modules.get(self._backend, {}),
                self._side.overlays_of(self._backend),
            )
            text = json.dumps(plain(entry, typed=True))
            write_whole(self._path(case), f"{text_digest(text)}\n{text}")

    def forget(self, case: Case) -> None:
        with contextlib.suppress(OSError):
            self._path(case).unlink()

    def _still_holds(self, entry: _Entry) -> bool:
        files = ((entry.reads.contents, True), (entry.reads.presences, False))
        same_files = all(
            state_of(path, content=content) == was for each, content in files for path, was in each.items()
        )
        return same_files and entry.variables == self._values_of(entry.reads.variables)

    def _values_of(self, names: Iterable[str]) -> str:
        variables = hosts.local_variables(self._side.environment)
        return digest({name: variables.get(name) for name in names})

    def _path(self, case: Case) -> Path:
        return self._side.compile_cache / "results" / digest(self._basis, case.id)

    @functools.cached_property
    def _basis(self) -> str:
        # Every option counts, but for those that only choose or pace the cells.
        choosing = ("suite", "cases", "shapes", "dtypes", "modes", "causal", "backends", "kernels")
        pacing = ("device", "rounds", "jobs", "budget_s", "fresh")
        options = {name: value for name, value in vars(self._selection).items() if name not in (*choosing, *pacing)}
        seen, file = self._side.writer.run.environment, self._side.kernels.get(self._backend)
        # A kernel finds its data by its own path, or by the current folder.
        kernel = [self._backend, seen.kernel_sources.get(self._backend), file and (file.path, Path.cwd())]
        return digest(kernel, options, self._side.probe.packages, seen.numpy, seen.overlays, _own_source())


@functools.cache
def _own_source() -> str:
    files = sorted(file for file in hosts.PACKAGE.rglob("*") if file.suffix in (".py", ".toml", ".json"))
    return digest([state_of(str(file), content=True) for file in files])
