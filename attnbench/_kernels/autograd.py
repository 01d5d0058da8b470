"""Joins a forward and a backward pass into one differentiable call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from attnbench._kernels.problem import Problem, Results, Saved

_TMA_ALIGNMENT = 16


class Passes(NamedTuple):
    forward: Callable[[Problem, torch.Tensor, torch.Tensor, torch.Tensor, Results], None]
    backward: Callable[[Problem, Saved, torch.Tensor], tuple[torch.Tensor, ...]]


def attention(passes: Passes, problem: Problem, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> Any:
    """The output and the natural log-sum-exp, which takes no gradient."""
    return _Attention.apply(passes, problem, q, k, v)


def _addressable(x: torch.Tensor, problem: Problem) -> torch.Tensor:
    """`x` itself, unless its layout is one of the rare ones that the kernels cannot walk."""
    *outer, inner = x.stride()
    fits = inner == 1
    if fits and problem.tma:
        step = _TMA_ALIGNMENT // x.element_size()
        fits = x.storage_offset() % step == 0 and all(stride and stride % step == 0 for stride in outer)
    return x if fits else x.new_empty(x.shape).copy_(x)


class _Attention(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, passes: Passes, problem: Problem, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        q, k, v = (_addressable(x, problem) for x in inputs)
        out, lse = results = problem.new_results(q)
        passes.forward(problem, q, k, v, results)
        ctx.passes, ctx.problem = passes, problem
        ctx.save_for_backward(q, k, v, out, lse)
        ctx.mark_non_differentiable(lse)
        ctx.set_materialize_grads(False)  # or every backward pass would first fill a gradient for lse with zeros
        return out, lse

    @staticmethod
    def backward(ctx: Any, dout: torch.Tensor, _dlse: None) -> tuple[torch.Tensor | None, ...]:
        return None, None, *ctx.passes.backward(ctx.problem, Saved(*ctx.saved_tensors), _addressable(dout, ctx.problem))
