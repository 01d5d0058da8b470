import platform
import sys
from pathlib import Path

import pytest

from attnbench._envs.resolve import check
from attnbench._errors import ExecutionError, InputError
from tests.envs.helpers import built, evaluate


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty part"),
        ("pytorch+", "empty part"),
        ("pytroch", "Did you mean 'pytorch'"),
        ("triton==3.4.0", r"Write pytorch\+triton==3.4.0"),
        ("torch-2.11.0+cu130", r"Write pytorch\+torch==2.11.0\+cu130"),
        ("pytorch+triton-3.4", "write triton==3.4"),
        ("pytorch+triton=3.4", "not a requirement"),
        ("pytorch+current", "current is an environment"),
        ("torch-2.11+triton-main", "triton-main is an environment"),
        ("current+triton-main@v3.4.0", r"as in triton-main@v3.4.0\+"),
        ("pytorch+triton==3.4.0; python_version < '3'", "could leave the layer empty"),
        ("pytorch@main", "takes no @REF"),
        ("triton-main@", "write a branch"),
        ("./gone", "does not exist"),
        ("~no-such-user/venv", "does not exist"),
        ("x" * 300, "Unknown environment"),
        ("current+./gone", "does not exist"),
        ("current+./empty", "nothing importable"),
        ("current+triton.tar.xz", "Unpack it"),
        ("current+bad.whl", "cannot be read as a wheel"),
        ("current+triton @ git+https://example.invalid/triton", "Build a wheel"),
        ("./empty", "no venv or conda prefix"),
        ("/bin/true", "does not run Python"),
        ("docker:", "names no image"),
        ("docker:image+triton", "laid over an image"),
    ],
)
def test_bad_input_is_refused_before_any_build(text, message, cache):
    Path("empty").mkdir()
    Path("triton.tar.xz").touch()
    Path("bad.whl").touch()
    with pytest.raises(InputError, match=message):
        check(text)
    assert not cache.exists()


@pytest.mark.parametrize("text", ["pytorch", "triton-3.3.0", "torch-2.9", "triton-main@v3.4.0", "pytorch-rocm+einops"])
def test_checking_builds_nothing(text, cache):
    check(text)
    assert not cache.exists()


def test_current_is_this_interpreter_as_it_is():
    environment = built("current")
    assert (environment.name, environment.python, environment.isolated) == ("current", sys.executable, False)


def test_a_venv_keeps_its_own_python_link():
    Path("venv/bin").mkdir(parents=True)
    Path("venv/bin/python").symlink_to(sys.executable)
    assert built("venv").python == built("venv/bin/python").python == str(Path("venv/bin/python").absolute())


def test_a_layer_that_the_search_path_would_lose_is_refused_and_a_link_to_it_works():
    Path("build-12:30").mkdir()
    Path("build-12:30/kernels.py").write_text("BUILT = '12:30'")
    with pytest.raises(InputError, match="would split it"):
        built("current+build-12:30")
    Path("latest").symlink_to("build-12:30")
    assert evaluate(built("current+latest"), "load('kernels').BUILT") == "12:30"


def test_a_name_wins_over_a_folder_of_that_name():
    Path("current").mkdir()
    assert built("current").python == sys.executable


def test_an_image_is_only_named():
    environment = built("docker:lab/torch:25.1")
    assert (environment.image, environment.python) == ("lab/torch:25.1", "python3")


def test_another_kind_of_host_is_pointed_to_current(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    with pytest.raises(ExecutionError, match=r"aarch64.*`current`"):
        built("pytorch")
