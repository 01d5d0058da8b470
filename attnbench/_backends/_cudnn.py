"""The forward and backward graphs of cuDNN's frontend for one case, joined by autograd."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import cudnn
import torch

from attnbench._backends._base import Inputs, Output, Unsupported
from attnbench._model.case import Case

_SEEDS = 2**62

Tensors = Mapping[str, torch.Tensor]

_KEY_SIDE = ("k", "v", "dk", "dv")
# The backward pass sizes its workspace by the number of packed rows, which it reads in whole tiles.
_TILE_ROWS = 64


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


class Graph:
    """One pass. It is built from tensors that lend it their shapes and strides, and run on any others like them.

    Their names are q, k, v, out and stats; bias and seed where the case has them; and dout, dq, dk and dv for the
    backward pass.
    """

    def __init__(self, case: Case, tensors: Tensors, handle: int, device: torch.device) -> None:
        self._case, self._handle, self._device = case, handle, device
        self._nodes: dict[str, Any] = {}
        self._constants: dict[Any, torch.Tensor] = {}
        precise = cudnn.data_type.FLOAT
        io = cudnn.data_type.HALF if case.dtype == "fp16" else cudnn.data_type.BFLOAT16
        self._graph = cudnn.pygraph(
            handle=handle, io_data_type=io, intermediate_data_type=precise, compute_data_type=precise
        )
        try:
            (self._describe_backward if "dout" in tensors else self._describe_forward)(tensors)
            self._plan()
        except cudnn.cudnnGraphNotSupportedError as error:
            raise Unsupported(f"cuDNN does not take it: {str(error).strip().splitlines()[0]}") from None
        self._graph.build_plans()
        self.engine = self._chosen_engine()
        self._workspace_bytes = max(self._graph.get_workspace_size(), 1)

    def run(self, tensors: Tensors) -> None:
        workspace = torch.empty(self._workspace_bytes, dtype=torch.uint8, device=self._device)
        cudnn.set_stream(handle=self._handle, stream=torch.cuda.current_stream().cuda_stream)
        memory = {node: tensors[name] for name, node in self._nodes.items()}
        self._graph.execute(memory | self._constants, workspace, handle=self._handle)

    def _plan(self) -> None:
        self._graph.validate()
        self._graph.build_operation_graph()
        self._graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
        self._graph.check_support()

    def _chosen_engine(self) -> str:
        """The frontend runs the first plan that builds, and has no call that says which."""
        for index in range(self._graph.get_execution_plan_count()):
            try:
                self._graph.build_plan_at_index(index)
            except (cudnn.cudnnGraphNotSupportedError, RuntimeError):
                continue
            return str(self._graph.get_plan_name_at_index(index))
        return ""

    def _describe_forward(self, tensors: Tensors) -> None:
        inputs = [self._input(name, tensors) for name in ("q", "k", "v")]
        results = self._graph.sdpa(*inputs, generate_stats=True, **self._options(tensors))
        for name, node in zip(("out", "stats"), results, strict=True):
            self._output(name, node, tensors)

    def _describe_backward(self, tensors: Tensors) -> None:
        inputs = [self._input(name, tensors) for name in ("q", "k", "v", "out", "dout", "stats")]
        options = self._options(tensors)
        if self._case.varlen:
            for side, lengths in (("q", self._case.q_lens), ("kv", self._case.kv_lens)):
                options[f"max_total_seq_len_{side}"] = -(-sum(lengths) // _TILE_ROWS) * _TILE_ROWS
        for name, node in zip(("dq", "dk", "dv"), self._graph.sdpa_backward(*inputs, **options), strict=True):
            self._output(name, node, tensors)

    def _options(self, tensors: Tensors) -> dict[str, Any]:
        case = self._case
        options: dict[str, Any] = {"attn_scale": case.softmax_scale}
        if case.causal or case.window:
            options["diagonal_band_right_bound"] = 0 if case.causal else case.window - 1
        if case.window:
            options["diagonal_band_left_bound"] = case.window  # this one counts the diagonal
        if "bottom_right" in case.features:  # it allows fewer features than the default, so only where it differs
            options["diagonal_alignment"] = cudnn.diagonal_alignment.BOTTOM_RIGHT
        if case.bias:
            options["bias"] = self._nodes["bias"] = self._like(tensors["bias"])
        if case.dropout:
            self._nodes["seed"] = self._like(tensors["seed"])
            options["dropout"] = (case.dropout, self._nodes["seed"], self._constant([0], torch.int64))
        if case.varlen:
            options["use_padding_mask"] = True
            options["seq_len_q"] = self._constant(list(case.q_lens), torch.int32)
            options["seq_len_kv"] = self._constant(list(case.kv_lens), torch.int32)
        return options

    def _input(self, name: str, tensors: Tensors) -> Any:
        return self._place(name, self._like(tensors[name]), tensors[name])

    def _output(self, name: str, node: Any, tensors: Tensors) -> None:
        self._place(name, node.set_output(True).set_data_type(tensors[name].dtype), tensors[name])

    def _place(self, name: str, node: Any, tensor: torch.Tensor) -> Any:
        """Packed sequences are described as a padded batch, with the offset at which each one starts."""
        case, shape, strides = self._case, list(tensor.shape), list(tensor.stride())
        if case.varlen:
            lengths = case.kv_lens if name in _KEY_SIDE else case.q_lens
            shape[0], shape[2], strides[0] = case.batch, max(lengths), max(lengths) * strides[2]
            offsets = [start * strides[2] for start in itertools.accumulate(lengths, initial=0)]
            node.set_ragged_offset(self._constant(offsets, torch.int64))
        self._nodes[name] = node.set_dim(shape).set_stride(strides)
        return self._nodes[name]

    def _like(self, tensor: torch.Tensor) -> Any:
        return self._graph.tensor(dim=list(tensor.shape), stride=list(tensor.stride()), data_type=tensor.dtype)

    def _constant(self, values: list[int], dtype: torch.dtype) -> Any:
        tensor = torch.tensor(values, dtype=dtype, device=self._device).view(-1, 1, 1, 1)
        node = self._like(tensor)
        self._constants[node] = tensor
        return node
