"""All that the rest of attnbench uses of the recipes."""

from attnbench._build.build import build
from attnbench._build.catalogue import RECIPES
from attnbench._build.history import commits_between
from attnbench._build.recipe import BuildError
from attnbench._build.recipe import Recipe
from attnbench._build.recipe import Report
from attnbench._build.request import Request
from attnbench._build.source import Source
from attnbench._build.source import fetch
from attnbench._build.source import move_pin
from attnbench._build.store import Built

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
