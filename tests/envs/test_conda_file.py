from pathlib import Path

import pytest

from attnbench._envs import catalog
from attnbench._errors import InputError
from tests.envs.depot import PYTHON
from tests.envs.helpers import built, versions


def read(text):
    Path("environment.yml").write_text(text)
    return catalog.find("environment.yml", Path())


def test_both_layers_and_the_variables_are_read():
    spec = read(
        "channels: [conda-forge, nodefaults]\nvariables: {LEVEL: 3.10}\n"
        "dependencies:\n- python=3.11\n- pip:\n  - torch==2.2.0\n"
    )
    assert (spec.conda, spec.channels, spec.packages) == (("python=3.11",), ("conda-forge",), ("torch==2.2.0",))
    assert spec.variables == {"LEVEL": "3.10"}


def test_python_is_added_when_it_is_not_named():
    assert read("dependencies: [pytorch=2.8]").conda == ("pytorch=2.8", "python=3.12")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no `dependencies`"),
        ("a: [", "not valid YAML"),
        ("dependencies: [numpy]", "does not list torch"),
        ("dependencies: [{pip: torch}]", "must be a list"),
        ("dependencies: [{npm: [a]}]", "neither a conda package"),
    ],
)
def test_a_bad_file_names_its_fault(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("python", "triton"),
    [
        ("python=3.10", "3.3.0"),
        ("python 3.10.*", "3.3.0"),
        ("conda-forge::python==3.10.14=h1_cpython", "3.3.0"),
        ("python=3.13", "3.4.0"),
        ("pip", "3.4.0"),
    ],
)
def test_markers_are_read_for_the_files_own_python(python, triton):
    lines = ["torch", "triton==3.3.0; python_version < '3.11'", "triton==3.4.0; python_version >= '3.11'"]
    spec = read(f"dependencies: [{{pip: {lines}}}, {python!r}]")
    assert [text.partition(";")[0] for text in spec.packages] == ["torch", f"triton=={triton}"]


@pytest.mark.integration
@pytest.mark.parametrize("python", ["python", "python>=3.9"])
def test_a_python_that_the_solver_chooses_settles_the_markers(python):
    lines = ["torch", f"triton==3.3.0; python_version == '{PYTHON}'", f"triton==3.3.1; python_version != '{PYTHON}'"]
    read(f"dependencies: [{python!r}, {{pip: {lines}}}]")
    assert versions(built("environment.yml"), "triton") == ["3.3.0"]
