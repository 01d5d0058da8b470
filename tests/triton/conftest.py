import functools
import json
import os
import subprocess
from pathlib import Path

import pytest

from attnbench._envs.resolve import resolve
from tests.triton import main_builds

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def main_build(tmp_path_factory):
    """The name of an environment with that build of Triton main."""
    return functools.cache(lambda version: f"pytorch+{main_builds.unpack(version, tmp_path_factory.mktemp('main'))}")


@pytest.fixture(scope="session")
def scenarios(tmp_path_factory):
    """What each function of a script in scenarios/ returns inside an environment, starting from an empty cache."""

    @functools.cache
    def run(script, environment):
        folder = tmp_path_factory.mktemp("scenarios")
        resolved = resolve(environment, report=print)
        variables = {
            "PYTHONPATH": os.pathsep.join(map(str, [*resolved.overlays, HERE.parents[1]])),
            "TRITON_CACHE_DIR": str(folder / "cache"),
            "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"),
        }
        command = [resolved.python, "-B", HERE / "scenarios" / f"{script}.py"]
        done = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-3000:]
        return json.loads((folder / "answers.json").read_text())

    return run
