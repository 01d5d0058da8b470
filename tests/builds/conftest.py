from __future__ import annotations

import os
import socket
from collections.abc import Iterator
from pathlib import Path

import pytest

from attnbench._build import catalog
from attnbench._build.pins import PINS
from attnbench._cache import cache_dir


@pytest.fixture(autouse=True)
def private_cache(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """Downloads are shared with other tests; sources and builds are not."""
    monkeypatch.setenv("UV_CACHE_DIR", os.environ.get("UV_CACHE_DIR") or str(cache_dir() / "uv"))
    monkeypatch.setenv("ATTNBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(catalog, "CHECKOUT", tmp_path / "no-checkout")
    for name in list(os.environ):
        if name.startswith(("ATTNBENCH_SOURCE_", "ATTNBENCH_REF_", "ATTNBENCH_OPTIONS_", "MAX_JOBS")):
            monkeypatch.delenv(name)
    return tmp_path / "cache"


@pytest.fixture(autouse=True)
def closed_address(monkeypatch: pytest.MonkeyPatch) -> Iterator[str]:
    """Every pinned address leads to this port of ours, on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{held.getsockname()[1]}/closed.git"
        settings = [("protocol.file.allow", "always"), *((f"url.{address}.insteadOf", pin.url) for pin in PINS)]
        monkeypatch.setenv("GIT_CONFIG_COUNT", str(len(settings)))
        for number, (key, value) in enumerate(settings):
            monkeypatch.setenv(f"GIT_CONFIG_KEY_{number}", key)
            monkeypatch.setenv(f"GIT_CONFIG_VALUE_{number}", value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield address
