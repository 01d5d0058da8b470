"""How a recipe last ended in an environment: a success serves without its source, and a failure is not repeated."""

from __future__ import annotations

import contextlib
import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path

from attnbench import _cache as cache
from attnbench._cache import cache_dir


@dataclass(frozen=True)
class Outcome:
    revision: str = ""
    site: str = ""
    error: str = ""


def read(key: str) -> Outcome | None:
    try:
        outcome = Outcome(**json.loads(_file(key).read_text(encoding="utf-8")))
    except (OSError, ValueError, TypeError):
        return None
    return outcome if outcome.error or Path(outcome.site).is_dir() else None


def write(key: str, outcome: Outcome) -> Outcome:
    with contextlib.suppress(OSError):  # an image's cache is read-only
        cache.write_atomically(_file(key), json.dumps(dataclasses.asdict(outcome)))
    return outcome


def _file(key: str) -> Path:
    return cache_dir() / "outcomes" / f"{key}.json"
