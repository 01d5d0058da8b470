"""Paths laid over an environment."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from attnbench._envs.specs import SPEC_DIR
from attnbench._errors import ExecutionError, InputError
from tests.builds.files import write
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


@pytest.mark.parametrize("given", ["old", "old/triton"])
@pytest.mark.parametrize("tag", ["cp37-cp37m-linux_x86_64", "py3-none-win_amd64", "py3-none-manylinux_2_28_s390x"])
def test_a_build_for_another_python_or_machine_is_refused(tag, given):
    site("old", tag=tag)
    with pytest.raises(InputError, match=f"for {tag}"):
        built(f"current+{given}")


TRITON = {"__init__.py": "__version__ = '3.9.0'", "runtime/jit.py": "", "language/core.py": ""}
METADATA = {"triton-3.9.0.dist-info/RECORD": "triton/__init__.py,,"}


def triton_in(folder):
    return {f"{folder}/{name}": text for name, text in TRITON.items()}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (METADATA, "metadata of triton, but no"),
        ({**METADATA, "triton/language/core.py": "", "six/__init__.py": ""}, "metadata of triton, but no"),
        ({**METADATA, "__editable___triton_finder.py": "", "triton.pth": ""}, "editable"),
        ({"einops-1.dist-info/RECORD": "einops/__init__.py,,"}, "nothing importable"),
        ({**METADATA, **triton_in("triton/triton")}, "Lay .*/laid/triton/triton over"),
        ({"notes.py": "", **triton_in("lib/python3.12/site-packages/triton")}, "site-packages/triton over"),
        ({"notes.py": "", **triton_in("triton-3.9")}, "laid/triton-3.9 over"),
        ({"notes.py": "", "dist/triton-3.9.0-py3-none-any.whl": ""}, "any.whl over"),
        ({"fast.cpython-37m-x86_64-linux-gnu.so": ""}, "holds fast.cpython-37m"),
        ({"fast/__init__.py": "", "fast/_C.cpython-39-x86_64-linux-gnu.so": ""}, "holds fast/_C.cpython-39"),
    ],
)
def test_an_overlay_that_cannot_take_effect_is_refused(files, message):
    with pytest.raises(ExecutionError, match=message):
        built(f"current+{write(Path('laid'), files)}")


def test_a_wheel_with_its_package_one_folder_too_deep_is_refused():
    with pytest.raises(ExecutionError, match="at build/triton"):
        built(f"current+{depot.wheel(Path('dist'), 'triton', '3.9.0', module='build/triton')}")


def test_a_stray_init_file_does_not_hide_the_triton_beside_it():
    environment = built(f"current+{write(Path('laid'), {'__init__.py': '', **triton_in('triton')})}")
    assert versions(environment, "triton") == ["3.9.0"]


@pytest.mark.parametrize(
    "files",
    [
        {"nvidia/cudnn/lib/libcudnn.so.9": "", "nvidia_cudnn-9.dist-info/RECORD": "nvidia/cudnn/lib/libcudnn.so.9,,"},
        {"mine.py": "", "ops/triton/__init__.py": "", "env/pyvenv.cfg": "", **triton_in("env/lib/triton")},
        {"mine/__init__.py": "", **triton_in("third_party/triton")},
        {"fast.cpython-39-x86_64-linux-gnu.so": "", "fast.abi3.so": ""},
    ],
)
def test_what_does_take_effect_is_laid(files):
    assert built(f"current+{write(Path('laid'), files)}").overlays == (Path("laid").absolute(),)
