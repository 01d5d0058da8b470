"""The output formats by name. Each view is imported only when it is asked for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from attnbench._diff.expectations import Expectation
    from attnbench._diff.findings import Diff
    from attnbench._records.run import Run

FORMATS = ("table", "json")


def render_diff(diff: Diff, form: str, *, colour: bool = False) -> str:
    if form == "json":
        from attnbench._views.json_view import diff_json

        return diff_json(diff)
    from attnbench._views.terminal import diff_text

    return diff_text(diff, colour=colour)


def render_run(run: Run, form: str, known: Sequence[Expectation] = (), *, colour: bool = False) -> str:
    if form == "json":
        from attnbench._records import storage

        return storage.run_text(run)
    from attnbench._views.terminal import run_text

    return run_text(run, known, colour=colour)
