"""Runs the uv that is installed beside attnbench."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from attnbench._build.process import run_guarded
from attnbench._cache import cache_dir
from attnbench._envs import mirrors
from attnbench._envs.specs import Indexes
from attnbench._errors import ExecutionError, InputError

# These would change what is installed, or where, without changing the lock's hash.
_IGNORED_VARIABLES = re.compile(
    r"UV_(CONSTRAINT|OVERRIDE|EXCLUDE|TORCH_BACKEND|RESOLUTION|PRERELEASE|PYTHON|SYSTEM_PYTHON|MANAGED_PYTHON"
    r"|REQUIRE_HASHES|NO_VERIFY_HASHES|VENV_SEED)|PYTHONPATH|PYTHONHOME"
)
_OUT_OF_REACH = re.compile(r"Failed to fetch|Request failed|error sending request|network was disabled|40[13] ")
_FIXES = (
    ("No space left", "Free some space, or set ATTNBENCH_CACHE to a larger disk."),
    ("(?i)certificate", "Set SSL_CERT_FILE, or pip's `cert`, to your network's CA bundle."),
    ("(?i)hash mismatch", "The index serves other files than the lock names. Check the mirror, or lock it again."),
    (_OUT_OF_REACH.pattern, "Check the network and the index (pip's `index-url`), or use `current`, which needs none."),
)


class NoSolutionError(InputError):
    """The indexes answered, and hold no wheels that meet the requirements."""


def run_uv(
    arguments: Sequence[str | Path], *, doing: str, indexes: Indexes | None = None, files: Mapping[str, str] = {}
) -> str:
    """uv's output. `doing` completes the sentence "Could not ..." of an error."""
    for attempt in mirrors.attempts(indexes or Indexes()):
        done = _run(arguments, attempt, files)
        if not done.returncode:
            return done.stdout
    raise _failure(doing, done.stderr.strip() or f"uv ended with status {done.returncode}")


def _run(
    arguments: Sequence[str | Path], indexes: Indexes, files: Mapping[str, str]
) -> subprocess.CompletedProcess[str]:
    """In an empty folder holding `files`, where no project's settings can reach uv."""
    variables = mirrors.uv_variables(indexes)
    variables = {name: value for name, value in variables.items() if not _IGNORED_VARIABLES.fullmatch(name)}
    # Hard links need uv's cache on the environments' file system.
    variables["UV_CACHE_DIR"] = str(Path(os.environ.get("UV_CACHE_DIR") or cache_dir() / "uv").absolute())
    options = mirrors.uv_options() if arguments[0] == "pip" else []
    command = [_program(), *arguments, *options, "--no-python-downloads", "--color=never", "--no-progress"]
    with tempfile.TemporaryDirectory(prefix="attnbench-") as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text, encoding="utf-8")
        return run_guarded(command, variables, folder=Path(folder))


def _failure(doing: str, output: str) -> InputError | ExecutionError:
    message = f"Could not {doing}. uv said:\n{output}\n"
    flat = " ".join(output.split())  # uv wraps its lines
    if "No solution found" in flat and not _OUT_OF_REACH.search(flat):
        return NoSolutionError(message + "Choose versions that have wheels, or name the index that holds them.")
    return ExecutionError((message + next((fix for sign, fix in _FIXES if re.search(sign, flat)), "")).strip())


def _program() -> str:
    try:
        from uv import find_uv_bin

        return find_uv_bin()
    except (ImportError, FileNotFoundError) as error:
        raise ExecutionError(
            "Installing packages needs uv: run `pip install uv`. `current` and `current+FOLDER` work without it."
        ) from error
