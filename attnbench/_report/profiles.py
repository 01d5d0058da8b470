"""What `--verbose` prints: where the wall time went."""

from __future__ import annotations

from collections.abc import Sequence

from attnbench._model.profile import Phase
from attnbench._model.run import Run
from attnbench._report.page import Page
from attnbench._text import numbered


def profile_text(runs: Sequence[Run]) -> str:
    page, wall = Page(colour=False), runs[0].profile.wall_s
    page.line(f"Wall time: {sum(wall.values()):.1f} s")
    page.table(["", "s", "share"], [[phase, f"{s:.1f}", f"{s / sum(wall.values()):.0%}"] for phase, s in wall.items()])
    for run, label in zip(runs, numbered([run.name for run in runs]), strict=True):
        by_backend = run.profile.worker_s
        phases = [phase.value for phase in Phase if any(phase in seconds for seconds in by_backend.values())]
        page.line(f"Seconds in the workers of {label}, some of which ran at once:")
        page.table(["", *phases], [[backend, *_figures(seconds, phases)] for backend, seconds in by_backend.items()])
    return str(page)


def _figures(seconds: dict[str, float], phases: list[str]) -> list[str]:
    return [f"{seconds[phase]:.1f}" if phase in seconds else "" for phase in phases]
