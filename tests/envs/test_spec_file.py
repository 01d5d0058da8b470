from pathlib import Path

import pytest

from attnbench._envs import catalog
from attnbench._envs.resolve import check
from attnbench._errors import InputError


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[lab]", "not an environment spec"),
        ("format = 2", "Upgrade attnbench"),
        ("format = 1\npackages = [", "not valid TOML"),
        ("format = 1", "holds nothing"),
        ('format = 1\npakages = ["torch"]', "Did you mean 'packages'"),
        ('format = 1\npackages = "torch"', "a list of strings"),
        ('format = 1\npackages = ["triton", "pytorch-triton"]', "triton twice"),
        ('format = 1\nbase = "env.toml"', "its own base"),
        ('format = 1\nbase = "pytorch"\npython = 3.10', "a quoted string"),
        ('format = 1\nbase = "current"\npython = "3.10"', "its own Python"),
        ('format = 1\nbase = "current"\n[recipes.fa33]', "Did you mean 'fa3'"),
        ('format = 1\nbase = "current"\n[recipes.fa3]\noptions = {kernels = "most"}', "cannot be 'most'"),
    ],
)
def test_a_bad_spec_names_its_fault(text, message):
    Path("env.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        check("env.toml")


def test_paths_start_at_the_spec():
    Path("lab").mkdir()
    Path("lab/env.toml").write_text('format = 1\nbase = "current"\n[recipes.fa3]\nsource = "../fa"')
    assert catalog.find("lab/env.toml", Path()).recipes["fa3"].source == str(Path("fa").resolve())


@pytest.mark.parametrize(("packages", "recipes"), [("[]", ["triton"]), ('["triton==3.4.0"]', [])])
def test_a_source_built_triton_carries_over_unless_swapped(packages, recipes):
    Path("env.toml").write_text(f'format = 1\nbase = "triton-main"\npackages = {packages}')
    assert list(catalog.find("env.toml", Path()).recipes) == recipes
