from pathlib import Path

import pytest

from attnbench._envs import catalog
from attnbench._errors import InputError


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
