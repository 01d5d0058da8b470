"""ptxas's log, which Triton throws away. Only it has the spilled bytes and the performance notes.

The log is caught as ptxas runs and kept in Triton's cache. A kernel that was compiled elsewhere is assembled again.
"""

from __future__ import annotations

import contextlib
import hashlib
import inspect
import re
import shlex
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from attnbench._triton import hooks
from attnbench._triton.inspection.artifact import Artifact

HOOK = "the assembler's log"
LOG_FILE = "ptxas.log"


@contextlib.contextmanager
def keeping_logs() -> Iterator[list[str]]:
    """Yields the logs of the ptxas runs that Triton makes inside the block."""
    from triton.backends import backends

    # Older releases load a backend from its file, so importing it by name would give a second, unused copy.
    with hooks.ours(HOOK):
        names = inspect.unwrap(backends["nvidia"].compiler.add_stages).__globals__ if "nvidia" in backends else {}
    original, replacement = names.get("subprocess"), _LoggingSubprocess()
    names["subprocess"] = replacement
    try:
        yield replacement.logs
    finally:
        names["subprocess"] = original


def log_of(artifact: Artifact) -> str:
    cache = cache_for(artifact.binary)
    stored = cache.get_file(LOG_FILE)
    log = Path(stored).read_text(errors="replace") if stored else ""
    if registers(log) is None:  # or the stored one is damaged
        log = assemble_again(artifact)
        if registers(log) is None:
            raise LookupError(f"no count of registers in what ptxas said of {artifact.metadata['name']}: {log!r}")
        cache.put(log, LOG_FILE, binary=False)
    return log


def registers(log: str) -> int | None:
    match = re.search(r"Used (\d+) registers", log)
    return int(match[1]) if match else None


def spill_bytes(log: str) -> int | None:
    """Summed over the kernel and any function that was not inlined."""
    stores = re.findall(r"(\d+) bytes spill stores", log)
    return sum(map(int, stores)) if stores else None


def notes(log: str) -> list[str]:
    """Without the function's name and the PTX line, so that the same note reads the same everywhere."""
    found = re.findall(r"Potential Performance Loss: (.*)", log)
    place = r"\s+(in|for) (the )?function '.*|\s+(in )?around line \d+.*"
    return list(dict.fromkeys(re.sub(place, "", note).strip(" .") for note in found))


class _LoggingSubprocess:
    """Takes the place of the `subprocess` module, for Triton's NVIDIA backend alone."""

    def __init__(self) -> None:
        self.logs: list[str] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(subprocess, name)

    def run(self, command: Any, *args: Any, **kwargs: Any) -> Any:
        result = subprocess.run(command, *args, **kwargs)
        if result.returncode or "--gpu-name" not in str(command):
            return result
        with hooks.ours(HOOK):
            words = shlex.split(command) if isinstance(command, str) else list(command)
            log = Path(words[words.index("2>") + 1] if "2>" in words else kwargs["stderr"].name).read_text()
            self.logs.append(log)
            cache = cache_for(Path(words[words.index("-o") + 1]).read_bytes())
            if not cache.get_file(LOG_FILE):  # each log has its own times, and a file that changes counts as damaged
                cache.put(log, LOG_FILE, binary=False)
        return result


def cache_for(binary: bytes) -> Any:
    from triton.runtime.cache import get_cache_manager

    return get_cache_manager(hashlib.sha256(binary).hexdigest())


def assemble_again(artifact: Artifact) -> str:
    """Through Triton's own last stage, so that the assembler and its flags are the ones it chose before."""
    from triton.backends.compiler import GPUTarget
    from triton.compiler.compiler import make_backend

    target = artifact.metadata["target"]
    target = GPUTarget(**target) if isinstance(target, dict) else target
    backend = make_backend(target)
    options = backend.parse_options(dict(artifact.metadata))
    with keeping_logs() as logs:
        backend.make_cubin(artifact.stages["ptx"], dict(artifact.metadata), options, target.arch)
    return "".join(logs)
