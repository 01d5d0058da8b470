"""A torch that requires a source distribution, as ROCm's does."""

import shutil
from pathlib import Path

import pytest
from packaging.version import Version

from attnbench._envs import catalog
from attnbench._errors import InputError
from tests.builds.files import write
from tests.envs import depot
from tests.envs.helpers import built, spec, versions

BACKEND = """
import glob, shutil

def build_wheel(folder, *_):
    [wheel] = glob.glob("*.whl")
    shutil.copy(wheel, folder)
    return wheel
"""
PROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'


@pytest.mark.integration
def test_only_a_source_distribution_that_the_spec_names_is_built(tmp_path):
    source = write(Path("rocm-10.0"), {"backend.py": BACKEND, "pyproject.toml": PROJECT})
    depot.wheel(source, "rocm", "10.0", requires=["helper"])
    depot.wheel(Path("index/torch"), "torch", "2.9.0+rocm10.0", requires=["rocm==10.0"])
    shutil.make_archive("index/rocm/rocm-10.0", "gztar", ".", source)
    index = f'index = "{depot.publish(tmp_path / "index")}"'
    with pytest.raises(InputError, match="rocm"):
        built(spec("torch", more=index))
    spec("torch", more=f'{index}\nsdists = ["rocm"]')
    Path("child.toml").write_text('format = 1\nbase = "env.toml"\npackages = ["cudalib==1"]')
    assert versions(built("child.toml"), "torch", "rocm", "helper") == ["2.9.0+rocm10.0", "10.0", "1"]


def test_the_rocm_environment_names_it():
    assert catalog.find("pytorch-rocm", Path()).indexes.sdists == ("rocm",)


def test_its_index_is_not_one_that_was_retired():
    index = catalog.find("pytorch-rocm", Path()).indexes.first
    assert Version(index.rpartition("/rocm")[2]) > Version("7.2")
