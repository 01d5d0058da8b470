"""Paths laid over an environment."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from attnbench._envs.specs import SPEC_DIR
from attnbench._errors import InputError
from tests.envs import depot
from tests.envs.helpers import built, evaluate, versions

BACKENDS = "sorted(point.name for point in metadata.entry_points(group='triton.backends'))"


def site(folder, name="triton", version="3.9.0", **options):
    with zipfile.ZipFile(depot.wheel(Path("wheels"), name, version, module="triton", **options)) as archive:
        archive.extractall(folder)
    return Path(folder).absolute()


def test_a_site_folder_needs_no_installer_and_no_cache(cache):
    folder = site("slim")
    code = (
        "import sys; sys.modules.update(uv=None, rattler=None, yaml=None, docker=None)\n"
        "from attnbench._envs.resolve import resolve\n"
        f"print(resolve('current+{folder}', report=print).promises['triton'].folder)"
    )
    output = subprocess.check_output([sys.executable, "-c", code], cwd=SPEC_DIR.parent, text=True)
    assert output.strip() == str(folder / "triton")


def test_the_last_layer_wins_and_hides_other_providers():
    entry_points = {"triton_xpu-3.2.0.dist-info/entry_points.txt": "[triton.backends]\nintel = triton.backends.intel"}
    environment = built(f"current+{site('old', 'triton-xpu', '3.2.0', files=entry_points)}+{site('new')}")
    assert versions(environment, "triton") == ["3.9.0"]
    assert evaluate(environment, BACKENDS) == []


@pytest.mark.parametrize("given", ["checkout", "checkout/python", "checkout/python/triton"])
def test_a_checkout_gives_its_triton_alone_with_its_backends(given):
    for name in ("triton/_C/libtriton.so", "triton/backends/nvidia/compiler.py", "src/ir.cc", "stray.py"):
        Path("checkout/python", name).parent.mkdir(parents=True, exist_ok=True)
        Path("checkout/python", name).touch()
    Path("checkout/python/triton/__init__.py").write_text("__version__ = '3.10.0'")
    environment = built(f"current+{given}")
    assert evaluate(environment, f"[metadata.version('triton'), {BACKENDS}]") == ["3.10.0", ["nvidia"]]
    assert evaluate(environment, "load('importlib.util').find_spec('stray')") is None
    Path("checkout/python/triton/_C/libtriton.so").unlink()
    with pytest.raises(InputError, match="has not been built"):
        built(f"current+{given}")


def test_a_wheel_keeps_its_programs_executable_and_is_known_by_content():
    def ptxas(text):
        wheel = depot.wheel(Path("dist"), "triton", "3.9.0+git1a2b3c4", files={"triton/bin/ptxas": text})
        return built(f"current+{wheel}").overlays[0] / "triton/bin/ptxas"

    assert os.access(ptxas("first"), os.X_OK)
    assert ptxas("second").read_text() == "second"


def test_a_build_for_another_python_is_refused():
    with pytest.raises(InputError, match="for cp37"):
        built(f"current+{site('old', tag='cp37-cp37m-linux_x86_64')}")
