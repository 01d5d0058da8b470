"""Which recipes a run needs. One can take an hour to build."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from attnbench._build.api import RECIPES, Recipe


@dataclass(frozen=True)
class Needs:
    """By default, all that this machine's GPU can run."""

    gpu: bool = True  # whether the run would use an NVIDIA or AMD GPU, if there is one
    backends: frozenset[str] | None = None  # the built-in ones; None for the default choice
    files: tuple[tuple[Path, Path], ...] = ()  # kernels and plugins, each with the folder where its imports start
    modules: frozenset[str] | None = frozenset()  # that the files import, once they are read; None if it may be any

    def wants(self, recipe: Recipe) -> bool:
        if self.modules is None or self.modules.intersection(recipe.imported_as):
            return True
        # A library may import another recipe's kernels by itself, as xformers does.
        if any(self.modules.intersection(RECIPES[user].imported_as) for user in recipe.imported_by):
            return True
        backends = (*recipe.backends, *recipe.serves)
        if self.modules.intersection(f"attnbench._backends.{name}" for name in backends):
            return True
        return self.gpu and (self.backends is None or bool(self.backends.intersection(backends)))


def recipe_modules() -> Collection[str]:
    return {module for recipe in RECIPES.values() for module in recipe.imported_as}
