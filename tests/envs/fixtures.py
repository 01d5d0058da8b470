"""Shared by the tests of the environments and of their command."""

from __future__ import annotations

import os
import socket
from collections.abc import Iterator
from pathlib import Path

import pytest

from attnbench._build.catalog import RECIPES
from tests.envs import depot


@pytest.fixture(scope="session")
def local_sources(tmp_path_factory: pytest.TempPathFactory) -> dict[str, str]:
    root = tmp_path_factory.mktemp("depot")
    return {
        "PIP_INDEX_URL": depot.make_index(root / "index"),
        "ATTNBENCH_CONDA_MIRROR": depot.make_channel(root / "conda"),
        "UV_CACHE_DIR": str(root / "uv"),
    }


@pytest.fixture(autouse=True)
def cache(tmp_path: Path, monkeypatch: pytest.MonkeyPatch, local_sources: dict[str, str]) -> Path:
    """An empty cache and working folder, no GPU, and no source outside this machine."""
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_", "ATTNBENCH_", "CONDA_"))]:
        monkeypatch.delenv(name)
    settings = {"PIP_CONFIG_FILE": os.devnull, "UV_NO_CONFIG": "1", "UV_HTTP_RETRIES": "0", "CUDA_VISIBLE_DEVICES": ""}
    settings |= {f"ATTNBENCH_SOURCE_{recipe.upper()}": str(tmp_path / "no-source") for recipe in RECIPES}
    for name, value in {**settings, **local_sources, "ATTNBENCH_CACHE": str(tmp_path / "cache")}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    return tmp_path / "cache"


@pytest.fixture
def closed_address(monkeypatch: pytest.MonkeyPatch) -> Iterator[str]:
    """A port of ours on which nothing listens, with a password that no message may show."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://me:hunter2@127.0.0.1:{held.getsockname()[1]}/t/hunter2/simple"
