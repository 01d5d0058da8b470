"""A failure of one of our hooks, which must end the run and never count against a kernel. Standard library only."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import sys
from collections.abc import Iterator
from importlib import metadata, util

from attnbench import _privacy as privacy
from attnbench._errors import ExecutionError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EPERM)
_COMPILER_VARIABLE = re.compile(
    r"(TRITON|TORCH(INDUCTOR|DYNAMO|_COMPILE)|MLIR|LLVM|PTXAS|DISABLE_LLVM)_(?!CACHE_DIR|COMPILE_THREADS)"
)
# As the worker was started, before it set some of its own.
_USERS_VARIABLES = {name: value for name, value in sorted(os.environ.items()) if _COMPILER_VARIABLE.match(name)}

# Triton and a kernel's host code catch what they please, so a failure is also kept until the request ends.
_kept: list[ExecutionError] = []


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


def failure(hook: str, error: Exception) -> ExecutionError:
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
        raise failure(hook, error) from error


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
