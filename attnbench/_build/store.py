"""The cache of finished builds. An entry gets its name only once it is whole and proven."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from attnbench._cache import cache_dir

RECORD = "built.json"
SITE = "site"
KEY_CHARS = 16


@dataclass(frozen=True)
class Built:
    wheel: Path
    site: Path  # the wheel unpacked and proven, to be laid over an environment
    revision: str


def builds_dir() -> Path:
    return cache_dir() / "builds"


def sources_dir() -> Path:
    """Clones and downloads. No finished build needs it."""
    return cache_dir() / "sources"


def entry_for(recipe: str, identity: Mapping[str, object]) -> Path:
    key = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
    return builds_dir() / f"{recipe}-{key[:KEY_CHARS]}"


def read(entry: Path) -> Built | None:
    record = _record(entry)
    if not record or not (entry / SITE).is_dir():
        return None
    return Built(entry / record["wheel"], entry / SITE, record["revision"])


def date_of_built(recipe: str, revision: str) -> str | None:
    """The date of a revision, if some wheel has been built from it."""
    records = map(_record, builds_dir().glob(f"{recipe}-{'?' * KEY_CHARS}"))
    return next((record["date"] for record in records if record and record["revision"] == revision), None)


def _record(entry: Path) -> dict[str, str] | None:
    try:
        record = json.loads((entry / RECORD).read_text())
    except (OSError, ValueError):
        return None
    return record if isinstance(record, dict) and {"wheel", "revision", "date"} <= record.keys() else None
