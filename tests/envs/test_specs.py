"""The shipped specs and their locks."""

import subprocess
import sys
from pathlib import Path

import pytest

from attnbench._build.pins import TRITON
from attnbench._envs import catalog, conda_lock, manage, specs, wheel_lock

TRITONS = [f"triton-3.{minor}" for minor in range(1, 10)]


def pins_of(name):
    return {name: pin.version for name, pin in wheel_lock.find(catalog.find(name, Path())).items()}


def test_names_need_only_the_standard_library():
    code = "from attnbench._envs.specs import names; print(*names())"
    listed = subprocess.check_output([sys.executable, "-S", "-c", code], cwd=specs.SPEC_DIR.parent, text=True)
    assert {"pytorch", "triton-main", "torch-2.11", *TRITONS} <= set(listed.split())


@pytest.mark.parametrize("name", TRITONS)
def test_only_triton_differs_from_pytorch(name):
    base, pins = pins_of("pytorch"), pins_of(name)
    assert pins.pop("triton").startswith(name.removeprefix("triton-") + ".")
    del base["triton"]
    assert pins == (base | {"numpy": "1.26.4"} if name == "triton-3.1" else base)


def test_triton_main_has_no_released_triton_to_fall_back_on():
    assert pins_of("triton-main") == {name: pin for name, pin in pins_of("pytorch").items() if name != "triton"}


def test_an_older_torch_brings_its_own_triton():
    assert pins_of("torch-2.11")["triton"] == "3.6.0"


def test_locks_name_no_host_and_hash_every_wheel():
    assert not [path for path in specs.LOCK_DIR.iterdir() if "://" in path.read_text()]
    assert all("--hash=sha256:" in pin.text for pin in wheel_lock.find(catalog.find("pytorch", Path())).values())


def test_conda_layers_are_fresh():
    assert conda_lock.shipped("python").python_version == specs.DEFAULT_PYTHON
    assert {"cuda-nvcc", "gxx", "cmake", "ninja"} <= set(conda_lock.shipped("toolchain").versions)


def test_the_pin_of_tritons_main_is_newer_than_the_release_that_pytorch_bundles():
    released = {"3.9.0": "2026-10-27"}  # a renewed lock needs a line here, and perhaps a newer pin
    [bundled] = (entry.triton for entry in manage.entries() if entry.name == "pytorch")
    assert TRITON.date > released[bundled]
