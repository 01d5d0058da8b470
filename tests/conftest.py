import functools
import json
import os
import shutil
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

from attnbench._envs.resolve import resolve

ROOT = Path(__file__).parents[1]


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @functools.cached_property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)

    def of(self, backend):
        """One backend's results in a run, or its findings in a diff."""
        entries = self.json["results"] if "results" in self.json else self.json["findings"]
        return [entry for entry in entries if entry["backend"] == backend]


def _attnbench(*arguments, cwd, env=None):
    command = [sys.executable, "-m", "attnbench", *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=1500, check=False)
    return Outcome(done.returncode, done.stdout, done.stderr)


@pytest.fixture
def attnbench(tmp_path):
    """Runs the real command in the test's own folder."""
    return functools.partial(_attnbench, cwd=tmp_path)


@pytest.fixture(scope="module")
def attnbench_once(tmp_path_factory):
    """The same, for a fixture whose run several tests look at."""
    return functools.partial(_attnbench, cwd=tmp_path_factory.mktemp("module"))


@pytest.fixture(scope="session")
def python_with_torch():
    """Runs the `pytorch` environment's Python on this checkout, and returns what it printed."""

    def run(*arguments):
        variables = os.environ | {"PYTHONPATH": str(ROOT)}
        command = [resolve("pytorch", report=print).python, "-B", *arguments]
        return subprocess.run(command, env=variables, stdout=subprocess.PIPE, text=True, check=True).stdout

    return run


@pytest.fixture
def write(tmp_path):
    def write_file(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    return write_file


@pytest.fixture(scope="session")
def kernels():
    """The folder of kernels with known answers."""
    return ROOT / "kernels"


def pytest_configure():
    """Where another checkout is installed, as beside a git worktree, commands must still run this one's code."""
    code = "import attnbench; print(attnbench.__file__)"
    installed = subprocess.run([sys.executable, "-c", code], cwd="/", capture_output=True, text=True, check=False)
    if not Path(installed.stdout.strip()).is_relative_to(ROOT):
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))


def pytest_collection_modifyitems(config, items):
    if "slow" not in config.option.markexpr:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not (shutil.which("nvidia-smi") and Path("/dev/nvidiactl").exists()):
        pytest.skip("needs an NVIDIA GPU")
