"""Runs rattler in a process of its own, where Ctrl-C stops its threads and the CA setting can differ from ours."""

from __future__ import annotations

import importlib.util
import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from attnbench._build.process import run_guarded
from attnbench._cache import cache_dir
from attnbench._envs import mirrors
from attnbench._errors import ExecutionError, InputError

_JOB = Path(__file__).with_name("rattler_job.py")


def solve(packages: Sequence[str], channels: Sequence[str], *, doing: str) -> dict[str, str]:
    """The SHA-256 of each CHANNEL/SUBDIR/FILE that the packages need."""
    return dict(json.loads(_run({"packages": packages, "channels": channels}, doing)))


def install(files: Mapping[str, str], prefix: Path, *, doing: str) -> None:
    _run({"files": files, "prefix": str(prefix)}, doing)


def _run(request: Mapping[str, object], doing: str) -> str:
    if importlib.util.find_spec("rattler") is None:
        raise ExecutionError(f"Could not {doing}: run `pip install py-rattler`, or use `current`, which needs none.")
    text = json.dumps({**request, "mirror": mirrors.conda_mirror(), "cache": str(cache_dir() / "rattler")})
    done = run_guarded([sys.executable, _JOB], mirrors.network_variables(), stdin=text)
    if not done.returncode:
        return done.stdout
    message = f"Could not {doing}. rattler said:\n{done.stderr.strip()}\n"
    if done.returncode == InputError.exit_code:
        raise InputError(message + "Choose packages and versions that the channels hold.")
    raise ExecutionError(
        f"{message}Check the network and the disk. Behind a mirror, set {mirrors.CONDA_MIRROR} to the address that "
        "holds conda-forge/, and SSL_CERT_FILE to its CA bundle. `current` needs no network."
    )
