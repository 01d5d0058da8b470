import pytest

from tests.bisect.world import World


@pytest.fixture
def world(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    return World(monkeypatch, tmp_path)


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: takes minutes, and runs only with `-m slow`")


def pytest_collection_modifyitems(config, items):
    if "slow" not in config.option.markexpr:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]
