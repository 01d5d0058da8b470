"""Gathers the reports of a sharded run's jobs into one run for each environment."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from attnbench._errors import ExecutionError
from attnbench._model.result import Result, Status
from attnbench._model.run import Run
from attnbench._model.wording import Note, Reason
from attnbench._privacy import shareable
from attnbench._runner import resuming
from attnbench._runner.run_writer import RunWriter, planned_order
from attnbench._runner.shards.shard import Report, device_of, owners, size, stamp
from attnbench._runner.workloads import Cells
from attnbench._suites.selection import Selection


class Merger:
    """The first report tells the plan, since only a job can see which device and backends there are."""

    def __init__(self, selection: Selection, paths: Sequence[Path], earlier: Sequence[Run]) -> None:
        self._selection, self._paths, self._earlier = selection, paths, earlier
        self._cells, self._owners = resuming.table(earlier), owners(earlier)
        self._writers: list[RunWriter] = []
        self._cpus: dict[str, int] = {}  # the shard that was first seen on each
        self.planned: Cells = {}

    @property
    def runs(self) -> list[Run]:
        return [writer.run for writer in self._writers] or list(self._earlier)

    def salvaged(self) -> list[Run]:
        """For a job to continue from."""
        return resuming.salvaged(copy.deepcopy(self.runs))

    def absorb(self, report: Report, shard: int) -> None:
        if not self._writers:
            self._begin(report)
        for writer, part in zip(self._writers, report.runs, strict=True):
            self._require_alike(writer.run, part, report.cells)
        device = device_of(report.runs[0])
        on_cpu = report.runs[0].environment.platform == "cpu"
        crowded = on_cpu and self._cpus.setdefault(device.device_id, shard) != shard
        for writer, part in zip(self._writers, report.runs, strict=True):
            writer.run.overlays_loaded = sorted({*writer.run.overlays_loaded, *part.overlays_loaded})
            writer.run.environment.backends |= part.environment.backends
            writer.run.environment.kernel_modules |= part.environment.kernel_modules
            for note in [*part.notes, Note.CPU_SHARED()] if crowded else part.notes:
                writer.note(note)
        # A cell is replaced on all sides at once, so that its sides never come from two GPUs.
        arrived = resuming.table(report.runs)
        self._cells |= arrived
        self._owners |= dict.fromkeys(arrived, device)
        self._save()

    def give_up(self, cells: Cells, why: str) -> None:
        """A cell that some side did not check becomes `unavailable` on all, which no diff reads as a change."""
        reason, unchecked = Reason.JOB_LOST(reason=shareable(why)), 0
        for backend, case in ((backend, case) for backend, cases in cells.items() for case in cases):
            sides = self._cells.get((backend, case.id))
            if sides and resuming.is_checked(sides, self._selection.planned_targets):
                resuming.drop_unpaired_rounds(sides)
                continue
            self._cells[backend, case.id] = [[Result(backend, case, Status.UNAVAILABLE, reason)] for _ in self._paths]
            self._owners.pop((backend, case.id), None)
            unchecked += 1
        for writer in self._writers:
            writer.note(Note.CELLS_LOST(lost=unchecked, cells=size(cells), reason=why))
        self._save()

    def finish(self) -> list[Run]:
        for writer in self._writers:
            writer.finish(self.planned)
        return self.runs

    def _begin(self, report: Report) -> None:
        heads = [copy.deepcopy(replace(part, results=[], complete=False)) for part in report.runs]
        for old, head in zip(self._earlier, heads, strict=False):
            resuming.require_same(old, head, any_gpu=True)
            resuming.require_planned(old, report.cells, self._selection.planned_targets)
            resuming.continue_from(old, head)
        self.planned = report.cells
        self._writers = [RunWriter(head, path) for head, path in zip(heads, self._paths, strict=True)]

    def _require_alike(self, run: Run, part: Run, cells: Cells) -> None:
        changes = resuming.differences(run, part, any_gpu=True)
        if changes or list(cells) != list(self.planned):
            raise ExecutionError(
                f"Two jobs of {run.name} are not alike: {changes or 'they found different backends'}. "
                "Keep to one model of GPU, as with --slurm constraint=NAME, and continue with --resume."
            )

    def _save(self) -> None:
        order = sorted(self._cells, key=planned_order(self.planned).__getitem__)
        for side, writer in enumerate(self._writers):
            stamp(writer.run, self._owners)
            writer.replace(result for key in order for result in self._cells[key][side])
