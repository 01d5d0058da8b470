"""Fixes to Triton's interpreter, so that it does what a GPU would, and sooner. Imports Triton and NumPy."""

from __future__ import annotations

import copy
import dataclasses
import functools
import hashlib
import inspect
import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import triton
import triton.language as tl
from triton.runtime import JITFunction, interpreter

from attnbench._triton import hooks, limits
from attnbench._triton.fake_cuda.driver import NOMINAL_REGISTERS
from attnbench._triton.fake_cuda.targets import Target
from attnbench._triton.hooks import wrap, wrap_internal
from attnbench._triton.interpreter import control_flow, floats, hints, intrinsics, memory, programs, reductions, replay

# The modules whose builtins are already redirected to the interpreter, during the present launch.
_redirected: set[str] = set()
# In place of a helper's own redirections, which main would undo as the helper returns.
_LASTING = SimpleNamespace(restore=lambda: None)
_IGNORING_NAN = {np.max: np.fmax.reduce, np.nanmax: np.fmax.reduce, np.min: np.fmin.reduce, np.nanmin: np.fmin.reduce}

NOMINAL_SHARED_BYTES = 32 << 10  # it fits every target


def install(target: Target) -> None:
    np.seterr(all="ignore")  # a masked score is -inf by design, and a GPU does not warn either
    floats.install(target)
    control_flow.install()
    memory.install()
    hints.install()
    intrinsics.install(target.warp_size)
    programs.install()
    reductions.install()
    replay.install()
    _route_warm_ups()
    _pass_for_jit_functions()
    _ignore_nans_in_extremes()
    # Every tensor is on the CPU already, and a library's stand-in for one could not be copied.
    wrap_internal(interpreter.GridExecutor, "_init_args_hst", lambda _, executor, args, kwargs: (list(args), kwargs))
    wrap_internal(interpreter.GridExecutor, "_restore_args_dev", lambda *_: None)
    JITFunction.run = _refuse_compiled_launch
    wrap(interpreter.GridExecutor, "__call__", _launch)
    wrap_internal(interpreter, "_implicit_cvt", _convert_argument)
    wrap_internal(interpreter, "_patch_lang", _redirect_once)
    wrap_internal(interpreter, "_patch_lang_tensor", _fix_tensor)
    interpreter._get_np_dtype = _cached_by_name(interpreter._get_np_dtype)


class _NotLaunched(limits.NeedsGpu, triton.CompilationError, triton.OutOfResources):  # type: ignore[misc]
    """Host code that falls back often catches only one of Triton's errors."""

    def __init__(self, message: str) -> None:
        Exception.__init__(self, message)
        self.message = message

    def __str__(self) -> str:
        return self.message


def _launch(original: Any, executor: Any, /, *args: Any, **kwargs: Any) -> Any:
    if limits.state.idle:
        raise _NotLaunched(f"{executor.fn.__name__} is launched here, and not at the true shape on the target")
    with hooks.ours("the interpreter's launches"):
        handle = _Kernel(executor, args, kwargs)
        _skip_overflow_checks()
        _allow_every_precision()
    if kwargs.get("warmup"):
        return handle
    intrinsics.begin_launch(kwargs)
    # Other launch options mean nothing here, and older releases know only some of them.
    kwargs = {name: value for name, value in kwargs.items() if name in executor.arg_names}
    arguments = inspect.getcallargs(executor.fn, *args, **kwargs)
    # As on a GPU, the grid's function gets the arguments as they were passed, and further axes are ignored.
    grid = (*(executor.grid(dict(arguments)) if callable(executor.grid) else executor.grid), 1, 1, 1)[:3]

    def run(count: int) -> None:
        _redirected.clear()
        executor.grid = (count, 1, 1)
        original(executor, *args, **kwargs)

    try:
        programs.launch(tuple(map(operator.index, grid)), arguments, run)
    except Exception as error:  # which host code may catch, and go on without the kernel
        limits.state.cut_short = limits.state.cut_short or limits.limit_of(error)
        raise
    limits.state.interpreted.add(executor.fn.__name__)
    return handle


def _skip_overflow_checks() -> None:
    """They repeat all integer arithmetic, for assertions that are off unless debugging. Main renews the options."""
    builder = interpreter.interpreter_builder
    if getattr(builder.options, "sanitize_overflow", False) and not builder.options.debug:
        builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)


def _allow_every_precision() -> None:
    """Which of them a target has is for the compiler to say. Here every product is exact."""
    builder = interpreter.interpreter_builder
    every = ("tf32", "tf32x3", "ieee", "bf16x3", "bf16x6")
    builder.options = dataclasses.replace(builder.options, allowed_dot_input_precisions=every)


def _refuse_compiled_launch(*args: Any, **kwargs: Any) -> None:
    """Gluon ignores the interpreter. Its kernel would be compiled and not run, and its output then taken for wrong."""
    limits.state.cut_short = "Triton's interpreter cannot run Gluon kernels"
    raise limits.NeedsGpu(limits.state.cut_short)


def _convert_argument(original: Any, value: Any, *rest: Any, **more: Any) -> Any:
    """A float argument is a float32 scalar on a GPU: it has `.to`, and it promotes fp16."""
    if isinstance(value, bool):
        return tl.tensor(interpreter.TensorHandle(np.array([value]), tl.int1), tl.int1)
    converted = original(value, *rest, **more)
    if isinstance(converted, tl.tensor) and converted.dtype.is_ptr():
        memory.mark_origin(converted)
    if isinstance(converted, float):
        return tl.tensor(interpreter.TensorHandle(np.array([value], np.float32), tl.float32), tl.float32)
    return converted


def _redirect_once(original: Any, function: Any, *rest: Any, **more: Any) -> Any:
    """The interpreter redoes this on every call of a helper, `tl.max` included, which takes most of its time."""
    module = function.__globals__.get("__name__", "")
    if module in _redirected:
        return _LASTING
    outermost = not _redirected
    _redirected.add(module)
    if not module.startswith("triton."):
        intrinsics.drop_profiling(function.__globals__)
        _expose_builtins(function.__globals__)
    scope = original(function, *rest, **more)
    return scope if outermost else _LASTING


def _expose_builtins(names: dict[str, Any]) -> None:
    """Triton redirects only the modules that a file holds, and so misses `exp = tl.exp` or an import by name."""
    for name, value in list(names.items()):
        if inspect.isfunction(value) and tl.core.is_builtin(value):
            for module in (tl.math, tl):
                if value.__module__.startswith("triton.language.") and hasattr(module, value.__name__):
                    names[name] = functools.partial(_call_builtin, module, value.__name__)
    if not any(value is tl or value is tl.core for value in names.values()):
        names["_attnbench_language"] = tl


def _call_builtin(module: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(module, name)(*args, **kwargs)


def _fix_tensor(original: Any, tensor: Any, *rest: Any, **more: Any) -> None:
    original(tensor, *rest, **more)
    tensor.__index__ = lambda self: int(self.handle.data.item())  # NumPy 2.4 refuses int() of a one-element array
    tensor.__bool__ = control_flow.truth
    tensor.T = property(lambda self: tl.trans(self))  # up to 3.2, its own gives the result a scalar's type


def _ignore_nans_in_extremes() -> None:
    """As a GPU's `max` does. Kernels rely on it for rows that are masked throughout, and older releases do not."""
    builder = interpreter.InterpreterBuilder
    builder.create_maxnumf = lambda self, a, b: self.binary_op(a, b, np.fmax)
    builder.create_minnumf = lambda self, a, b: self.binary_op(a, b, np.fmin)
    wrap_internal(interpreter.ReduceOps, "min_max", _reduce_to_extreme)


def _reduce_to_extreme(original: Any, operation: Any, values: Any, *rest: Any, **more: Any) -> Any:
    if "propagate_nan" in operation.combine_fn.fn.__name__:  # the kernel asked for that
        return original(operation, values, *rest, **more)
    more = {name: _IGNORING_NAN.get(each, each) for name, each in more.items()}
    return original(operation, values, *(_IGNORING_NAN.get(each, each) for each in rest), **more)


def _cached_by_name(numpy_type: Any) -> Any:
    known: dict[str, Any] = {}

    @functools.wraps(numpy_type)
    def lookup(dtype: Any) -> Any:
        name = dtype.scalar.name
        if name not in known:
            known[name] = numpy_type(dtype)
        return known[name]

    return lookup


def _pass_for_jit_functions() -> None:
    """A library's own launcher looks for the JITFunction under its decorators, and reads its parameters."""

    def attribute(function: Any, name: str) -> Any:
        if (name.startswith("_") and name != "__globals__") or "fn" not in vars(function):
            raise AttributeError(name)
        if "_compilable" not in vars(function):
            function._compilable = JITFunction(function.fn, **vars(function).get("kwargs", {}))
        if name == "cache_key":  # Triton's own follows the calls in the body, which lead to the interpreter's
            return hashlib.sha256(function._compilable.src.encode()).hexdigest()
        return getattr(function._compilable, name)

    # `isinstance` asks an object for its `__class__`, which only a class's body can define.
    claim = {"__class__": property(lambda function: JITFunction), "__getattr__": attribute}
    interpreter.InterpretedFunction = type("InterpretedFunction", (interpreter.InterpretedFunction,), claim)


def _route_warm_ups() -> None:
    """Sends every warm-up to the executor. Some releases drop it earlier, and some have no `warmup` here."""
    interpreter.InterpretedFunction.warmup = _warm_up
    if hasattr(interpreter.InterpretedFunction, "run"):  # on 3.1 each function has its own, which goes to the executor
        wrap(interpreter.InterpretedFunction, "run", _run)


def _run(original: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return (_warm_up if kwargs.get("warmup") else original)(function, *args, **kwargs)


def _warm_up(function: Any, /, *args: Any, grid: Any, **kwargs: Any) -> Any:
    body = function.rewrite() if hasattr(function, "rewrite") else function.fn
    return interpreter.GridExecutor(body, function.arg_names, grid)(*args, **kwargs | {"warmup": True})


class _Attributes:
    def __init__(self, path: str, known: dict[str, Any], nominal: dict[str, int]) -> None:
        vars(self).update(known)
        self._path, self._nominal = path, nominal

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if name not in self._nominal:
            what = f"`{self._path}{name}` of a compiled kernel"
            raise limits.NeedsGpu(f"its host code uses {what}, and the interpreter compiles none")
        limits.state.made_up.add(self._path + name)
        return self._nominal[name]


class _Kernel(_Attributes):
    """What an interpreted launch or `warmup` returns, in place of a compiled kernel.

    Host code keeps the kernel to launch it again, or sizes a persistent grid by its registers and shared memory. A
    right kernel is right on any such grid, so nominal figures will do. Nothing else is made up.
    """

    def __init__(self, executor: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        name = executor.fn.__name__
        options = {each: kwargs[each] for each in ("num_warps", "num_stages", "num_ctas") if each in kwargs}
        known = {"name": name, "num_warps": 4, "num_ctas": 1} | options
        metadata = _Attributes("metadata.", known, {"shared": NOMINAL_SHARED_BYTES})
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
