"""Where attnbench keeps what it can rebuild."""

from __future__ import annotations

import os
from pathlib import Path

import platformdirs

from attnbench._paths import user_path


def cache_dir() -> Path:
    chosen = os.environ.get("ATTNBENCH_CACHE")
    return user_path(chosen).absolute() if chosen else platformdirs.user_cache_path("attnbench")
