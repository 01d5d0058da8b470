from __future__ import annotations

import configparser
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from attnbench._build.catalog import RECIPES
from attnbench._build.pins import PINS
from tests.builds.standin import git

ROOT = Path(__file__).parents[2]


def test_gitmodules_names_the_pinned_repositories_and_keeps_installers_from_cloning_them() -> None:
    parser = configparser.ConfigParser()
    parser.read_string((ROOT / ".gitmodules").read_text().replace("\t", ""))
    assert [dict(parser[section]) for section in parser.sections()] == [
        {"path": f"submodules/{pin.name}", "url": pin.url, "update": "none"} for pin in PINS
    ]


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="gitlinks exist only in a checkout")
def test_the_gitlinks_are_the_pins() -> None:
    listing = git(ROOT, "-c", "safe.directory=*", "ls-files", "--stage", "submodules")
    assert sorted(listing.splitlines()) == sorted(f"160000 {pin.commit} 0\tsubmodules/{pin.name}" for pin in PINS)


def test_every_pin_has_a_recipe_and_every_backend_of_a_recipe_exists() -> None:
    assert {recipe.pin for recipe in RECIPES.values()} == set(PINS)
    for name in (name for recipe in RECIPES.values() for name in recipe.backends):
        assert (ROOT / f"attnbench/_backends/{name}.py").exists()


@pytest.mark.integration
def test_a_wheel_carries_the_recipes_inside_the_package(tmp_path: Path) -> None:
    subprocess.run([sys.executable, "-m", "uv", "build", "--wheel", "--quiet", "--out-dir", tmp_path, ROOT], check=True)
    site = tmp_path / "site"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    assert [entry.name for entry in site.iterdir() if entry.suffix != ".dist-info"] == ["attnbench"]
    code = "from attnbench._build.catalog import RECIPES as R; print(R['thunderkittens'].own_files, *R, sep='\\n')"
    done = subprocess.run([sys.executable, "-c", code], cwd=site, check=True, capture_output=True, text=True)
    packaging, *names = done.stdout.splitlines()
    assert names == list(RECIPES)
    assert Path(packaging).is_relative_to(site)
    assert Path(packaging, "operators.cu").exists()
