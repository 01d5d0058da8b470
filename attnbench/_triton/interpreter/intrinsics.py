"""Calls that Triton's interpreter lacks: those that change no value, simple inline assembly, and a few more.

Imports Triton and NumPy.
"""

from __future__ import annotations

import functools
import inspect
import re
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import triton.language as tl
from triton._C.libtriton import ir
from triton.runtime import interpreter

from attnbench._triton.hooks import wrap_internal
from attnbench._triton.interpreter import floats

_MODULES = ("cuda.gdc", "cuda.utils", "hip.utils")
_PROFILER = "triton.profiler.language"
# Instructions that wait, order, prefetch or set priorities: PTX's, and then AMD's.
_NO_EFFECT = re.compile(
    r"(griddepcontrol|fence|membar|bar|barrier|prefetch|prefetchu|nanosleep|setmaxnreg|cp\.async\.bulk\.prefetch|\.reg"
    r"|\.pragma|s_waitcnt|s_setprio|s_barrier|s_nop|s_sleep)\b"
)
# A clock only ever goes into a profile, or a timeout.
_CLOCK = re.compile(r"mov\.u(32|64) \$0, %(globaltimer|clock)\w*|s_mem(real)?time \$0")
_FLOAT_INSTRUCTION = re.compile(r"(\w+)(?:\.(?:approx|full|rn|ftz))*\.f32 (.+)")
_FLOAT_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("add", "abs", "sqrt", "sin", "cos", "tanh")},
    "mov": np.positive,
    "neg": np.negative,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "fma": lambda a, b, c: a * b + c,
    "max": np.fmax,
    "min": np.fmin,
    "ex2": np.exp2,
    "lg2": np.log2,
    "rcp": np.reciprocal,
    "rsqrt": lambda x: 1 / np.sqrt(x),
}

_launch = SimpleNamespace(num_warps=4)


def install(warp_size: int) -> None:
    """Call it before the kernel is imported, which may take these by name."""
    builder = interpreter.InterpreterBuilder
    builder.create_grid_dependency_wait = builder.create_grid_dependency_launch_dependents = lambda self: None
    builder.create_inline_asm = _assembly
    builder.create_extern_elementwise = _external
    if not hasattr(builder, "create_descriptor_reduce"):
        builder.create_descriptor_reduce = _reduce_through_descriptor
    if hasattr(builder, "create_atomic_poll"):
        wrap_internal(builder, "create_atomic_poll", _poll)
    if hasattr(tl, "map_elementwise"):
        tl.map_elementwise = _map_elementwise
    own = {
        "num_warps": lambda: tl.constexpr(_launch.num_warps),
        "num_threads": lambda: tl.constexpr(_launch.num_warps * warp_size),
    }
    for module in filter(None, map(floats.library, _MODULES)):
        # Triton loads the package twice, and keeps each copy in one of these places.
        owners = module, sys.modules[module.__package__], getattr(tl.extra, module.__package__.rpartition(".")[2], None)
        for name, builtin in inspect.getmembers(module, tl.core.is_builtin):
            for owner in (each for each in owners if getattr(each, name, None) is builtin):
                setattr(owner, name, own.get(name) or functools.partial(_call, builtin))


def _call(builtin: Any, /, *args: Any, **kwargs: Any) -> Any:
    interpreter._patch_lang(tl.standard.cdiv.fn)  # which redirects `tl.core`, whose builtins this one calls
    return floats.call_builtin(builtin, *args, **kwargs)


def begin_launch(options: dict[str, Any]) -> None:
    _launch.num_warps = options.get("num_warps") or 4
    if profiler := sys.modules.get(_PROFILER):  # which is slow to import
        drop_profiling(vars(profiler))


def drop_profiling(names: dict[str, Any]) -> None:
    """Proton's scopes and events, among a module's globals."""
    for name, value in names.items():
        if inspect.isfunction(value) and value.__module__ == _PROFILER and tl.core.is_builtin(value):
            names[name] = lambda *args, **kwargs: None


def _poll(original: Any, builder: Any, pointers: Any, expected: Any, timeout: Any, *rest: Any) -> Any:
    """For no timeout the front end passes the compiler's empty value, and the interpreter expects None."""
    timeout = timeout if isinstance(timeout, interpreter.TensorHandle) else None
    return original(builder, pointers, expected, timeout, *rest)


def _assembly(builder: Any, text: str, constraints: str, operands: Any, types: Any, is_pure: bool, pack: int) -> Any:
    """Straight-line arithmetic on float32 is computed exactly, and rounded after each instruction."""
    registers = {f"${len(types) + index}": each.data for index, each in enumerate(operands)}
    statements = (" ".join(each.split()) for each in re.split(r"[;\n{}]", re.sub(r"//.*", "", text)))
    for statement in filter(None, statements):
        if not (_NO_EFFECT.match(statement) or _CLOCK.fullmatch(statement)) and (
            pack != 1 or not _run(statement, registers)
        ):
            raise NotImplementedError(f"it has inline_asm with {statement.split()[0]}")
    # An output that is tied to an input starts as that input.
    tied = {
        int(word): each.data
        for word, each in zip(constraints.split(",")[len(types) :], operands, strict=False)
        if word.isdigit()
    }
    results = []
    for index, dtype in enumerate(types):
        numpy_type, shape = interpreter._get_np_dtype(dtype.scalar), dtype.shape if dtype.is_block() else [1]
        data = registers.get(f"${index}", tied.get(index, np.zeros(1, numpy_type)))
        if data.itemsize != np.dtype(numpy_type).itemsize:
            raise NotImplementedError("it has inline_asm whose result is of another width")
        results.append(
            interpreter.TensorHandle(np.broadcast_to(data.view(numpy_type), list(map(int, shape))), dtype.scalar)
        )
    return SimpleNamespace(get_result=results.__getitem__)


def _run(statement: str, registers: dict[str, Any]) -> bool:
    """Whether it could."""
    if move := re.fullmatch(r"mov\.[bus]\d+ (\S+), ?(\S+)", statement):
        source = np.zeros(1, np.int32) if move[2] in ("0", "0x0") else registers.get(move[2])
        registers[move[1]] = source
        return source is not None
    found = _FLOAT_INSTRUCTION.fullmatch(statement)
    if not found or found[1] not in _FLOAT_FUNCTIONS:
        return False
    target, *words = found[2].replace(" ", "").split(",")
    operands = [np.array([int(word[2:], 16)], np.uint32) if word[:2] == "0f" else registers.get(word) for word in words]
    if any(each is None or each.itemsize != np.dtype(np.float32).itemsize for each in operands):
        return False
    values = (np.asarray(each).view(np.float32).astype(np.float64) for each in operands)
    registers[target] = _FLOAT_FUNCTIONS[found[1]](*values).astype(np.float32)
    return True


def _external(builder: Any, library: str, path: str, symbol: str, operands: Any, result: Any, is_pure: bool) -> Any:
    """Those of the GPU's own instructions that `tl.extra.cuda` offers."""
    if symbol == "llvm.nvvm.ex2.approx.ftz.f32":
        return builder.create_exp2(*operands)
    if symbol.startswith("llvm.nvvm.f2tf32."):
        bits = operands[0].data.view(np.uint32)
        half = (
            np.uint32(0x1000) if symbol.endswith("rna") else np.uint32(0xFFF) + (bits >> np.uint32(13) & np.uint32(1))
        )
        rounded = (bits + half & np.uint32(0xFFFFE000)).view(np.float32)
        return interpreter.TensorHandle(np.where(np.isfinite(operands[0].data), rounded, operands[0].data), tl.float32)
    raise NotImplementedError(f"it calls {symbol}")


def _reduce_through_descriptor(builder: Any, kind: Any, descriptor: Any, value: Any, indices: Any) -> None:
    if kind.name != "ADD":
        raise NotImplementedError(f"an atomic {kind.name.lower()} through a descriptor")
    pointers, mask = descriptor.materialize_pointers(indices)
    mask = mask if isinstance(mask, interpreter.TensorHandle) else interpreter.TensorHandle(mask, tl.int1)
    operation = ir.ATOMIC_OP.FADD if value.dtype.scalar.is_floating() else ir.ATOMIC_OP.ADD
    builder.create_atomic_rmw(operation, pointers, value, mask, ir.MEM_SEMANTIC.RELAXED, ir.MEM_SYNC_SCOPE.GPU)


def _map_elementwise(scalar_fn: Any, *args: Any, pack: int = 1) -> Any:
    """An element at a time, since the function may branch."""
    if pack != 1:
        raise NotImplementedError("it calls tl.map_elementwise with a pack")
    arrays = np.broadcast_arrays(*(each.handle.data for each in args))
    rows = []
    for index in np.ndindex(arrays[0].shape):
        handles = (
            interpreter.TensorHandle(data[index].reshape(1), each.handle.dtype)
            for data, each in zip(arrays, args, strict=True)
        )
        returned = scalar_fn(*(tl.tensor(handle, each.dtype) for handle, each in zip(handles, args, strict=True)))
        rows.append(
            [
                interpreter.interpreter_semantic.to_tensor(each)
                for each in (returned if isinstance(returned, tuple) else [returned])
            ]
        )
    shape, results = list(arrays[0].shape), []
    for column in zip(*rows, strict=True):
        data, dtype = np.concatenate([each.handle.data for each in column]).reshape(shape), column[0].dtype
        is_block = any(each.type.is_block() for each in args)
        results.append(
            tl.tensor(interpreter.TensorHandle(data, dtype), tl.block_type(dtype, shape) if is_block else dtype)
        )
    return tuple(results) if isinstance(returned, tuple) else results[0]
