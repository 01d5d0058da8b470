"""Adds the globals that a kernel reads to its key in Triton's compile cache.

Triton leaves out an attribute such as `config.STAGES`, and older releases every global. After an edit to one, a
kernel would get the code that was compiled for the old value, on the other side or in an earlier run.
"""

from __future__ import annotations

import functools
import hashlib
import inspect
import itertools
import os
import re
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import triton
import triton.language as tl

from attnbench._triton import hooks
from attnbench._triton.launches.values import is_kernel, paths_in

HOOK = "the key of the compile cache"

# Theirs change only with the toolchain, which has a cache of its own. Inductor's kernels count as torch's.
_TOOLCHAIN = ("triton", "torch")


def is_off() -> bool:
    """An override is found by Triton's own key."""
    return os.environ.get("TRITON_KERNEL_OVERRIDE", "0") != "0"


@functools.cache
def install() -> None:
    if not is_off():
        hooks.wrap(triton.compiler.ASTSource, "hash", _with_globals)


def _with_globals(original: Any, source: Any) -> str:
    key: str = original(source)
    with hooks.ours(HOOK):
        read = list(_globals_in([source.fn, *source.constants.values()], set()))
    return hashlib.sha256(repr([key, read]).encode()).hexdigest() if read else key


def _globals_in(value: Any, seen: set[int]) -> Iterator[str]:
    """Those of each function that the value holds, and of their helpers."""
    if isinstance(value, tl.constexpr):
        yield from _globals_in(value.value, seen)
    elif isinstance(value, (tuple, list)):
        for each in value:
            yield from _globals_in(each, seen)
    elif is_kernel(value) and id(value) not in seen and not _in_toolchain(value.__module__):
        seen.add(id(value))
        for found in _read_by(value):
            yield from _globals_in(found, seen)
            if not (is_kernel(found) or isinstance(found, ModuleType)):
                yield re.sub(r" at 0x[0-9a-f]+", "", repr(found))


def _read_by(kernel: Any) -> Iterator[Any]:
    """Of `a.b.c`, each of the three: the last may be a method, and the first may not show its attributes."""
    scope = kernel.fn.__globals__ | inspect.getclosurevars(kernel.fn).nonlocals
    for first, *rest in paths_in(kernel.src):
        if first in scope and not (isinstance(scope[first], ModuleType) and _in_toolchain(scope[first].__name__)):
            yield from itertools.accumulate(rest, lambda owner, name: getattr(owner, name, None), initial=scope[first])


def _in_toolchain(module: str) -> bool:
    return str(module).partition(".")[0] in _TOOLCHAIN
