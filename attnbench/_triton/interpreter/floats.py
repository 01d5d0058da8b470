"""Arithmetic on bf16 and fp8, and libdevice's functions, in Triton's interpreter. Imports Triton, torch and NumPy.

The interpreter keeps these types as unsigned integers, and then adds, compares and multiplies the integers. Here each
operation widens its operands to float32 and rounds its result to nearest even, as a GPU does.
"""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter

from attnbench._triton.fake_cuda.targets import Target
from attnbench._triton.hooks import wrap_internal

NARROW = {
    "bf16": (torch.bfloat16, torch.int16, np.uint16),
    "fp8e4nv": (torch.float8_e4m3fn, torch.uint8, np.uint8),
    "fp8e5": (torch.float8_e5m2, torch.uint8, np.uint8),
    "fp8e4b8": (torch.float8_e4m3fnuz, torch.uint8, np.uint8),
    "fp8e5b16": (torch.float8_e5m2fnuz, torch.uint8, np.uint8),
}
_SMALL_BLOCK = 1024
ELEMENTWISE = ("binary_op", "unary_op", "create_clampf", "create_fma")


def install(target: Target) -> None:
    """Call it before the kernel is imported, which may take libdevice's functions by name."""
    builder = interpreter.InterpreterBuilder
    for name in ELEMENTWISE:
        wrap_internal(builder, name, _elementwise)
    wrap_internal(builder, "cast_impl", _cast)
    wrap_internal(builder, "create_fp_to_fp", _cast)
    wrap_internal(builder, "create_dot", _dot)
    wrap_internal(builder, "create_atomic_rmw", _atomic)
    builder.get_bf16 = lambda self, value: _narrow(np.array([value]), tl.bfloat16)
    wrap_internal(interpreter.ReduceOps, "apply_impl", _reduce)
    wrap_internal(interpreter.ScanOps, "apply_impl", _reduce)
    _supply_libdevice(target)


def _is_narrow(value: Any) -> bool:
    return isinstance(value, interpreter.TensorHandle) and value.dtype.scalar.name in NARROW


def widen(value: Any) -> Any:
    if not _is_narrow(value):
        return value
    name = value.dtype.scalar.name
    if name == "bf16":
        data = (value.data.astype(np.uint32) << np.uint32(16)).view(np.float32)
    else:
        data = torch.from_numpy(np.array(value.data, np.uint8)).view(NARROW[name][0]).float().numpy()
    return interpreter.TensorHandle(data, tl.float32)


def _narrow(data: Any, dtype: Any) -> Any:
    torch_type, torch_bits, numpy_bits = NARROW[dtype.name]
    values = torch.from_numpy(np.array(data, np.float32))
    if dtype.name != "bf16":  # a GPU's conversion to fp8 saturates
        values = values.clamp(torch.finfo(torch_type).min, torch.finfo(torch_type).max)
    return interpreter.TensorHandle(values.to(torch_type).view(torch_bits).numpy().view(numpy_bits), dtype)


def nan_of(dtype: Any) -> Any:
    """As the interpreter keeps it."""
    if dtype.name in NARROW:
        return _narrow(np.array([np.nan]), dtype).data[0]
    return 0 if dtype.name == "fp8e4b15" else np.nan  # which has none


def bits_of(value: float, dtype: Any) -> Any:
    """Of the nearest number of that type."""
    data = np.array([value])
    data = _narrow(data, dtype).data if dtype.name in NARROW else data.astype(interpreter._get_np_dtype(dtype))
    return data.view(f"u{data.itemsize}")[0]


def _converted(data: Any, numpy_type: Any) -> Any:
    """NumPy converts float16 an element at a time."""
    if data.size >= _SMALL_BLOCK and {data.dtype.name, np.dtype(numpy_type).name} == {"float16", "float32"}:
        values = torch.from_numpy(np.array(data))
        return (values.float() if data.itemsize == 2 else values.half()).numpy()
    return data.astype(numpy_type)


def _elementwise(original: Any, builder: Any, first: Any, *rest: Any, **more: Any) -> Any:
    if not _is_narrow(first):
        return original(builder, first, *rest, **more)
    result = original(builder, widen(first), *map(widen, rest), **more)
    if result.data.dtype == np.bool_:
        return interpreter.TensorHandle(result.data, tl.int1)
    return _narrow(result.data, first.dtype.scalar)


def _cast(original: Any, builder: Any, source: Any, dtype: Any, *rest: Any, **more: Any) -> Any:
    """Further arguments may name a rounding mode."""
    truncates = any("RTZ" in str(each) for each in (*rest, *more.values()))
    if truncates or "fp8e4b15" in (source.dtype.scalar.name, dtype.scalar.name):
        return original(builder, source, dtype, *rest, **more)
    source = widen(source)
    if dtype.scalar.name in NARROW:
        return _narrow(source.data, dtype.scalar)
    if source.dtype.scalar.is_floating() and dtype.scalar.is_floating():
        return interpreter.TensorHandle(_converted(source.data, interpreter._get_np_dtype(dtype.scalar)), dtype.scalar)
    return original(builder, source, dtype, *rest, **more)


def _dot(original: Any, builder: Any, a: Any, b: Any, total: Any, *rest: Any, **more: Any) -> Any:
    if a.data.dtype == b.data.dtype == np.float16 and total.data.dtype == np.float32:
        a, b = (interpreter.TensorHandle(_converted(each.data, np.float32), tl.float32) for each in (a, b))
    return original(builder, widen(a), widen(b), total, *rest, **more)


def _atomic(original: Any, builder: Any, op: Any, pointers: Any, value: Any, mask: Any, *rest: Any, **more: Any) -> Any:
    """An atomic add, as in a backward pass that sums dQ. Programs run in turn, so a load and a store will do."""
    if not _is_narrow(value) or "FADD" not in str(op):
        return original(builder, op, pointers, value, mask, *rest, **more)
    live = np.broadcast_to(mask.data, pointers.data.shape)
    if len(np.unique(pointers.data[live])) != live.sum():
        raise NotImplementedError(f"an atomic add of {value.dtype.scalar} to one address from several elements")
    zeros = np.zeros_like(value.data)
    old = interpreter.TensorHandle(interpreter._interpreter.load(pointers.data, live, zeros, zeros.dtype), value.dtype)
    interpreter._interpreter.store(pointers.data, builder.create_fadd(old, value).data, live)
    return old


def _reduce(original: Any, operation: Any, inputs: Any, *rest: Any, **more: Any) -> Any:
    dtype = inputs[0].dtype
    if len(inputs) != 1 or dtype.name not in NARROW:
        return original(operation, inputs, *rest, **more)
    result = original(operation, (operation.to_tensor(widen(inputs[0].handle).data, tl.float32),), *rest, **more)
    wide = result[0] if isinstance(result, list | tuple) else result
    shape = list(wide.shape)
    narrow = tl.tensor(_narrow(wide.handle.data, dtype), tl.block_type(dtype, shape) if shape else dtype)
    return type(result)([narrow]) if isinstance(result, list | tuple) else narrow


def _from_torch(function: Any) -> Callable[..., Any]:
    return lambda x: function(torch.from_numpy(x)).numpy()


_AS_IN_NUMPY = (
    "abs cbrt ceil copysign cos cosh exp exp2 expm1 floor fmod hypot isinf isnan log log10 log1p log2 rint signbit sin "
    "sinh sqrt tan tanh trunc"
)
LIBDEVICE: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _AS_IN_NUMPY.split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{name: _from_torch(getattr(torch, name)) for name in ("erf", "erfc", "erfinv", "lgamma")},
    **{f"fast_{name}f": getattr(np, name) for name in ("exp", "log", "log2", "log10", "sin", "cos", "tan", "tanh")},
    **dict.fromkeys(("exp10", "fast_exp10f"), lambda x: 10.0**x),
    **dict.fromkeys(("rsqrt", "rsqrt_rn"), lambda x: 1 / np.sqrt(x)),
    **dict.fromkeys(("div_rn", "fast_dividef"), np.divide),
    **dict.fromkeys(("fma", "fma_rn"), lambda a, b, c: a * b + c),
    **dict.fromkeys(("finitef", "isfinited"), np.isfinite),
    **dict.fromkeys(("nearbyint", "llrint"), np.rint),
    "add_rn": np.add,
    "sub_rn": np.subtract,
    "mul_rn": np.multiply,
    "rcp_rn": np.reciprocal,
    "sqrt_rn": np.sqrt,
    "pow": np.power,
    "fast_powf": lambda x, y: np.exp2(y * np.log2(x)),  # NaN for a negative base, as on a GPU
    "ldexp": lambda x, exponent: x * np.exp2(exponent),
    "round": lambda x: np.trunc(x + np.copysign(0.5, x)),  # halves go away from zero
    "saturatef": lambda x: np.fmin(np.fmax(x, 0), 1),
}


def _supply_libdevice(target: Target) -> None:
    """Each call goes through the release's own declaration, which decides its types and broadcasting.

    Only the arithmetic is supplied here: exact, and then rounded once.
    """
    libraries = {vendor: library(f"{vendor}.libdevice") for vendor in ("cuda", "hip")}
    for module in libraries.values():
        for name, declaration in _declarations(module).items():
            setattr(module, name, functools.partial(_call_libdevice, name, declaration))
    # The portable library's functions are empty, and the compiler puts the target's in their place.
    portable, native = library("libdevice"), libraries["hip" if target.is_amd else "cuda"]
    for name in _declarations(portable):
        setattr(portable, name, getattr(native, name, functools.partial(_call_libdevice, name, None)))


def library(name: str) -> Any:
    """None for a vendor that this build of Triton leaves out."""
    try:
        return importlib.import_module(f"triton.language.extra.{name}")
    except ModuleNotFoundError:
        return None


def _declarations(module: Any) -> dict[str, Any]:
    functions = inspect.getmembers(module, inspect.isfunction)
    return {name: each for name, each in functions if each.__module__ == module.__name__ and not name.startswith("_")}


def _call_libdevice(name: str, declaration: Any, /, *args: Any, **kwargs: Any) -> Any:
    if declaration is None or name not in LIBDEVICE:
        raise NotImplementedError(f"it calls libdevice.{name}")
    builder = interpreter.interpreter_builder
    builder.create_extern_elementwise = functools.partial(_compute, name)
    try:
        return call_builtin(declaration, *args, **kwargs)
    finally:
        del builder.create_extern_elementwise


def call_builtin(builtin: Any, /, *args: Any, **kwargs: Any) -> Any:
    """One that the interpreter does not redirect by itself."""
    if "_semantic" in inspect.unwrap(builtin).__code__.co_varnames:  # from 3.4
        return builtin(*args, **kwargs | {"_semantic": interpreter.interpreter_semantic})
    return builtin(*args, **kwargs | {"_builder": interpreter.interpreter_builder})


def _compute(name: str, module: str, path: str, symbol: str, operands: Any, result: Any, is_pure: bool) -> Any:
    if any(each.dtype.scalar.is_bf16() or each.dtype.scalar.is_int64() for each in operands):
        raise NotImplementedError(f"it calls libdevice.{name} on {operands[0].dtype.scalar}")
    values = LIBDEVICE[name](*(each.data.astype(np.float64) for each in operands))
    return interpreter.TensorHandle(values.astype(interpreter._get_np_dtype(result.scalar)), result.scalar)
