"""A backward pass on fake CUDA tensors. Imports torch.

torch's engine starts a thread for the GPU, and asks the real driver for its context. This one calls the same nodes of
the graph, in this thread. It runs no hooks, since only the kernels that a pass compiles are of interest.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.autograd.graph import get_gradient_edge

Edge = tuple[Any, int]  # a node, and which of its inputs


def install() -> None:
    torch.autograd.Variable._execution_engine = _Engine()


class _Engine:
    def run_backward(
        self, outputs: Any, gradients: Any, keep_graph: bool, create_graph: bool, inputs: Any, *rest: Any, **more: Any
    ) -> tuple[Any, ...]:
        """As `torch.autograd.grad` calls it."""
        roots, wanted = list(map(_edge, outputs)), list(map(_edge, inputs))
        sums: dict[Any, dict[int, Any]] = defaultdict(dict)

        def pass_on(edges: Iterable[Edge], values: Sequence[Any]) -> None:
            for (node, index), value in zip(edges, values, strict=False):
                if node is not None and value is not None:
                    like = node._input_metadata[index]
                    fitted = value.sum_to_size(like.shape).to(like.dtype)
                    sums[node][index] = sums[node][index] + fitted if index in sums[node] else fitted

        with torch.set_grad_enabled(create_graph):
            pass_on(roots, gradients)
            for node in _in_order([node for node, _ in roots]):
                if node.next_functions and sums[node]:
                    pass_on(node.next_functions, _call(node, sums[node]))
        return tuple(sums[node].get(index) for node, index in wanted)


def _edge(value: Any) -> Edge:
    edge = get_gradient_edge(value) if isinstance(value, torch.Tensor) else value
    return edge.node, edge.output_nr


def _in_order(roots: list[Any]) -> list[Any]:
    """Each node after all that feed it."""
    waiting, found = Counter[Any](), list(dict.fromkeys(roots))
    for node in found:
        for following, _ in node.next_functions:
            if following is not None:
                found += [] if following in waiting or following in roots else [following]
                waiting[following] += 1
    order = [node for node in found if not waiting[node]]
    for node in order:
        for following, _ in node.next_functions:
            waiting[following] -= 1
            order += [following] if following is not None and not waiting[following] else []
    return order


def _call(node: Any, given: dict[int, Any]) -> Sequence[Any]:
    likes, device = node._input_metadata, next(iter(given.values())).device
    if not isinstance(node, torch.autograd.function.BackwardCFunction):
        returned = node(*map(given.get, range(len(likes))))
        return returned if isinstance(returned, tuple) else (returned,)
    # A Function gets zeros for a missing gradient, and returns one for each argument, a tensor or not.
    zeros = (torch.zeros(like.shape, dtype=like.dtype, device=device) for like in likes)
    returned = node.apply(*(given.get(index, zero) for index, zero in enumerate(zeros)))
    returned = returned if isinstance(returned, tuple) else (returned,)
    needed = iter(each for each, needs in zip(returned, node.needs_input_grad, strict=False) if needs)
    return [None if following is None else next(needed) for following, _ in node.next_functions]
