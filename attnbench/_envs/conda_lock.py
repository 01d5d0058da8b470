"""Locks of conda packages: one `CHANNEL/SUBDIR/FILE SHA256` a line, with no host, so they work behind any mirror."""

from __future__ import annotations

import importlib.util
import json
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from attnbench import _cache as cache
from attnbench._cache import cache_dir
from attnbench._envs import mirrors
from attnbench._envs.specs import LOCK_DIR, SPEC_DIR, Spec
from attnbench._errors import ExecutionError, InputError
from attnbench._files import write_whole
from attnbench._privacy import without_credentials
from attnbench._programs import run_guarded

LAYERS = ("python", "toolchain")

HEADER = "# Written by `attnbench env lock`. Edit the spec, not this file.\n# spec: {}\n"
_SLOTS = {"pytorch": "torch", "triton": "triton", "torchtriton": "triton", "numpy": "numpy"}

_JOB = Path(__file__).with_name("rattler_job.py")

# What a host must offer: the glibc of torch's wheels. CUDA is assumed, so that a login node locks what a GPU node runs.
# conda-lock's own defaults rule CUDA 13 out.
_VIRTUAL_PACKAGES = {"__unix": "0", "__linux": "4.18", "__glibc": "2.28", "__cuda": "13.0"}


@dataclass(frozen=True)
class CondaLock:
    files: Mapping[str, str]  # the SHA-256 of each CHANNEL/SUBDIR/FILE

    @property
    def digest(self) -> str:
        return cache.digest(self.files)

    @property
    def versions(self) -> dict[str, str]:
        parts = (path.rpartition("/")[2].rsplit("-", 2) for path in self.files)
        return {name: version for name, version, _build in parts}

    @property
    def python_version(self) -> str:
        return ".".join(self.versions["python"].split(".")[:2])

    @property
    def slots(self) -> dict[str, str]:
        """The versions of torch, Triton and NumPy, where conda supplies them."""
        return {_SLOTS[name]: version for name, version in self.versions.items() if name in _SLOTS}

    @property
    def prefix(self) -> Path:
        return cache_dir() / "conda" / self.digest


def layer_source(layer: str) -> Path:
    return SPEC_DIR / "conda" / f"{layer}.yml"


def layer_file(layer: str) -> Path:
    return LOCK_DIR / f"conda-{layer}.lock"


def shipped(layer: str) -> CondaLock:
    text = layer_file(layer).read_text(encoding="utf-8")
    if not text.startswith(_header(layer)):
        raise InputError(f"{layer_source(layer)} has changed since it was locked. Run `attnbench env lock --conda`.")
    return _parse(text)


def find(spec: Spec) -> CondaLock | None:
    if not spec.conda:
        return shipped("python")
    path = cached_file(spec)
    if not path.exists():
        return None
    # A channel's credentials are in the spec, and not in the lock.
    channels = {without_credentials(channel.rstrip("/")): channel.rstrip("/") for channel in spec.channels}
    files = _parse(path.read_text(encoding="utf-8")).files
    return CondaLock({_with_channel(file, lambda name: channels.get(name, name)): files[file] for file in files})


def for_spec(spec: Spec, report: cache.Report) -> CondaLock:
    """A spec with conda packages of its own is solved on first use, by rattler, since users have no conda-lock."""
    if found := find(spec):
        return found
    report(f"Locking the conda packages of {spec.name}")
    request = {"packages": spec.conda, "channels": spec.channels, "virtual": _VIRTUAL_PACKAGES}
    files = json.loads(_run_rattler(request, f"lock the conda packages of {spec.name}"))
    with cache.cache_errors():
        write_whole(
            cached_file(spec), _render((_with_channel(file, without_credentials), files[file]) for file in files)
        )
    return CondaLock(files)


def install(lock: CondaLock, what: str, report: cache.Report) -> Path:
    def fill(prefix: Path) -> None:
        report(f"Installing {what} ({len(lock.files)} conda packages)")
        _run_rattler({"files": lock.files, "prefix": str(prefix)}, f"install {what}")

    return cache.ensure(lock.prefix, fill, report)


def cached_file(spec: Spec) -> Path:
    return cache_dir() / "locks" / f"conda-{cache.digest(spec.conda, spec.channels)}.lock"


def _with_channel(file: str, edit: Callable[[str], str]) -> str:
    channel, *rest = file.rsplit("/", 2)
    return "/".join([edit(channel), *rest])


def _header(layer: str) -> str:
    return HEADER.format(cache.digest(re.sub(r"#.*", "", layer_source(layer).read_text(encoding="utf-8")).split()))


def _render(files: Iterable[tuple[str, str]]) -> str:
    return "".join(f"{path} {sha256}\n" for path, sha256 in sorted(files))


def _parse(text: str) -> CondaLock:
    return CondaLock(dict(re.findall(r"^([^#\s]\S*) ([0-9a-f]{64})$", text, re.MULTILINE)))


def _run_rattler(request: Mapping[str, object], doing: str) -> str:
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


def renew_layer(layer: str) -> Path:
    import yaml  # a GPU host may lack it

    with tempfile.TemporaryDirectory(prefix="attnbench-") as name:
        folder = Path(name)
        (folder / "virtual.yml").write_text(json.dumps({"subdirs": {"linux-64": {"packages": _VIRTUAL_PACKAGES}}}))
        # The layers hold no wheels, so the table of PyPI names, which would be downloaded, is not needed.
        (folder / "names.json").write_text("{}")
        command = [*_conda_lock_command(), f"--file={layer_source(layer)}", "--platform=linux-64"]
        command += ["--virtual-package-spec=virtual.yml", "--lockfile=solved.yml"]
        command += [f"--pypi_to_conda_lookup_file={(folder / 'names.json').as_uri()}"]
        done = run_guarded(command, mirrors.network_variables(), folder=folder)
        if done.returncode:
            raise ExecutionError(f"conda-lock could not lock the {layer} layer:\n{done.stderr.strip()}")
        packages = yaml.safe_load((folder / "solved.yml").read_text())["package"]
    files = [("/".join(package["url"].split("/")[-3:]), package["hash"]["sha256"]) for package in packages]
    write_whole(layer_file(layer), _header(layer) + _render(files))
    return layer_file(layer)


def _conda_lock_command() -> list[str]:
    if importlib.util.find_spec("conda_lock"):
        command = [sys.executable, "-m", "conda_lock", "lock"]
    elif program := shutil.which("conda-lock"):
        command = [program, "lock"]
    else:
        raise ExecutionError("Locking the conda layers needs conda-lock: run `pip install -e '.[lock]'`.")
    # Without one, conda-lock finds or downloads a solver itself.
    micromamba = shutil.which("micromamba")
    return [*command, "--micromamba", f"--conda={micromamba}"] if micromamba else command
