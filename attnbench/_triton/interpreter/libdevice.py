"""libdevice's float functions in Triton's interpreter, which has none. Imports Triton, torch and NumPy.

Each call goes through the release's own declaration, which decides its types and broadcasting. Only the arithmetic is
supplied here: exact, and then rounded once.
"""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from triton.runtime import interpreter

from attnbench._triton.fake_cuda.targets import Target


def _from_torch(function: Any) -> Callable[..., Any]:
    return lambda x: function(torch.from_numpy(x)).numpy()


_AS_IN_NUMPY = (
    "abs cbrt ceil copysign cos cosh exp exp2 expm1 floor fmod hypot isinf isnan log log10 log1p log2 rint signbit sin "
    "sinh sqrt tan tanh trunc"
)
FUNCTIONS: dict[str, Callable[..., Any]] = {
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


def install(target: Target) -> None:
    """Call it before the kernel is imported, which may take the functions by name."""
    libraries = {vendor: _library(f"{vendor}.libdevice") for vendor in ("cuda", "hip")}
    for library in libraries.values():
        for name, declaration in _declarations(library).items():
            setattr(library, name, functools.partial(_call, name, declaration))
    # The portable library's functions are empty, and the compiler puts the target's in their place.
    portable, native = _library("libdevice"), libraries["hip" if target.is_amd else "cuda"]
    for name in _declarations(portable):
        setattr(portable, name, getattr(native, name, functools.partial(_call, name, None)))


def _library(name: str) -> Any:
    """None for a vendor that this build of Triton leaves out."""
    try:
        return importlib.import_module(f"triton.language.extra.{name}")
    except ModuleNotFoundError:
        return None


def _declarations(library: Any) -> dict[str, Any]:
    functions = inspect.getmembers(library, inspect.isfunction)
    return {name: each for name, each in functions if each.__module__ == library.__name__ and not name.startswith("_")}


def _call(name: str, declaration: Any, /, *args: Any, **kwargs: Any) -> Any:
    if declaration is None or name not in FUNCTIONS:
        raise NotImplementedError(f"it calls libdevice.{name}")
    builder = interpreter.interpreter_builder
    if "_semantic" in inspect.unwrap(declaration).__code__.co_varnames:  # from 3.4
        kwargs["_semantic"] = interpreter.interpreter_semantic
    else:
        kwargs["_builder"] = builder
    builder.create_extern_elementwise = functools.partial(_compute, name)
    try:
        return declaration(*args, **kwargs)
    finally:
        del builder.create_extern_elementwise


def _compute(name: str, library: str, path: str, symbol: str, operands: Any, result: Any, is_pure: bool) -> Any:
    if any(each.dtype.scalar.is_bf16() or each.dtype.scalar.is_int64() for each in operands):
        raise NotImplementedError(f"it calls libdevice.{name} on {operands[0].dtype.scalar}")
    values = FUNCTIONS[name](*(each.data.astype(np.float64) for each in operands))
    return interpreter.TensorHandle(values.astype(interpreter._get_np_dtype(result.scalar)), result.scalar)
