"""Logic and loops, which Triton's interpreter leaves to Python. Imports Triton and NumPy.

The compiler applies `and`, `or` and `not` to each element. For Python a block is simply true, so
`(rows < m) and (cols < n)` silently loses half of its mask. It applies `min` and `max` to each element too.

The compiler makes a loop's counter a scalar tensor. A Python int has no `.to`, and its `//` and `%` round down where a
GPU's round towards zero.
"""

from __future__ import annotations

import ast
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from attnbench._triton.hooks import wrap
from attnbench._triton.interpreter import programs

# On 3.1, the globals of the modules whose `range` is replaced until the launch ends.
_shadowed: list[dict[str, Any]] = []


def install() -> None:
    """The interpreter rewrites each kernel (from 3.2), and lends it the names of its own module."""
    if hasattr(interpreter, "ASTTransformer"):
        interpreter._attnbench_combine, interpreter._attnbench_negate = _combine, _negate
        interpreter.ASTTransformer.visit_Module = lambda self, node: self.generic_visit(_LogicRewriter().visit(node))
        interpreter._attnbench_count, interpreter._attnbench_extreme = _count, _extreme
        interpreter._attnbench_value, interpreter._attnbench_holds = _value, _holds
        interpreter.ASTTransformer.visit_For = _rewrite_loop
    else:
        wrap(interpreter, "_patch_lang", _shadow_range)
        wrap(interpreter.GridExecutor, "__call__", _restore_range)


def truth(tensor: Any) -> bool:
    """Stands in for `__bool__`, and refuses what the rewriting did not reach. Triton uses it to test for None."""
    if tensor.handle.data.size == 1:
        return bool(tensor.handle.data.item())
    if sys._getframe(1).f_globals.get("__name__", "").startswith("triton."):
        return True
    raise NotImplementedError("it uses a whole block as one truth value")


class _LogicRewriter(ast.NodeTransformer):
    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        no_parameters = ast.arguments(posonlyargs=[], args=[], kwonlyargs=[], kw_defaults=[], defaults=[])
        operands = [ast.Lambda(no_parameters, value) for value in node.values]
        return _call("_attnbench_combine", [ast.Constant(isinstance(node.op, ast.And)), *operands], node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return _call("_attnbench_negate", [node.operand], node) if isinstance(node.op, ast.Not) else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if getattr(node.func, "id", "") in ("min", "max"):
            node.func, node.args = ast.Name("_attnbench_extreme", ast.Load()), [node.func, *node.args]
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        is_value = node.attr == "value" and isinstance(node.ctx, ast.Load)
        return _call("_attnbench_value", [node.value], node) if is_value else node

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        self.generic_visit(node)
        node.test = _call("_attnbench_holds", [node.test], node)
        return node


def _value(constant: Any) -> Any:
    """The compiler wraps each constant argument in a `tl.constexpr`, and the interpreter does not."""
    return getattr(constant, "value", constant)


def _holds(condition: Any) -> bool:
    """The compiler keeps an `assert` only for debugging."""
    debugging = interpreter.interpreter_builder.options.debug
    return not debugging or bool(condition.handle.data.all() if isinstance(condition, tl.tensor) else condition)


def _extreme(function: Any, /, *values: Any, **options: Any) -> Any:
    if function not in (min, max) or not any(isinstance(each, tl.tensor) for each in values):
        return function(*values, **options)
    return functools.reduce(functools.partial(tl.minimum if function is min else tl.maximum, **options), values)


def _call(name: str, arguments: list[ast.expr], place: ast.AST) -> ast.expr:
    return ast.copy_location(ast.Call(ast.Name(name, ast.Load()), arguments, []), place)


def _is_block(value: Any) -> bool:
    return isinstance(value, tl.tensor) and value.type.is_block()


def _combine(is_and: bool, *operands: Callable[[], Any]) -> Any:
    """Anything but a block decides at once or drops out, as in Python."""
    blocks, value = [], None
    for operand in operands:
        value = operand()
        if _is_block(value):
            blocks.append(value != 0)
        elif bool(value) != is_and:
            return value
    return functools.reduce(lambda a, b: a & b if is_and else a | b, blocks) if blocks else value


def _negate(value: Any) -> Any:
    return value == 0 if _is_block(value) else not value


def _shadow_range(original: Any, function: Any) -> None:
    original(function)
    tl.range = functools.partial(_count, tl.static_range)  # by now that is a plain `range`
    names = function.__globals__
    if "range" not in names and not names.get("__name__", "").startswith("triton."):
        names["range"] = functools.partial(_count, range)
        _shadowed.append(names)


def _restore_range(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return original(*args, **kwargs)
    finally:
        while _shadowed:
            del _shadowed.pop()["range"]


def _rewrite_loop(transformer: ast.NodeTransformer, node: ast.For) -> ast.AST:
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
    return (
        tl.tensor(interpreter.TensorHandle(np.array([each], numpy_type), dtype), dtype)
        for each in programs.turns_of(numbers)
    )
