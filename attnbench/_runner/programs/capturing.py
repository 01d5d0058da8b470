"""Runs a program once, and saves its launches."""

from __future__ import annotations

import datetime
from dataclasses import dataclass
from pathlib import Path

import attnbench
from attnbench._envs.environment import Environment
from attnbench._model import programs
from attnbench._privacy import shareable
from attnbench._runner import scheduler
from attnbench._runner.programs import watching
from attnbench._runner.programs.observations import Observations
from attnbench._runner.progress import Progress
from attnbench._suites import captures
from attnbench._suites.captures import Capture
from attnbench._suites.programs import scratch
from attnbench._suites.selection import Selection


@dataclass
class Captured:
    capture: Capture  # it was written only if it has launches
    seen: Observations
    log: Path


def capture(environment: Environment, selection: Selection, out: Path, progress: Progress) -> Captured:
    assert selection.program
    with scratch() as folder, scheduler.opened([environment], selection) as ([side], _):
        target = "" if side.gpu else selection.planned_targets[0]
        with progress.step(f"{environment.name}: running {selection.program.id}"):
            seen = watching.watch(side, selection, target, folder)
        made = Capture(
            out,
            [each.launch for each in seen.launches.values()],
            list(map(shareable, selection.program.command)),
            target or side.probe.fingerprint.arch,
            {name: getattr(side.probe.fingerprint, name) for name in ("torch", "triton", "ptxas", "device")},
            datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),
            attnbench.__version__,
        )
        # Beside the capture and not in it: a program prints what it pleases, and a capture is passed on.
        log = out.resolve().with_name(f"{out.resolve().name}.{watching.LOG_ENDING}")
        if programs.log_file(folder).exists():
            watching.keep_log(programs.log_file(folder), log)
        if made.launches:
            captures.write(made, folder)
        return Captured(made, seen, log)
