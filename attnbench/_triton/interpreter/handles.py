"""What an interpreted launch or `warmup` returns, in place of a compiled kernel. Imports Triton.

Host code keeps the kernel to launch it again, or sizes a persistent grid by its registers and shared memory. A right
kernel is right on any such grid, so nominal figures will do. Nothing else is made up.
"""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable
from typing import Any

from triton.runtime import interpreter

from attnbench._triton import limits
from attnbench._triton.fake_cuda.driver import NOMINAL_REGISTERS
from attnbench._triton.patches import wrap

NOMINAL_SHARED_BYTES = 32 << 10  # it fits every target


def install() -> None:
    """Sends every warm-up to the executor. Some releases drop it earlier, and some have no `warmup` here."""
    interpreter.InterpretedFunction.warmup = _warm_up
    if hasattr(interpreter.InterpretedFunction, "run"):  # on 3.1 each function has its own, which goes to the executor
        wrap(interpreter.InterpretedFunction, "run", _run)


def _run(original: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return (_warm_up if kwargs.get("warmup") else original)(function, *args, **kwargs)


def _warm_up(function: Any, /, *args: Any, grid: Any, **kwargs: Any) -> Any:
    body = function.rewrite() if hasattr(function, "rewrite") else function.fn
    return interpreter.GridExecutor(body, function.arg_names, grid)(*args, **kwargs | {"warmup": True})


class _Facts:
    def __init__(self, path: str, known: dict[str, Any], nominal: dict[str, int]) -> None:
        vars(self).update(known)
        self._path, self._nominal = path, nominal

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if name not in self._nominal:
            what = f"`{self._path}{name}` of a compiled kernel"
            raise limits.StandInLimit(f"its host code uses {what}, and the interpreter compiles none")
        limits.state.made_up.add(self._path + name)
        return self._nominal[name]


class Handle(_Facts):
    def __init__(self, executor: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        name = executor.fn.__name__
        options = {each: kwargs[each] for each in ("num_warps", "num_stages", "num_ctas") if each in kwargs}
        known = {"name": name, "num_warps": 4, "num_ctas": 1} | options
        metadata = _Facts("metadata.", known, {"shared": NOMINAL_SHARED_BYTES})
        super().__init__("", {"name": name, "metadata": metadata}, {"n_regs": NOMINAL_REGISTERS, "n_spills": 0})
        parameters = inspect.signature(executor.fn).parameters.values()
        given = {each.name: each.default for each in parameters} | dict(zip(executor.arg_names, args, strict=False))
        self._executor = executor
        self._constants = {each: kwargs.get(each, given[each]) for each in executor.constexprs}

    def _init_handles(self) -> None:
        pass

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        def launch(*args: Any, stream: Any = None) -> None:
            """From 3.3 the constants are passed again, and ignored, since they are compiled in."""
            executor = copy.copy(self._executor)
            executor.grid, names = grid, executor.arg_names
            if len(args) != len(names):
                names = [each for each in names if each not in self._constants]
            executor(**dict(zip(names, args, strict=True)) | self._constants)

        return launch
