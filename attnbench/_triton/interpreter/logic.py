"""`and`, `or` and `not` on blocks, in Triton's interpreter. Imports Triton.

The compiler applies them to each element. The interpreter leaves them to Python, for which a block is simply true, so
`(rows < m) and (cols < n)` silently loses half of its mask.
"""

from __future__ import annotations

import ast
import functools
import sys
from collections.abc import Callable
from typing import Any

import triton.language as tl
from triton.runtime import interpreter


def install() -> None:
    """The interpreter rewrites each kernel (from 3.2), and lends it the names of its own module."""
    if hasattr(interpreter, "ASTTransformer"):
        interpreter._attnbench_combine, interpreter._attnbench_negate = _combine, _negate
        interpreter.ASTTransformer.visit_Module = lambda self, node: self.generic_visit(_Rewriter().visit(node))


def truth(tensor: Any) -> bool:
    """Stands in for `__bool__`, and refuses what the rewriting did not reach. Triton uses it to test for None."""
    if tensor.handle.data.size == 1:
        return bool(tensor.handle.data.item())
    if sys._getframe(1).f_globals.get("__name__", "").startswith("triton."):
        return True
    raise NotImplementedError("it uses a whole block as one truth value")


class _Rewriter(ast.NodeTransformer):
    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        no_parameters = ast.arguments(posonlyargs=[], args=[], kwonlyargs=[], kw_defaults=[], defaults=[])
        operands = [ast.Lambda(no_parameters, value) for value in node.values]
        return _call("_attnbench_combine", [ast.Constant(isinstance(node.op, ast.And)), *operands], node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return _call("_attnbench_negate", [node.operand], node) if isinstance(node.op, ast.Not) else node


def _call(name: str, arguments: list[ast.expr], place: ast.AST) -> ast.AST:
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
