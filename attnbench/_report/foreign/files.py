"""Reads a result file, whichever tool wrote it."""

from __future__ import annotations

from pathlib import Path

from attnbench._envs.user_text import read_text
from attnbench._errors import InputError
from attnbench._model.run import Run
from attnbench._model.storage import load_run
from attnbench._report.foreign import tritonbench_csv, tritonbench_json
from attnbench._report.foreign.records import Imported

# A sweep of tritonbench takes a few kilobytes.
MAX_FOREIGN_BYTES = 16 << 20


def load(path: Path) -> Run | Imported:
    try:
        return load_run(path)
    except InputError:
        text = _text(path)
        if tritonbench_json.recognises(text):
            reader = tritonbench_json.read
        elif text.lstrip().startswith(("{", "[")):
            raise
        elif tritonbench_csv.recognises(text):
            reader = tritonbench_csv.read
        elif path.suffix.lower() in (".csv", ".tsv") and path.is_file():
            raise InputError(
                f"{path} is not tritonbench's CSV, which is text of up to {MAX_FOREIGN_BYTES >> 20} MiB with columns "
                "such as sdpa-latency. Give such a file, or a run file from `attnbench run`."
            ) from None
        else:
            raise
    return reader(path, text)


def load_own(path: Path) -> Run:
    """For a verdict, which only attnbench's own files can give."""
    loaded = load(path)
    if isinstance(loaded, Imported):
        raise InputError(
            f"{path} is {loaded.tool}'s, and holds no samples, environment or check of correctness, so it can give "
            "no verdict. `attnbench report` shows such files side by side."
        )
    return loaded


def _text(path: Path) -> str:
    """Empty where it can be no other tool's file, so that the complaint about it as a run file stands."""
    try:
        return read_text(path) if path.is_file() and path.stat().st_size <= MAX_FOREIGN_BYTES else ""
    except (InputError, OSError):
        return ""
