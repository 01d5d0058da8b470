"""All that the rest of attnbench uses of the recipes."""

from attnbench._install.build import build
from attnbench._install.catalogue import RECIPES
from attnbench._install.history import commits_between
from attnbench._install.recipe import BuildError, Recipe, Report
from attnbench._install.request import Request
from attnbench._install.source import Source, fetch, move_pin
from attnbench._install.store import Built

__all__ = [
    "RECIPES",
    "BuildError",
    "Built",
    "Recipe",
    "Report",
    "Request",
    "Source",
    "build",
    "commits_between",
    "fetch",
    "move_pin",
]
