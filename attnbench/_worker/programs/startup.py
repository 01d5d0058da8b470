"""Sets the watch in a process of the user's program. It imports nothing large, and waits for the program to do so."""

from __future__ import annotations

import atexit
import faulthandler
import functools
import importlib
import importlib.util
import inspect
import os
import random
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType, TracebackType
from typing import Any

from attnbench._errors import ExecutionError
from attnbench._model.message import Message
from attnbench._model.programs import Happened
from attnbench._triton import hooks
from attnbench._triton.fake_cuda.targets import target_named
from attnbench._worker import base_tree, bytecode
from attnbench._worker.programs.journal import journal

# Otherwise each side would draw other shapes, and a test near its tolerance would pass on only one.
SEED = 0x61747462
_PLUGIN = "attnbench._worker.programs.pytest_plugin"
_INDUCTOR = "torch._inductor.runtime.triton_heuristics"


def start() -> None:
    faulthandler.enable()
    random.seed(SEED)
    if bytecode.FOLDER_VARIABLE in os.environ:
        bytecode.keep_in(os.environ[bytecode.FOLDER_VARIABLE])
    base_tree.redirect_imports()
    plugins = [name for name in os.environ.get("PYTEST_PLUGINS", "").split(",") if name and name != _PLUGIN]
    os.environ["PYTEST_PLUGINS"] = ",".join([*plugins, _PLUGIN])
    functions = {"torch": _in_torch, "triton": _in_triton, _INDUCTOR: _in_inductor, "numpy.random": _in_numpy}
    sys.meta_path.insert(0, _AfterImport(functions))
    sys.excepthook = functools.partial(_on_error, sys.excepthook)
    atexit.register(say_imports)


def seed_again() -> None:
    """Before each test, so that its inputs do not depend on how those before it ended. A program's own seed stands."""
    if (torch := sys.modules.get("torch")) and torch.initial_seed() == SEED:
        torch.manual_seed(SEED)


def say_imports() -> None:
    files = {
        name: getattr(module, "__dict__", {}).get("__file__")  # a lazy module would load at getattr
        for name, module in list(sys.modules.items())
        if "." not in name
        and name not in sys.stdlib_module_names
        and getattr(module, "__dict__", {}).get("__name__") == name
    }
    journal().say(Happened.IMPORTED, files={name: file for name, file in files.items() if isinstance(file, str)})
    if "triton" in files and os.environ.get("TRITON_INTERPRET") == "1":
        journal().say_once(Happened.SELF_INTERPRETED)
    journal().say_edits(getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))


def _on_error(shown: Any, kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    journal().say(Happened.RAISED, **journal().of_error(error))
    shown(kind, error, trace)


def _in_torch(torch: Any) -> None:
    torch.manual_seed(SEED)
    if journal().watch.target:
        fakes = importlib.import_module("attnbench._triton.fake_cuda.whole_programs")
        fakes.install(target_named(journal().watch.target), journal().note_made_up)
        hooks.wrap(torch, "compile", _compile_nothing)


def _in_numpy(generators: Any) -> None:
    generators.seed(SEED)


def _compile_nothing(original: Any, *args: Any, **kwargs: Any) -> Any:
    """With Dynamo off, a compiled function runs eagerly. Libraries compile as they are imported, so a call counts."""
    compiled = original(*args, **kwargs)
    if not (args or "model" in kwargs):  # it was only given options, and returned the decorator
        return functools.partial(_compile_nothing, compiled)
    if not inspect.isfunction(compiled):  # a module, which no library compiles in advance
        journal().say_once(Happened.RAN_EAGERLY)
        return compiled

    @functools.wraps(compiled)
    def eager(*args: Any, **kwargs: Any) -> Any:
        journal().say_once(Happened.RAN_EAGERLY)
        return compiled(*args, **kwargs)

    return eager


def _in_triton(_: ModuleType) -> None:
    say_imports()
    importlib.import_module("attnbench._worker.programs.watcher").interception()


def _in_inductor(module: ModuleType) -> None:
    if "triton" in sys.modules:
        importlib.import_module("attnbench._worker.programs.watcher").interception().install_in_inductor(module)


class _AfterImport:
    """A finder that leaves the finding to the others, and has a function called once the module has run."""

    def __init__(self, functions: dict[str, Callable[[Any], None]]) -> None:
        self._functions, self._finding = functions, set[str]()

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._functions or name in self._finding:
            return None
        self._finding.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._finding.discard(name)
        if spec and spec.origin and spec.loader:  # a folder that merely bears the name has no origin
            spec.loader.exec_module = functools.partial(self._execute, spec.loader.exec_module)  # type: ignore[method-assign]
        return spec

    def _execute(self, execute: Callable[[ModuleType], None], module: ModuleType) -> None:
        execute(module)
        try:
            with hooks.ours(f"the watch on {module.__name__}"):
                self._functions.pop(module.__name__, lambda _: None)(module)
        except ExecutionError as error:  # the program may catch it
            journal().say(Happened.HOOK_FAILED, reason=Message(str(error)))
            raise
