"""Wrapping a function or method that belongs to torch or Triton."""

from __future__ import annotations

import functools
import traceback
from collections.abc import Callable
from typing import Any

from attnbench._errors import ExecutionError
from attnbench._triton import limits, sources, unknown

# What a hook raises on purpose, and what is no failure of its own.
_MEANT = (limits.StandInLimit, limits.OutOfBounds, limits.Race, NotImplementedError, MemoryError, ExecutionError)


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> Callable[[], None]:
    """Sends calls of `owner.name` to `wrapper(original, ...)` and returns the undo."""
    with unknown.ours(_title(owner, name)):
        original = getattr(owner, name)
    inherited = name not in vars(owner)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, wrapped)
    return lambda: delattr(owner, name) if inherited else setattr(owner, name, original)


def wrap_internal(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """For what only Triton calls, with arguments that it has checked: a failure of the wrapper is then ours."""

    def guarded(*args: Any, **kwargs: Any) -> Any:
        try:
            return wrapper(*args, **kwargs)
        except Exception as error:
            if isinstance(error, _MEANT) or _came_from_below(error):
                raise
            raise unknown.failure(_title(owner, name), error) from error

    wrap(owner, name, guarded)


def _came_from_below(error: Exception) -> bool:
    """Whether Triton's code or the kernel's raised it."""
    places = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    return any(sources.TRITON_FILE.search(file) for file, _ in places) or bool(sources.first_own(places))


def _title(owner: Any, name: str) -> str:
    return f"{owner.__name__}.{name}"
