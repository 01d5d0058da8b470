"""One file for each output format, named after it, with a function `render(report, *, colour)`."""

from __future__ import annotations

import importlib
import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from attnbench._report.reports import Report

FORMATS = tuple(module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_"))
_BY_SUFFIX = {**{f".{name}": name for name in FORMATS}, ".md": "markdown", ".xml": "junit", ".htm": "html"}


def chosen(form: str | None, out: Path | None) -> str:
    """The format that was asked for, or else the one that the file's name tells."""
    return form or _BY_SUFFIX.get(out.suffix.lower() if out else "", "table")


def render(report: Report, form: str, *, colour: bool = False) -> str:
    """A format is imported only when it is asked for, so that a GPU host can do without Jinja2."""
    return str(importlib.import_module(f"{__name__}.{form}").render(report, colour=colour))
