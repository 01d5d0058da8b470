"""Finding the kernel's own file and line behind one of Triton's errors. Standard library only."""

from __future__ import annotations

import ast
import functools
import gc
import inspect
import re
import sys
import traceback
from collections.abc import Iterable
from pathlib import PurePath
from types import FrameType

Place = tuple[str, int]

# Triton is told by its subpackages, since it may be laid over from any folder, and users name folders "triton" too.
TRITON_FILE = re.compile(r"/triton/(runtime|compiler|language|backends|tools|experimental|_\w+|testing|knobs)(/|\.py)")
OTHER_FOREIGN_FILE = re.compile(
    r"-packages/(torch|numpy|sympy)/|/torch/(_\w+|nn|autograd|cuda|utils|library|fx)(/|\.py)"
    r"|/attnbench/_(?!kernels/)|/lib(64)?/python3[.\d]*t?/(?!(site|dist)-packages/)"
    r"|/c[a-z2-7]{51}\.py$"  # Inductor's generated code
    r"|^<"
)


def chain(error: BaseException, *, handled: bool = False) -> list[BaseException]:
    """The error and its causes, outermost first. With `handled`, also the errors during whose handling it came."""
    links = [error]
    while True:
        earlier = links[-1].__cause__ or (links[-1].__context__ if handled else None)
        if earlier is None or earlier in links:
            return links
        links.append(earlier)


def first_own(places: Iterable[Place]) -> str:
    """`file.py:LINE` of the first place that belongs to the kernel, or an empty string."""
    for file, line in places:
        if name := _own_name(file):
            return f"{name}:{line}"
    return ""


def running_place() -> str:
    """The kernel's line that is running now."""
    frame: FrameType | None = sys._getframe()
    while frame and not _own_name(frame.f_code.co_filename):
        frame = frame.f_back
    return first_own([(frame.f_code.co_filename, frame.f_lineno)]) if frame else ""


@functools.cache
def _own_name(file: str) -> str:
    is_own = file.endswith(".py") and not TRITON_FILE.search(file) and not OTHER_FOREIGN_FILE.search(file)
    return PurePath(file).name if is_own else ""


def compiled_places(error: BaseException) -> list[Place]:
    """Where in a `@triton.jit` function the error lies. Triton counts lines from the `def`, and names no file."""
    source, node = getattr(error, "src", None), getattr(error, "node", None)
    if source is None:  # up to 3.4, a missing name is met while the function is hashed, and raised bare
        source, node = _being_hashed(error)
    if not isinstance(source, str):
        return []
    return [(file, line + getattr(node, "lineno", 1) - 1) for file, line in _definitions(source)]


def running_places(error: BaseException) -> list[Place]:
    """The traceback, innermost first."""
    return [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)][::-1]


def _being_hashed(error: BaseException) -> tuple[object, object]:
    source = node = None
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if not TRITON_FILE.search(frame.f_code.co_filename):
            continue
        if frame.f_code.co_name == "cache_key":
            source, node = getattr(frame.f_locals.get("self"), "src", None), None
        elif isinstance(frame.f_locals.get("node"), ast.expr | ast.stmt):
            node = frame.f_locals["node"]
    return source, node


def _definitions(source: str) -> Iterable[Place]:
    """Nothing leads from the error to the function, which may be a helper in another file, or a closure."""
    gc.unfreeze()  # what the fork server imported
    for candidate in gc.get_objects():
        if type(candidate).__name__.endswith("JITFunction") and getattr(candidate, "src", None) == source:
            try:
                lines, first = inspect.getsourcelines(candidate.fn)
            except OSError:  # its file has gone
                continue
            decorators = next((index for index, line in enumerate(lines) if re.match(r"\s*def\s", line)), 0)
            yield candidate.fn.__code__.co_filename, first + decorators
