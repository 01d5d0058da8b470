"""From the names of environments to saved runs: builds them, and runs here or in shards."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path

from attnbench._compare import speed
from attnbench._compare.rules import Rules
from attnbench._envs import resolve
from attnbench._errors import AttnbenchError
from attnbench._model.profile import Phase
from attnbench._model.run import Run
from attnbench._runner import progress, resuming, run_files, scheduler
from attnbench._runner.shards import dispatch
from attnbench._suites.selection import Selection


def measure(
    names: Sequence[str],
    selection: Selection,
    paths: Callable[[], list[Path]],
    threshold: float = speed.DEFAULT_THRESHOLD,
    *,
    resume: bool = False,
    launcher: dispatch.Launcher | None = None,
    advice: Callable[[list[Path]], str] | None = None,
    rules: Rules | None = None,
) -> list[Run]:
    """Builds and runs. `paths` is asked once the environments are ready, so that a typo leaves no empty folder.

    If it gives none, nothing is saved. `advice` says how to continue, should the files be left unfinished.
    With `rules`, findings are told as they settle.
    """
    order = resolve.build_order(names)
    with contextlib.ExitStack() as locks, progress.shown() as shown:
        files = _locked(paths(), locks) if resume else []
        earlier = resuming.load(files)
        with shown.phase(Phase.BUILDING):
            ready = {name: resolve.resolve(name, report=shown.say, needs=selection.needs) for name in order}
        environments = [ready[name] for name in names]
        files, unfinished = files or _locked(paths(), locks), True
        _announce(files, earlier, shown, resume=resume)
        before = list(map(run_files.version_of, files))
        try:
            if launcher:
                runs = dispatch.execute(environments, selection, files, shown, threshold, earlier, launcher)
            else:
                places: Sequence[Path | None] = files or [None] * len(names)
                runs = scheduler.execute(
                    environments, selection, places, shown, threshold, earlier, every_overlay=True, rules=rules
                )
            unfinished = not all(run.complete for run in runs)
            return runs
        except AttnbenchError:
            unfinished = False  # it names its own fix
            raise
        finally:
            saved = [str(file) for file, was in zip(files, before, strict=True) if run_files.version_of(file) != was]
            if saved:
                shown.say(f"Results are in {' '.join(saved)}")
                if unfinished and advice:
                    shown.say(advice(files))


def _locked(files: list[Path], locks: contextlib.ExitStack) -> list[Path]:
    for file in files:
        locks.enter_context(run_files.locked(file))
    return files


def _announce(files: list[Path], earlier: Sequence[Run], shown: progress.Progress, *, resume: bool) -> None:
    if earlier:
        shown.say(f"Resuming from {sum(len(run.results) for run in earlier)} result(s).")
    elif resume:
        shown.say("There are no results to resume from, so the run starts afresh.")
    else:
        for file in files:
            run_files.make_way(file, shown.say)
