import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from attnbench._envs import catalog
from attnbench._errors import InputError
from tests.envs.depot import PYTHON
from tests.envs.helpers import built, versions

WHEEL = 'wheels = [{ url = "https://example.invalid/a.whl" }]'
PYLOCK = f"""
lock-version = "1.0"
requires-python = ">=3.13"
default-groups = ["main"]

[[packages]]
name = "torch"
version = "2.2.0+cu121"
index = "https://example.invalid/cu121"
{WHEEL}

[[packages]]
name = "torch"
version = "2.2.0"
marker = "sys_platform == 'darwin'"
index = "https://example.invalid/mac"
{WHEEL}

[[packages]]
name = "triton"
version = "3.3.0"
marker = "'main' in dependency_groups and python_version >= '3.13'"
{WHEEL}

[[packages]]
name = "helper"
version = "1"
marker = "'docs' in extras"
{WHEEL}

[[packages]]
name = "flash-attn"
version = "2.8.3"
sdist = {{ url = "https://example.invalid/a.tar.gz" }}

[[packages]]
name = "mine"
directory = {{ path = ".", editable = true }}
"""


def read(name, text):
    Path(name).write_text(text)
    return catalog.find(name, Path())


def project(*dependencies, more=""):
    head = f'[project]\nname = "mine"\nversion = "1"\nrequires-python = "=={PYTHON}.*"'
    return f"{head}\ndependencies = {json.dumps(dependencies)}\n{more}"


def installed(file):
    """With the Python of the tests' own channel."""
    Path("lab.toml").write_text(f'format = 1\nbase = "{file}"\npython = "{PYTHON}"')
    return versions(built("lab.toml"), "torch", "triton")


def test_a_pylock_gives_what_a_plain_install_on_linux_would():
    spec = read("pylock.toml", PYLOCK)
    assert spec.packages == ("torch==2.2.0+cu121", "triton==3.3.0")
    assert (spec.left_out, spec.conda) == (("flash-attn", "mine"), ("python=3.14",))
    assert spec.indexes.extra == ("https://example.invalid/cu121",)


def test_a_pylock_with_no_index_gives_its_own_wheels():
    tags = ("cp311-cp311-win_amd64", "cp311-cp311-manylinux_2_28_aarch64", "cp311-cp311-manylinux_2_28_x86_64")
    addresses = [f"https://example.invalid/torch-2.2.0%2Bcu121-{tag}.whl" for tag in tags]
    lock = f"""
lock-version = "1.0"

[[packages]]
name = "torch"
version = "2.2.0+cu121"
wheels = [{", ".join(f'{{ url = "{address}" }}' for address in addresses)}]

[[packages]]
name = "triton"
version = "3.3.0"
wheels = [{{ path = "dist/triton-3.3.0-py3-none-any.whl" }}]
"""
    Path("dist").mkdir()
    Path("dist/triton-3.3.0-py3-none-any.whl").touch()
    spec = read("pylock.toml", lock)
    assert [each.replace(" ", "") for each in spec.packages] == [f"torch@{addresses[2]}", "triton==3.3.0"]
    assert (spec.conda, spec.indexes.find_links) == (("python=3.11",), (str(Path("dist").resolve()),))


def test_the_default_index_in_a_lock_is_left_to_the_users_mirror():
    command = [find_uv_bin(), "pip", "compile", "-", "--emit-index-url", "--no-header", "--no-config", "--no-cache"]
    default = subprocess.check_output([*command, "--python", sys.executable], input="", env={}, text=True).split()[1]
    assert read("pylock.toml", PYLOCK.replace("https://example.invalid/cu121", default)).indexes.extra == ()


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("pylock.toml", PYLOCK.replace('"mine"', '"triton"'), "triton came from .* which no index holds"),
        ("pylock.toml", PYLOCK.replace('"1.0"', '"2.0"'), "lock-version '2.0'"),
        ("pylock.toml", 'lock-version = "1.0"\npackages = 3', "each of `packages` must be a table"),
        ("poetry.lock", '[[package]]\nname = "torch"', "not uv's lock"),
        ("uv.lock", 'version = 99\n[[package]]\nname = "torch"', "Run `uv export`"),
        ("pyproject.toml", project(more='[project.optional-dependencies]\ngpu = ["torch"]'), "--extra NAME"),
        ("pyproject.toml", '[tool.poetry.dependencies]\ntorch = "^2"', "no `dependencies` under .project."),
        ("pyproject.toml", project("torch", more='[tool.uv.sources]\ntorch = { index = "a" }'), "a source for torch"),
        ("pyproject.toml", project("torch").replace(f"=={PYTHON}.*", "<3.9"), "requires Python <3.9"),
        ("pyproject.toml", project("torch", more='[tool.uv]\nexclude-newer = "2025-01-01"'), "has exclude-newer"),
        ("pyproject.toml", project("torch", more='[[tool.poetry.source]]\nname = "a"'), "only poetry reads"),
        ("lab.toml", 'packages = ["torch"]', "not an environment spec"),
    ],
)
def test_what_cannot_be_reproduced_is_refused(name, text, cause):
    with pytest.raises(InputError, match=cause):
        read(name, text)


@pytest.mark.parametrize("beside", ["", '[project]\nname = "another"\nversion = "1"'])
def test_an_older_uv_lock_needs_no_project_file(beside):
    if beside:
        Path("pyproject.toml").write_text(beside)
    lock = f"""
version = 1
revision = 3
requires-python = ">=3.12"

[[package]]
name = "mine"
source = {{ editable = "." }}
dependencies = [{{ name = "torch" }}]

[[package]]
name = "torch"
version = "2.2.0"
source = {{ registry = "https://example.invalid/simple" }}
{WHEEL.replace("a.whl", "torch-2.2.0-py3-none-any.whl")}
"""
    assert read("before.lock", lock).packages == ("torch==2.2.0",)


def test_a_pyproject_keeps_its_indexes_under_pips_names():
    first, second, flat = (f"https://example.invalid/{name}" for name in "abc")
    more = f'[tool.uv]\nindex-url = "{first}"\nextra-index-url = ["{second}"]\nfind-links = ["{flat}"]'
    indexes = read("pyproject.toml", project("torch", more=more)).indexes
    assert (indexes.extra, indexes.find_links) == ((first, second), (flat,))


@pytest.mark.integration
def test_a_pyproject_alone_is_resolved_as_pip_would():
    Path("pyproject.toml").write_text(project("torch==2.2.0", "triton<3.4"))
    with pytest.raises(InputError, match="No solution"):
        installed("pyproject.toml")
    Path("pyproject.toml").write_text(project("torch", "triton>=3", "torch>=2"))
    assert installed("pyproject.toml") == ["2.2.0", "3.4.0"]


@pytest.mark.integration
@pytest.mark.parametrize("file", ["uv.lock", "pyproject.toml", "pylock.toml"])
def test_the_locks_that_uv_writes_are_built(file):
    more = '[dependency-groups]\ndev = ["helper"]\n[tool.uv]\noverride-dependencies = ["triton==3.3.0"]'
    Path("pyproject.toml").write_text(project("torch>=2.2", more=more))
    options = ["--python", sys.executable, "--default-index", os.environ["PIP_INDEX_URL"], "-q"]
    variables = {name: value for name, value in os.environ.items() if name != "UV_NO_CONFIG"}
    subprocess.run([find_uv_bin(), "export", "--no-dev", "-o", "pylock.toml", *options], check=True, env=variables)
    assert not any("helper" in each for each in catalog.find(file, Path()).packages)
    assert installed(file) == ["2.2.0", "3.3.0"]


@pytest.mark.integration
def test_a_pylock_with_no_index_is_built():
    options = ["--python", sys.executable, "--default-index", os.environ["PIP_INDEX_URL"], "-q", "-o", "pylock.toml"]
    subprocess.run([find_uv_bin(), "pip", "compile", "-", *options], input=b"torch==2.2.0", check=True)
    assert "\nindex" not in Path("pylock.toml").read_text()
    assert installed("pylock.toml") == ["2.2.0", "3.4.0"]


@pytest.mark.integration
def test_both_lines_of_a_package_hold():
    Path("requirements.txt").write_text("torch==2.2.0\ntriton>=3.3\ntriton<3.4\ntriton!=3.3.1")
    assert installed("requirements.txt") == ["2.2.0", "3.3.0"]
