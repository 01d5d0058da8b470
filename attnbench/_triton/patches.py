"""Wrapping a function or method that belongs to torch or Triton."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> Callable[[], None]:
    """Sends calls of `owner.name` to `wrapper(original, ...)` and returns the undo. A release may lack the name."""
    original = getattr(owner, name, None)
    if original is None:
        return lambda: None
    inherited = name not in vars(owner)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, wrapped)
    return lambda: delattr(owner, name) if inherited else setattr(owner, name, original)
