"""`~name` of no user stays as typed, as in a shell, wherever a path is read."""

from pathlib import Path

import pytest

from attnbench._cache import cache_dir
from attnbench._cli.main import main
from attnbench._errors import InputError
from attnbench._runner.transports import containers

TYPO = "~no-such-user/folder"


@pytest.fixture(autouse=True)
def elsewhere(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ATTNBENCH_CACHE", str(tmp_path / "cache"))


def test_the_cache(monkeypatch):
    monkeypatch.setenv("ATTNBENCH_CACHE", TYPO)
    assert cache_dir() == Path.cwd() / TYPO


def test_a_mount(monkeypatch):
    monkeypatch.setenv("ATTNBENCH_DOCKER_MOUNTS", TYPO)
    with pytest.raises(InputError, match=TYPO):
        containers._extra_folders()


def test_a_source_in_a_variable(monkeypatch, capsys):
    monkeypatch.setenv("ATTNBENCH_SOURCE_TRITON", TYPO)
    assert main(["env", "build", "triton-main"]) == 3
    assert f"{TYPO}, does not exist" in capsys.readouterr().err


def test_a_source_in_a_spec(write, capsys):
    spec = write("mine.toml", f'format = 1\nbase = "pytorch"\n[recipes.triton]\nsource = "{TYPO}"\n')
    assert main(["env", "build", str(spec)]) == 3
    assert f"{TYPO}, does not exist" in capsys.readouterr().err
