"""What a user's kernel reads besides its source. Its result is reused only while those files and variables stay.

The controller may import this module.
"""

from __future__ import annotations

import hashlib
import importlib.util
import os
import sys
import sysconfig
import threading
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

from attnbench._model.protocol import Reads

# The fingerprint stands for these, and for the variables that they read.
_TOOLCHAIN = ("attnbench", "torch", "torchgen", "functorch", "triton", "numpy")
_NOT_FILES = ("/proc/", "/sys/", "/dev/")
_LARGEST_BYTES = 16 << 20
_WRITING = os.O_WRONLY | os.O_CREAT


def state_of(path: str, *, content: bool) -> str:
    """Differs once the file or folder does. Without `content`, only once it comes, goes or leads elsewhere."""
    file = Path(path)
    try:
        if not content:
            return f"{file.is_file()} {file.is_dir()} {os.path.realpath(file)}"
        if file.is_dir():
            return _digest(repr(sorted(each.name for each in file.iterdir())).encode())
        status = file.stat()
        small = file.is_file() and status.st_size <= _LARGEST_BYTES
        return _digest(file.read_bytes()) if small else f"{status.st_size} {status.st_mtime_ns}"
    except (OSError, ValueError):
        return ""


def installed() -> str:
    """Changes when a package is added, removed or replaced, or when a file of torch's is edited."""
    names = [state_of(folder, content=True) for folder in sys.path]
    files = (Path(folder, name) for folder, _, names in os.walk(_folder_of("torch")) for name in names)
    stamps = [
        (file.name, (status := file.stat()).st_size, status.st_mtime_ns) for file in files if file.suffix == ".py"
    ]
    return _digest(repr([names, sorted(stamps)]).encode())


class ReadWatch:
    """For good: Python cannot remove an audit hook."""

    def __init__(self) -> None:
        self._reads, self._seen, self._busy = Reads(), set[tuple[str, bool]](), threading.local()
        self._modules = set(sys.modules)
        cache = str(Path(os.environ["TRITON_CACHE_DIR"]).parent)
        self._ignored = (*_NOT_FILES, *(f"{folder}/" for folder in (cache, *map(_folder_of, _TOOLCHAIN)) if folder))
        sys.addaudithook(self._audit)
        for name in ("stat", "lstat", "access", "readlink"):
            setattr(os, name, self._watching(getattr(os, name)))
        kind: Any = type(os.environ)
        read_variable, list_variables = kind.__getitem__, kind.__iter__

        def get(environ: Any, name: str | bytes) -> Any:
            if _asker() not in _TOOLCHAIN and os.fsdecode(name) not in self._reads.variables:
                self._reads.variables.append(os.fsdecode(name))
            return read_variable(environ, name)

        def iterate(environ: Any) -> Any:
            self._reads.others |= _asker() not in _TOOLCHAIN  # any new variable might matter
            return list_variables(environ)

        kind.__getitem__, kind.__iter__ = get, iterate

    def changes(self) -> Reads:
        for name in sys.modules.keys() - self._modules:
            self._modules.add(name)
            file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
            if isinstance(file, str) and name.partition(".")[0] not in sys.stdlib_module_names:
                self._note(file, content=True)
        reads, self._reads = self._reads, Reads()
        return reads

    def _watching(self, stat: Callable[..., Any]) -> Callable[..., Any]:
        def watched(path: Any, *args: Any, **kwargs: Any) -> Any:
            self._note(path, content=False)
            return stat(path, *args, **kwargs)

        for abilities in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):  # shutil asks these
            abilities.update([watched] if stat in abilities else [])
        return watched

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("tempfile.mkstemp", "tempfile.mkdtemp") and _asker() in _TOOLCHAIN:
            self._ignored += (_absolute(arguments[0]),)  # as a prefix: ptxas writes its output to NAME.o
        elif event == "open" and arguments[2] & _WRITING and not isinstance(arguments[0], int):
            self._seen.update((_absolute(arguments[0]), content) for content in (False, True))
        elif event in ("open", "os.listdir", "os.scandir") and _asker() != "importlib":
            self._note(arguments[0] or ".", content=True)
        elif event == "exec" and not (file := getattr(arguments[0], "co_filename", "<")).startswith(("<", _STDLIB)):
            self._note(file, content=True)  # a module that is loaded by its path may never be in sys.modules
        elif event in ("subprocess.Popen", "os.system", "ctypes.dlopen", "socket.connect"):
            self._reads.others |= _asker() not in _TOOLCHAIN

    def _note(self, path: Any, *, content: bool) -> None:
        if isinstance(path, int) or getattr(self._busy, "on", False):
            return
        self._busy.on = True
        try:
            if ((path := _absolute(path)), content) not in self._seen and not path.startswith(self._ignored):
                self._seen.add((path, content))
                (self._reads.contents if content else self._reads.presences)[path] = state_of(path, content=content)
        finally:
            self._busy.on = False


def _asker() -> str:
    """The nearest package up the stack that is not the standard library's. Imports are watched by what they load."""
    frame: FrameType | None = sys._getframe(2)
    while frame:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            return "importlib"
        if package not in sys.stdlib_module_names or not frame.f_code.co_filename.startswith((_STDLIB, "<frozen")):
            return package
        frame = frame.f_back
    return ""


_STDLIB = sysconfig.get_path("stdlib")


def _absolute(path: Any) -> str:
    return str(Path(os.fsdecode(path)).absolute())


def _folder_of(package: str) -> str:
    spec = importlib.util.find_spec(package)
    return str(Path(spec.origin).parent) if spec and spec.origin else ""


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
