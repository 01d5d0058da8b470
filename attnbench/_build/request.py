"""What to build, as asked for by an environment's spec and by the user's variables."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field

from attnbench._errors import InputError, suggestion
from attnbench._build.catalogue import RECIPES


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
