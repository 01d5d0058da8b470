"""Hooks into torch and Triton. Standard library only.

The failure of a hook must end the run, and never count against a kernel.
"""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from importlib import metadata, util
from typing import Any

from attnbench import _privacy as privacy
from attnbench._errors import ExecutionError
from attnbench._triton import limits, sources

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EPERM)
_COMPILER_VARIABLE = re.compile(
    r"(TRITON|TORCH(INDUCTOR|DYNAMO|_COMPILE)|MLIR|LLVM|PTXAS|DISABLE_LLVM)_"
    r"(?!CACHE_DIR|COMPILE_THREADS|FX_GRAPH_CACHE|AUTOGRAD_CACHE)"
)
# As the worker was started, before it set some of its own.
_USERS_VARIABLES = {name: value for name, value in sorted(os.environ.items()) if _COMPILER_VARIABLE.match(name)}

# Triton and a kernel's host code catch what they please, so a failure is also kept until the request ends.
_kept: list[ExecutionError] = []

# What a hook raises on purpose, and what is no failure of its own.
_MEANT = (limits.NeedsGpu, limits.KernelFault, NotImplementedError, MemoryError, ExecutionError)


class UnknownTriton(ExecutionError):
    def __init__(self, hook: str, cause: str) -> None:
        self.hook, self.cause = hook, cause
        variables = [f"{name}={privacy.variable(name, value)}" for name, value in _USERS_VARIABLES.items()]
        lines = [f"attnbench does not know this Triton: {hook}", f"Cause: {cause}", f"Loaded: {_loaded()}"]
        if variables:
            lines.append(f"First try without these variables, which change how Triton compiles: {' '.join(variables)}")
        lines.append(
            "No kernel is to blame. Update attnbench, or use a release of Triton (ENV+triton==VERSION). "
            "If the newest attnbench says the same, report this message to its maintainers."
        )
        super().__init__("\n  ".join(lines))


def _failure(hook: str, error: Exception) -> ExecutionError:
    """The error to raise, from `error`, which our own code met."""
    if isinstance(error, OSError) and error.errno in _NO_ROOM:
        _kept.append(ExecutionError(f"Cannot keep the files of {hook}: {error}. Free that folder, or use another."))
    else:
        _kept.append(UnknownTriton(hook, _summary(error)))
    _kept[-1].__cause__ = error
    return _kept[-1]


def _summary(error: BaseException) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__


@contextlib.contextmanager
def ours(hook: str) -> Iterator[None]:
    """Around code in which nothing that a kernel does can rightly fail."""
    try:
        yield
    except (ExecutionError, MemoryError):
        raise
    except Exception as error:
        raise _failure(hook, error) from error


@contextlib.contextmanager
def surfacing() -> Iterator[None]:
    """A hook's failure inside the block comes out of it, whoever caught it and whatever followed."""
    try:
        yield
    finally:
        if _kept:
            first = _kept[0]
            _kept.clear()
            raise first


def _loaded() -> str:
    """Without importing, since the import may be what fails."""
    parts = []
    for name in ("triton", "torch", "numpy"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            parts.append(f"{name} {getattr(sys.modules.get(name), '__version__', None) or metadata.version(name)}")
    spec = util.find_spec("triton")
    return ", ".join(parts) + (f"; Triton is {privacy.shareable(spec.origin)}" if spec and spec.origin else "")


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> Callable[[], None]:
    """Sends calls of `owner.name` to `wrapper(original, ...)` and returns the undo."""
    with ours(_title(owner, name)):
        original = getattr(owner, name)
    inherited = name not in vars(owner)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, wrapped)
    return lambda: delattr(owner, name) if inherited else setattr(owner, name, original)


def wrap_internal(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """For what only Triton calls, with arguments that it has checked: a failure of the wrapper is then ours."""

    with ours(_title(owner, name)):
        original = getattr(owner, name)

    @functools.wraps(original)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        try:
            return wrapper(original, *args, **kwargs)
        except Exception as error:
            if isinstance(error, _MEANT) or _came_from_below(error):
                raise
            raise _failure(_title(owner, name), error) from error

    setattr(owner, name, guarded)


def _came_from_below(error: Exception) -> bool:
    """Whether Triton's code or the kernel's raised it."""
    places = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    return any(sources.TRITON_FILE.search(file) for file, _ in places) or bool(sources.first_own(places))


def _title(owner: Any, name: str) -> str:
    return f"{owner.__name__}.{name}"
