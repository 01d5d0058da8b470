"""How long a kernel took to compile, kept in Triton's cache so that it is known when nothing is compiled.

It is processor time, ptxas's included, since other work on the machine would stretch any other.
"""

from __future__ import annotations

import contextlib
import functools
import os
import resource
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from attnbench._triton import hooks
from attnbench._triton.inspection.assembler import cache_for

HOOK = "the compile time"
FILE = "compile_seconds"


@contextlib.contextmanager
def keeping() -> Iterator[None]:
    from triton.backends import backends

    with contextlib.ExitStack() as undo:
        for backend in backends.values():
            undo.callback(hooks.wrap(backend.compiler, "add_stages", _add_timed_stages))
        yield


def ignore_caches() -> None:
    """For the rest of the process. Its times replace those that the cache has."""
    os.environ.update(TRITON_ALWAYS_COMPILE="1", TORCHINDUCTOR_FX_GRAPH_CACHE="0")
    if config := sys.modules.get("torch._inductor.config"):  # it has read its variables
        config.fx_graph_cache = False  # type: ignore[attr-defined]


def seconds_of(binary: bytes) -> float | None:
    """None for one that was compiled elsewhere."""
    stored = cache_for(binary).get_file(FILE)
    try:
        return float(Path(stored).read_bytes()) if stored else None
    except ValueError:  # it is damaged
        return None


def _add_timed_stages(original: Any, backend: Any, stages: dict[str, Any], /, *args: Any, **kwargs: Any) -> Any:
    returned, spent = original(backend, stages, *args, **kwargs), list[float]()
    stages.update({name: functools.partial(_timed, stage, spent) for name, stage in stages.items()})
    return returned


def _timed(stage: Any, spent: list[float], /, *args: Any, **kwargs: Any) -> Any:
    started = _processor_seconds()
    product = stage(*args, **kwargs)
    spent.append(_processor_seconds() - started)
    if isinstance(product, bytes):
        with hooks.ours(HOOK):
            cache_for(product).put(f"{sum(spent):.2f}", FILE, binary=False)
    return product


def _processor_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.thread_time() + children.ru_utime + children.ru_stime
