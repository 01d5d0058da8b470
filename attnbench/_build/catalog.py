"""The recipes by name, a request to build one, and what the cache holds of each: moved pins and finished builds."""

from __future__ import annotations

import importlib.util
import json
import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from attnbench import _cache as cache
from attnbench._build.recipe import Recipe
from attnbench._cache import builds_dir, cache_dir
from attnbench._errors import ExecutionError, InputError, suggestion
from attnbench._files import write_whole
from attnbench._privacy import without_credentials

CHECKOUT = Path(__file__).resolve().parents[2]
# A wheel carries install/ inside the package, so that site-packages gains no package called `install`.
_PACKAGED = Path(__file__).with_name("recipes")
FOLDER = _PACKAGED if _PACKAGED.is_dir() else CHECKOUT / "install"

RECORD = "built.json"
SITE = "site"


def _load(file: Path) -> Recipe:
    spec = importlib.util.spec_from_file_location(f"{__package__}.recipes.{file.stem}", file)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    recipe: Recipe = module.RECIPE
    return recipe


RECIPES: Mapping[str, Recipe] = {recipe.name: recipe for recipe in map(_load, sorted(FOLDER.glob("[a-z]*.py")))}


@dataclass(frozen=True)
class Request:
    recipe: str
    source: str = ""  # a git URL, a local repository, a folder or an archive; by default the pin's repository
    ref: str = ""  # a branch, tag or commit; by default the pin, or a local source as it stands
    options: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.recipe not in RECIPES:
            raise InputError(f"There is no recipe {self.recipe!r}. {suggestion(self.recipe, RECIPES)}")
        for what, text in (("source", self.source), ("ref", self.ref)):
            if text.startswith("-"):  # git would take it for an option
                raise InputError(f"The {what} of {self.recipe} cannot begin with a dash, as {text!r} does.")

    def variable(self, what: str) -> str:
        return f"ATTNBENCH_{what}_{self.recipe.upper()}"

    def with_variables(self) -> Request:
        """Variables fill in a source or a ref that was left open, and override single options."""
        return Request(
            self.recipe,
            self.source or os.environ.get(self.variable("SOURCE"), ""),
            self.ref or os.environ.get(self.variable("REF"), ""),
            {**self.options, **_options_in(self.variable("OPTIONS"))},
        )


def _options_in(variable: str) -> dict[str, str]:
    text = os.environ.get(variable, "")
    try:
        return dict(word.split("=", 1) for word in shlex.split(text))
    except ValueError:
        raise InputError(f"{variable} is {text!r}. Write NAME=VALUE pairs, with spaces between them.") from None


def pinned_commit(request: Request) -> str:
    """The moved pin, until an attnbench is installed whose own is newer."""
    shipped, file = RECIPES[request.recipe].pin, _pin_file(request)
    try:
        moved = json.loads(file.read_text(encoding="utf-8"))
        stands = moved["replaces"] == shipped.commit or moved["date"] >= shipped.date
        return str(moved["commit"]) if stands else shipped.commit
    except (FileNotFoundError, NotADirectoryError):
        return shipped.commit
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise ExecutionError(f"{file} is damaged ({error}). Delete it, and move the pin again.") from None


def save_pin(request: Request, commit: str, date: str) -> Path:
    record = {"commit": commit, "date": date, "replaces": RECIPES[request.recipe].pin.commit}
    write_whole(_pin_file(request), json.dumps(record, indent=1) + "\n")
    return _pin_file(request)


def _pin_file(request: Request) -> Path:
    """In the cache, as attnbench may be read-only. One for each source, since upstream lacks a fork's commits."""
    source = without_credentials(request.source or RECIPES[request.recipe].pin.url)
    return cache_dir() / "pins" / f"{request.recipe}-{cache.digest(source)}.json"


@dataclass(frozen=True)
class Built:
    wheel: Path
    site: Path  # the wheel unpacked and proven, to be laid over an environment
    revision: str
    date: str = ""  # the commit's


def built_in(entry: Path) -> Built | None:
    """The record is written last, so only a build that is whole and proven has one."""
    try:
        record = json.loads((entry / RECORD).read_text())
        built = Built(entry / record["wheel"], entry / SITE, record["revision"], record["date"])
    except (OSError, ValueError, TypeError, KeyError):
        return None
    return built if built.site.is_dir() else None


def date_of_built(recipe: str, revision: str) -> str | None:
    """The date of a revision, if some wheel has been built from it."""
    builds = map(built_in, builds_dir().glob(f"{recipe}-*"))
    return next((built.date for built in builds if built and built.revision == revision), None)
