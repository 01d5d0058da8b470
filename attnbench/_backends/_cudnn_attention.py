"""cuDNN's forward and backward graphs for one case, joined by autograd."""

from __future__ import annotations

from typing import Any

import torch

from attnbench._backends._base import Inputs, Output
from attnbench._backends._cudnn_graph import Graph, Tensors
from attnbench._model.case import Case

_SEEDS = 2**62


class Attention:
    """Holds no input, so it can be kept: building a graph takes up to a second."""

    def __init__(self, case: Case, inputs: Inputs, handle: int) -> None:
        self._case = case
        given = {"q": inputs.q, "k": inputs.k, "v": inputs.v, "bias": inputs.bias}
        # Only shapes and strides are read, and drawing a real seed here would shift the first call's.
        likes = {
            name: torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")
            for name, tensor in given.items()
            if tensor is not None
        }
        likes |= self.forward_results(likes["q"])
        self.graphs = {"fwd": Graph(case, likes, handle, inputs.q.device)}
        if case.backward:
            self.graphs["bwd"] = Graph(
                case, {**likes, "dout": likes["out"], **_gradients(likes)}, handle, inputs.q.device
            )

    def __call__(self, inputs: Inputs) -> Output:
        return Output(*_Function.apply(inputs.q, inputs.k, inputs.v, inputs.bias, self))

    def forward_results(self, q: torch.Tensor) -> dict[str, torch.Tensor]:
        batch, heads, rows, _ = q.shape
        # These are the two layouts of the statistics that its kernels know.
        strides = (rows * heads, 1, heads, 1) if self._case.varlen else (heads * rows, rows, 1, 1)
        stats = torch.empty_strided((batch, heads, rows, 1), strides, dtype=torch.float32, device=q.device)
        results = {"out": _empty_like(q), "stats": stats}
        if self._case.dropout:  # drawn on the device, so it follows torch's seed and a CUDA graph can hold it
            results["seed"] = torch.randint(_SEEDS, (1, 1, 1, 1), device=q.device)
        return results


def _empty_like(tensor: torch.Tensor) -> torch.Tensor:
    """Dense, with a row's heads together, whatever gaps the input has."""
    _, heads, rows, size = tensor.shape
    strides = (rows * heads * size, size, heads * size, 1)
    return torch.empty_strided(tensor.shape, strides, dtype=tensor.dtype, device=tensor.device)


def _gradients(tensors: Tensors) -> dict[str, torch.Tensor]:
    return {f"d{name}": _empty_like(tensors[name]) for name in "qkv"}


class _Function(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, q: Any, k: Any, v: Any, bias: Any, attention: Attention) -> tuple[Any, Any]:
        tensors = {"q": q, "k": k, "v": v, "bias": bias, **attention.forward_results(q)}
        attention.graphs["fwd"].run(tensors)
        context.save_for_backward(*tensors.values())
        context.mark_non_differentiable(tensors["stats"])
        context.set_materialize_grads(False)
        context.names, context.attention = list(tensors), attention
        return tensors["out"], tensors["stats"]

    @staticmethod
    def backward(context: Any, dout: torch.Tensor, _: None) -> tuple[Any, ...]:
        tensors = dict(zip(context.names, context.saved_tensors, strict=True))
        gradients = _gradients(tensors)
        # No copy unless dout is laid out otherwise than out.
        context.attention.graphs["bwd"].run({**tensors, **gradients, "dout": dout.transpose(1, 2).contiguous()})
        return (*gradients.values(), None, None)
