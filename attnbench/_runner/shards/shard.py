"""One job of a sharded run: some of the cases, in every environment, on one device."""

from __future__ import annotations

import contextlib
import json
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from attnbench._cache import text_digest
from attnbench._envs import gpu, resolve
from attnbench._envs.environment import Environment
from attnbench._errors import AttnbenchError, ExecutionError
from attnbench._files import write_whole
from attnbench._model.protocol import plain
from attnbench._model.run import Run, ShardDevice
from attnbench._runner import resuming, scheduler
from attnbench._runner.progress import Progress
from attnbench._runner.resuming import Key
from attnbench._runner.side import Side
from attnbench._runner.workloads import Cells
from attnbench._suites.kernel_files import hashed
from attnbench._suites.selection import Selection

# A scheduler ends all of a job's processes at once, and a worker's end looks like a kernel's crash. So a job reports
# only what it has outlived by this long.
_SETTLING_S = 1.5
# Large reports are written less often, to spare the shared disk and the controller that reads them.
_REPORT_BYTES_PER_S = 200_000


@dataclass(frozen=True)
class Order:
    environments: Sequence[Environment]
    selection: Selection
    threshold: float
    comparison: str
    index: int
    count: int
    earlier: Sequence[Run]
    report: Path
    # For a job on another host: each ENV as typed, and the GPU that the submitting host has.
    names: Sequence[str] = ()
    built_for: str = ""


@dataclass
class Report:
    """All sides in one file, so that the controller never sees one without the others."""

    runs: list[Run] = field(default_factory=list)
    cells: Cells = field(default_factory=dict)  # of all shards
    finished: bool = False
    error: str = ""


def dealt(cells: Cells, index: int, count: int) -> Cells:
    """Cases are dealt by cost, and the same way every time, so that on one host a case meets the same GPU again."""
    cases = {case for each in cells.values() for case in each}
    taken = set(sorted(cases, key=lambda case: (-case.flops, case.id))[index::count])
    return {backend: [case for case in each if case in taken] for backend, each in cells.items()}


def size(cells: Cells) -> int:
    return sum(map(len, cells.values()))


def serve() -> None:
    """A job on the controller's own host. Its input brings the order, and closes when the controller dies."""
    order = pickle.load(sys.stdin.buffer)

    def follow_controller() -> None:
        os.read(sys.stdin.fileno(), 1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=follow_controller, daemon=True).start()
    perform(order)


def perform(order: Order) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # submitit has a job ignore it
    try:
        _perform(order)
    except AttnbenchError as error:
        if not order.report.exists():
            write_whole(order.report, json.dumps({"error": str(error)}))
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("It was told to stop.")


def _perform(order: Order) -> None:
    for file in (file for kernel in order.selection.kernels for file in kernel.files):
        if not file.path.exists() or hashed(file.path, file.function, file.root) != file:
            raise ExecutionError(f"{file.path} was edited while the job waited, or this host does not see it.")
    with scheduler.opened(_environments(order), order.selection) as (sides, pool):
        work = scheduler.Scheduler(sides, order.selection, Progress(), pool, order.threshold)
        runs = work.new_runs(order.comparison, order.earlier)
        cells = _cells_to_run(order, work, runs)
        work.begin(runs, [None] * len(runs))
        with _reporting(sides, work.cells, order.report):
            work.run(cells, size(work.cells))


def _environments(order: Order) -> Sequence[Environment]:
    """A login node has no GPU, and so has built none of the backends that need one."""
    if order.names and order.selection.wanted_device != "cpu" and gpu.detect_target() != order.built_for:
        return [resolve.resolve(name, report=print, needs=order.selection.needs) for name in order.names]
    return order.environments


def _cells_to_run(order: Order, work: scheduler.Scheduler, runs: list[Run]) -> Cells:
    """A cell begun on this GPU is continued, in `runs`. One left unfinished on another GPU starts again."""
    known = resuming.table(order.earlier)
    owned = owners(order.earlier)
    cells: Cells = {}
    for backend, cases in dealt(work.cells, order.index, order.count).items():
        for case in cases:
            sides = known.get((backend, case.id), [])
            if sides and owned[backend, case.id].device_id == runs[0].environment.device_id:
                for run, results in zip(runs, sides, strict=True):
                    run.results += results
            elif sides and resuming.is_checked(sides, order.selection.planned_targets):
                results = [result for side in sides for result in side]
                if work.schedule.is_met(results, size(work.cells)):
                    continue
            cells.setdefault(backend, []).append(case)
    return cells


@contextlib.contextmanager
def _reporting(sides: list[Side], cells: Cells, path: Path) -> Iterator[None]:
    planned = json.dumps(plain(cells))

    def snapshot(*, finished: bool) -> str:
        runs = ",".join(side.writer.text() for side in sides)
        return f'{{"cells": {planned}, "finished": {json.dumps(finished)}, "runs": [{runs}]}}'

    def keep_reporting() -> None:
        written = ""
        while (text := snapshot(finished=False)) and not stop.wait(_SETTLING_S):
            if text != written:
                write_whole(path, written := text)
            stop.wait(len(text) / _REPORT_BYTES_PER_S)

    stop = threading.Event()
    reporter = threading.Thread(target=keep_reporting, daemon=True)
    write_whole(path, snapshot(finished=False))
    reporter.start()
    try:
        yield
        time.sleep(_SETTLING_S)
    finally:
        stop.set()
        reporter.join()
    write_whole(path, snapshot(finished=True))


def device_of(run: Run) -> ShardDevice:
    """For a run made on one device."""
    return ShardDevice(run.environment.device, run.environment.device_id, run.environment.driver)


def owners(runs: Sequence[Run]) -> dict[Key, ShardDevice]:
    found = {(result.backend, result.case.id): device_of(run) for run in runs for result in run.results}
    for device in (device for run in runs for device in run.cards):
        bare = replace(device, cells={})
        listed = ((backend, case) for backend, cases in device.cells.items() for case in cases)
        found |= {key: bare for key in listed if key in found}
    return found


def stamp(run: Run, owned: Mapping[Key, ShardDevice]) -> None:
    """Two runs get one `device_id` only if every cell met the same GPU in both, which is what a diff relies on."""
    devices: dict[str, ShardDevice] = {}
    for (backend, case), device in sorted(owned.items()):
        devices.setdefault(device.device_id, replace(device, cells={})).cells.setdefault(backend, []).append(case)
    run.cards = [devices[name] for name in sorted(devices)]
    if not devices:
        return
    layout = text_digest(json.dumps([(device.device_id, device.cells) for device in run.cards]))
    run.environment.device_id = run.cards[0].device_id if len(devices) == 1 else layout[:12]
    run.environment.driver = " and ".join(sorted({device.driver for device in run.cards}))
