"""TOML and CSV that people write, parsed within limits and with errors that name the fix."""

from __future__ import annotations

import re
import sys
from typing import Any

from attnbench._errors import InputError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

# No format of ours nests more than four deep. Parsers recurse, and some slow with the square of the depth.
MAX_DEPTH = 32
TOO_DEEP = f"is nested too deeply: the limit is {MAX_DEPTH} levels. Check that it is the right file."

_DEEP_KEY = re.compile(r"""(?:\.[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.){0,200}"|'[^'\n]*')[ \t]*)""" + f"{{{MAX_DEPTH}}}")


def parse_toml(text: str, subject: str, hint: str = "") -> dict[str, Any]:
    """`subject` starts the error message, and `hint` ends that of a syntax error."""
    if _DEEP_KEY.search(text):
        raise InputError(f"{subject} {TOO_DEEP}")
    try:
        document = tomllib.loads(text)
    except RecursionError:
        raise InputError(f"{subject} {TOO_DEEP}") from None
    except ValueError as error:
        raise InputError(f"{subject} is not valid TOML: {error}. {hint}".strip()) from None
    level: list[Any] = [document]
    for _ in range(MAX_DEPTH):
        inner = (item for each in level for item in (each.values() if isinstance(each, dict) else each))
        level = [item for item in inner if isinstance(item, dict | list)]
    if level:
        raise InputError(f"{subject} {TOO_DEEP}")
    return document
