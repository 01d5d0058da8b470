"""Runs one attention suite under several toolchains and names what broke or slowed.

The names in `__all__` are the public API, and modules whose names start with an underscore are private. Workers import
this file inside the environment under test, so it loads nothing beyond the standard library until a name is used.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from attnbench._api import compare, diff, load, run
    from attnbench._backends._base import Backend, Inputs, Output, Unavailable, Unsupported
    from attnbench._compare.findings import Diff, Finding, Kind
    from attnbench._errors import AttnbenchError, ExecutionError, InputError
    from attnbench._model.case import Case
    from attnbench._model.result import Result, Status
    from attnbench._model.run import Run
    from attnbench._model.toolchain import Platform

__version__ = "0.1.0"

__all__ = [
    "AttnbenchError",
    "Backend",
    "Case",
    "Diff",
    "ExecutionError",
    "Finding",
    "InputError",
    "Inputs",
    "Kind",
    "Output",
    "Platform",
    "Result",
    "Run",
    "Status",
    "Unavailable",
    "Unsupported",
    "compare",
    "diff",
    "load",
    "run",
]

_HOMES = {
    "_api": ("compare", "diff", "load", "run"),
    "_backends._base": ("Backend", "Inputs", "Output", "Unavailable", "Unsupported"),
    "_compare.findings": ("Diff", "Finding", "Kind"),
    "_errors": ("AttnbenchError", "ExecutionError", "InputError"),
    "_model.case": ("Case",),
    "_model.result": ("Result", "Status"),
    "_model.run": ("Run",),
    "_model.toolchain": ("Platform",),
}

if not TYPE_CHECKING:  # a type checker would accept any misspelt name

    def __getattr__(name):
        for home, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{home}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
