"""Paths as people type them."""

from __future__ import annotations

import os
from pathlib import Path


def user_path(text: str) -> Path:
    """Path.expanduser raises on a name such as `~suites/a.csv`, which a shell leaves as it is."""
    return Path(os.path.expanduser(text))  # noqa: PTH111
