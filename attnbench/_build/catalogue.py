"""The recipes, by name."""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping
from pathlib import Path

from attnbench._build.recipe import Recipe

CHECKOUT = Path(__file__).resolve().parents[2]
# A wheel carries install/ inside the package, so that site-packages gains no package called `install`.
_PACKAGED = Path(__file__).with_name("recipes")
FOLDER = _PACKAGED if _PACKAGED.is_dir() else CHECKOUT / "install"


def _load(file: Path) -> Recipe:
    spec = importlib.util.spec_from_file_location(f"{__package__}.recipes.{file.stem}", file)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    recipe: Recipe = module.RECIPE
    return recipe


RECIPES: Mapping[str, Recipe] = {recipe.name: recipe for recipe in map(_load, sorted(FOLDER.glob("[a-z]*.py")))}
