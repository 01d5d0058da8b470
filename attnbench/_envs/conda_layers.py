"""Renews the committed conda locks with conda-lock. Only maintainers need it."""

from __future__ import annotations

import importlib.util
import json
import shutil
import sys
import tempfile
from pathlib import Path

import yaml

from attnbench._build.process import run_guarded
from attnbench._envs import conda_lock, mirrors
from attnbench._errors import ExecutionError

# conda-lock's own defaults rule CUDA 13 out.
_VIRTUAL_PACKAGES = {"__unix": "0", "__linux": "4.18", "__glibc": "2.28", "__cuda": "13.0"}


def renew(layer: str) -> Path:
    with tempfile.TemporaryDirectory(prefix="attnbench-") as name:
        folder = Path(name)
        (folder / "virtual.yml").write_text(json.dumps({"subdirs": {"linux-64": {"packages": _VIRTUAL_PACKAGES}}}))
        # The layers hold no wheels, so the table of PyPI names, which would be downloaded, is not needed.
        (folder / "names.json").write_text("{}")
        command = [*_command(), f"--file={conda_lock.layer_source(layer)}", "--platform=linux-64"]
        command += ["--virtual-package-spec=virtual.yml", "--lockfile=solved.yml"]
        command += [f"--pypi_to_conda_lookup_file={(folder / 'names.json').as_uri()}"]
        done = run_guarded(command, mirrors.network_variables(), folder=folder)
        if done.returncode:
            raise ExecutionError(f"conda-lock could not lock the {layer} layer:\n{done.stderr.strip()}")
        packages = yaml.safe_load((folder / "solved.yml").read_text())["package"]
    files = [("/".join(package["url"].split("/")[-3:]), package["hash"]["sha256"]) for package in packages]
    return conda_lock.write_layer(layer, files)


def _command() -> list[str]:
    if importlib.util.find_spec("conda_lock"):
        command = [sys.executable, "-m", "conda_lock", "lock"]
    elif program := shutil.which("conda-lock"):
        command = [program, "lock"]
    else:
        raise ExecutionError("Locking the conda layers needs conda-lock: run `pip install -e '.[lock]'`.")
    # Without one, conda-lock finds or downloads a solver itself.
    micromamba = shutil.which("micromamba")
    return [*command, "--micromamba", f"--conda={micromamba}"] if micromamba else command
