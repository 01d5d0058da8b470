"""Tells the controller what a worker is doing. Each stage restarts the timeout, and names the place of a hang."""

from __future__ import annotations

from collections.abc import Callable

listener: Callable[[str], None] | None = None


def enter(stage: str) -> None:
    if listener:
        listener(stage)
