"""Pins that `env lock --upgrade` has moved. They lie in the cache, since an installed attnbench may be read-only."""

from __future__ import annotations

import json
from pathlib import Path

from attnbench import _cache as cache
from attnbench._build.catalogue import RECIPES
from attnbench._build.request import Request
from attnbench._cache import cache_dir
from attnbench._errors import ExecutionError
from attnbench._privacy import without_credentials


def pinned_commit(request: Request) -> str:
    """The moved pin, until an attnbench is installed whose own is newer."""
    shipped, file = RECIPES[request.recipe].pin, _file(request)
    try:
        moved = json.loads(file.read_text(encoding="utf-8"))
        stands = moved["replaces"] == shipped.commit or moved["date"] >= shipped.date
        return str(moved["commit"]) if stands else shipped.commit
    except (FileNotFoundError, NotADirectoryError):
        return shipped.commit
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise ExecutionError(f"{file} is damaged ({error}). Delete it, and move the pin again.") from None


def move(request: Request, commit: str, date: str) -> Path:
    record = {"commit": commit, "date": date, "replaces": RECIPES[request.recipe].pin.commit}
    cache.write_atomically(_file(request), json.dumps(record, indent=1) + "\n")
    return _file(request)


def _file(request: Request) -> Path:
    """One for each source, since upstream lacks a fork's commits."""
    source = without_credentials(request.source or RECIPES[request.recipe].pin.url)
    return cache_dir() / "pins" / f"{request.recipe}-{cache.digest(source)}.json"
