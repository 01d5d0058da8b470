"""What a bisection has learnt so far, kept so that it can resume, and only while all that it rests on is unchanged."""

from __future__ import annotations

import contextlib
import json
import os
import platform
import re
import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import cattrs

import attnbench
from attnbench import _cache as cache
from attnbench._bisect.records import Judgement
from attnbench._cache import cache_dir
from attnbench._envs import inventory
from attnbench._envs.environment import Environment
from attnbench._errors import InputError
from attnbench._files import write_whole
from attnbench._model import storage
from attnbench._model.protocol import plain
from attnbench._model.run import Run
from attnbench._suites.selection import Selection

# A bisection that has lain this long was given up.
_KEPT_FOR_S = 14 * 24 * 3600
_VARIABLES = re.compile(
    r"(PY)?TORCH|TRITON|CU(DA|DNN|BLAS)|NVIDIA|HIP|HSA|ROC|AMDGCN|MLIR|LLVM|PTXAS|DISABLE_|FLASH_ATTENTION|XFORMERS"
    r"|OMP_|MKL_|ONEDNN_|LD_|PYTHON(PATH|HOME|OPTIMIZE)|ATTNBENCH_"
)
_CODE = re.compile(r"\.(py|so|bc|c)$|\.so\.|^ptxas")
_DRIVER = Path("/proc/driver/nvidia/version")
_ENDS = ("good.json", "bad.json")


def journals_dir() -> Path:
    return cache_dir() / "bisect"


class Journal:
    """A cache that cannot be written costs only the resuming."""

    def __init__(self, environments: Sequence[Environment], selection: Selection, threshold: float) -> None:
        _sweep()
        identity = [
            *map(_environment, environments),
            repr(replace(selection, jobs=0, fresh=False)),
            threshold,
            _setting(selection),
        ]
        self._folder = journals_dir() / cache.digest(*identity)

    def ends(self) -> list[Run] | None:
        try:
            runs = [storage.load_run(self._folder / name) for name in _ENDS]
            unchanged = (self._folder / "loaded").read_text(encoding="utf-8") == _loaded(runs)
        except (InputError, OSError, ValueError):
            return None
        return runs if unchanged else None

    def drafts(self) -> list[Path]:
        """Where the ends' runs are saved as they grow, if they can be."""
        with contextlib.suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
        return [self._folder / f"draft-{name}" for name in _ENDS] if os.access(self._folder, os.W_OK) else []

    def begin(self, runs: Sequence[Run]) -> None:
        """Steps were judged against the ends, so new ends drop them."""
        self.close()
        for name, run in zip(_ENDS, runs, strict=True):
            self._write(name, storage.run_text(run))
        self._write("loaded", _loaded(runs))

    def recall(self, key: str) -> Judgement | None:
        try:
            return storage.structure(json.loads((self._folder / key).read_bytes()), Judgement)
        except (OSError, ValueError, TypeError, cattrs.BaseValidationError):
            return None

    def remember(self, key: str, judgement: Judgement) -> None:
        if judgement.repeatable:
            self._write(key, json.dumps(plain(judgement)))

    def close(self) -> None:
        """A kernel can read anything, so no key is complete. A bisection that ended is made anew when asked again."""
        shutil.rmtree(self._folder, ignore_errors=True)

    def _write(self, name: str, text: str) -> None:
        with contextlib.suppress(OSError):
            write_whole(self._folder / name, text)


def _sweep() -> None:
    with contextlib.suppress(OSError):
        for folder in list(journals_dir().iterdir()):
            if time.time() - folder.stat().st_mtime > _KEPT_FOR_S:
                shutil.rmtree(folder, ignore_errors=True)


def _environment(environment: Environment) -> object:
    packages = environment.lock_hash or inventory.take(environment).versions
    return repr(environment), packages, _stamp(child for site in environment.overlays for child in site.iterdir())


def _setting(selection: Selection) -> object:
    """The machine, attnbench itself, and the variables that a toolchain reads or a kernel's file names."""
    sources = [file.path.read_text(errors="replace") for kernel in selection.kernels for file in kernel.files]
    sources += [script.read_text(errors="replace") for script in selection.program.scripts] if selection.program else []
    named = set(re.findall(r"""["'](\w\w+)["']""", "\n".join(sources)))
    variables = {name: value for name, value in os.environ.items() if _VARIABLES.match(name) or name in named}
    driver = _DRIVER.read_text(errors="replace") if _DRIVER.exists() else ""
    return sources, platform.node(), driver, str(Path.cwd()), variables, _stamp([Path(attnbench.__file__).parent])


def _loaded(runs: Sequence[Run]) -> str:
    """A Triton or torch that is rebuilt in place keeps its version and its path."""
    paths = (path for run in runs for path in (run.environment.triton_path, run.environment.torch_path))
    return _stamp(Path(path).expanduser() for path in paths if path)


def _stamp(places: Iterable[Path]) -> str:
    return cache.digest(sorted(mark for place in set(places) for mark in _marks(place)))


def _marks(place: Path) -> Iterator[tuple[str, int, int]]:
    files = [place] if place.is_file() else []
    for folder, children, names in os.walk(place):
        children[:] = [child for child in children if child not in ("__pycache__", "include", ".git")]
        files += [Path(folder, name) for name in names if _CODE.search(name)]
    for file in (file for file in files if _CODE.search(file.name)):
        with contextlib.suppress(OSError):  # a link to nothing
            status = file.stat()
            yield str(file), status.st_size, status.st_mtime_ns
