"""Loop counters in Triton's interpreter. Imports Triton and NumPy.

The compiler makes a counter a scalar tensor. The interpreter leaves it a Python int, which has no `.to`, and whose `//`
and `%` round down where a GPU's round towards zero.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from attnbench._triton.patches import wrap

# On 3.1, the globals of the modules whose `range` is replaced until the launch ends.
_shadowed: list[dict[str, Any]] = []


def install() -> None:
    """The interpreter rewrites each kernel (from 3.2), and lends it the names of its own module."""
    if hasattr(interpreter, "ASTTransformer"):
        interpreter._attnbench_count = _count
        interpreter.ASTTransformer.visit_For = _rewrite
    else:
        wrap(interpreter, "_patch_lang", _shadow_range)
        wrap(interpreter.GridExecutor, "__call__", _launch)


def _shadow_range(original: Any, function: Any) -> None:
    original(function)
    tl.range = functools.partial(_count, tl.static_range)  # by now that is a plain `range`
    names = function.__globals__
    if "range" not in names and not names.get("__name__", "").startswith("triton."):
        names["range"] = functools.partial(_count, range)
        _shadowed.append(names)


def _launch(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return original(*args, **kwargs)
    finally:
        while _shadowed:
            del _shadowed.pop()["range"]


def _rewrite(transformer: ast.NodeTransformer, node: ast.For) -> ast.AST:
    """`tl.static_range` is left alone, since its counter is a constant."""
    call = node.iter
    if isinstance(call, ast.Call) and ast.unparse(call.func).rpartition(".")[2] == "range":
        call.func, call.args = ast.Name("_attnbench_count", ast.Load()), [call.func, *call.args]
    return transformer.generic_visit(node)


def _count(make_range: Any, /, *args: Any, **kwargs: Any) -> Iterator[Any]:
    numbers = make_range(*args, **kwargs)
    bounds = [each for each in (*args, *kwargs.values()) if isinstance(each, tl.tensor)]
    wide = any(each.dtype.primitive_bitwidth == 64 for each in bounds) or max(numbers.start, numbers.stop) >= 2**31
    numpy_type, dtype = (np.int64, tl.int64) if wide else (np.int32, tl.int32)
    return (tl.tensor(interpreter.TensorHandle(np.array([each], numpy_type), dtype), dtype) for each in numbers)
