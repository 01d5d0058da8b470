import pytest

from tests.bisect.world import World


@pytest.fixture
def world(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    return World(monkeypatch, tmp_path)
