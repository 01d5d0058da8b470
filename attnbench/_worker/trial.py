"""One backend bound to one case's tensors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from attnbench._backends._base import Backend, Inputs, Output, Unsupported
from attnbench._records.case import Case
from attnbench._records.messages import Failed, Failure
from attnbench._records.result import Status
from attnbench._worker.digest import same_bits

_T = TypeVar("_T")
Tensors = dict[str, torch.Tensor]
Raw = tuple[Output, tuple[Any, ...]]

TORCH_DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32, "fp8": torch.float8_e4m3fn}
_GRADIENTS = {"dq": "q", "dk": "k", "dv": "v"}
_DROPOUT_SEED = 7
_BIAS_SEED = 11
_OTHER_LAYER_SEED = 5
# Strided inputs are the first part of wider rows, as in a fused QKV projection. Kernels may assume 16-byte alignment.
_ROW_PADDING = 16
# Each has its own strides, as when Q and K have been through a rotary embedding and V has not.
_PADDINGS = {"q": _ROW_PADDING, "k": 2 * _ROW_PADDING, "v": 3 * _ROW_PADDING, "dout": 4 * _ROW_PADDING}


def wrong(reason: str) -> Failed:
    return Failed(Failure(Status.WRONG, reason))


class Trial:
    def __init__(self, backend: Backend, case: Case, device: torch.device, *, fill_bias: bool = True) -> None:
        self.backend, self.case, self.device = backend, case, device
        self.tensors: Tensors = {name: self._empty(name, strided=case.strided) for name in "qkv"}
        for tensor in self.tensors.values():
            tensor.requires_grad_(case.backward)
        self.inputs = Inputs(**self.tensors)
        if case.backward:
            self.tensors["dout"] = self._empty("dout", strided=False)
        if case.bias:
            self.inputs.bias = self._bias(fill_bias)
        if case.varlen:
            self.inputs.cu_seqlens_q, self.inputs.cu_seqlens_k = map(self._offsets, (case.q_lens, case.kv_lens))
        self._call: Callable[[], Output] | None = None

    def _empty(self, name: str, *, strided: bool) -> torch.Tensor:
        case = self.case
        queries = (case.heads, sum(case.q_lens) or case.seq_len)
        heads, length = (case.kv_heads, sum(case.kv_lens) or case.kv_len) if name in ("k", "v") else queries
        swapped = self.backend.layout == "bshd" or case.varlen or strided
        middle = (length, heads) if swapped else (heads, length)
        shape = (1 if case.varlen else case.batch, *middle, case.head_dim + _PADDINGS[name] * strided)
        memory = torch.empty(shape, dtype=TORCH_DTYPES[case.dtype], device=self.device)
        if strided:
            memory.fill_(math.nan)  # a kernel that reads between the rows must not get away with it
        view = memory[..., : case.head_dim]
        return (view.transpose(1, 2) if swapped else view).detach()

    def _bias(self, fill: bool) -> torch.Tensor:
        case = self.case
        # Rows start at multiples of 16 elements, which fused kernels require.
        shape = (1, case.heads, case.seq_len, -(-case.kv_len // _ROW_PADDING) * _ROW_PADDING)
        dtype = TORCH_DTYPES["bf16" if case.dtype == "fp8" else case.dtype]
        bias = torch.empty(shape, dtype=dtype, device=self.device)[..., : case.kv_len]
        return bias.copy_(self._normal(bias.shape, _BIAS_SEED)) if fill else bias

    def _offsets(self, lengths: tuple[int, ...]) -> torch.Tensor:
        return torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32, device=self.device)

    def _normal(self, shape: torch.Size, seed: int) -> torch.Tensor:
        return torch.randn(shape, generator=torch.Generator(self.device).manual_seed(seed), device=self.device)

    def values(self, name: str, seed: int, q_gain: float = 1.0) -> torch.Tensor:
        """The same in every layout, and for every backend."""
        tensor = self.tensors[name]
        values = self._normal(tensor.shape, 100 * seed + list(self.tensors).index(name))
        return (values.mul_(q_gain) if name == "q" else values).to(tensor.dtype)

    def fill(self, seed: int, q_gain: float = 1.0) -> None:
        # Through .data, so that a cache keyed on address and version is exposed too.
        for name, tensor in self.tensors.items():
            tensor.data.copy_(self.values(name, seed, q_gain))

    def overwritten(self, seed: int) -> str:
        """The first input that no longer holds what `fill` put there."""
        changed = [name for name, tensor in self.tensors.items() if not same_bits(tensor, self.values(name, seed))]
        bias = self.inputs.bias
        if bias is not None and not same_bits(bias, self._normal(bias.shape, _BIAS_SEED).to(bias.dtype)):
            changed.append("bias")
        return next(iter(changed), "")

    def reseed(self) -> None:
        """Makes the next forward pass draw the same dropout mask as the last."""
        if self.case.dropout:
            torch.manual_seed(_DROPOUT_SEED)

    def forward(self) -> Output:
        if self._call is None:
            self._call = self.backend.bind(self.case, self.inputs)
        return self._unless_declined(self._call)

    def _unless_declined(self, call: Callable[[], _T]) -> _T:
        try:
            return call()
        except NotImplementedError as error:
            if not self.backend.declines(error):
                raise
            raise Unsupported(str(error) or "the kernel raised NotImplementedError") from error

    def _backward(self, output: Output, dout: torch.Tensor | None = None) -> Raw:
        if not self.case.backward:
            return output, ()
        if not isinstance(output.out, torch.Tensor) or output.out.shape != self.inputs.q.shape:
            self._checked("out", output.out, self.inputs.q)
        if output.out.grad_fn is None:
            raise Unsupported("no backward pass: the output has no grad_fn")
        leaves = (self.inputs.q, self.inputs.k, self.inputs.v)
        options = {"retain_graph": self.case.mode == "bwd", "allow_unused": True}
        dout = self.tensors["dout"] if dout is None else dout
        return output, self._unless_declined(lambda: torch.autograd.grad(output.out, leaves, dout, **options))

    def timed_call(self) -> Callable[[], Raw]:
        """What the case's mode times. For `bwd` the forward pass runs here, once."""
        self.reseed()
        if self.case.mode == "bwd":
            output = self.forward()
            return lambda: self._backward(output)
        return lambda: self._backward(self.forward())

    def results(self, raw: Raw) -> Tensors:
        """Copies, since a backend may write its next result over this one."""
        output, gradients = raw
        results = {"out": self._checked("out", output.out, self.inputs.q)}
        if output.lse is not None:
            lse = self.backend.natural_lse(self.case, output.lse)
            results["lse"] = self._checked("lse", lse, self.inputs.q[..., 0])
        for (name, of), gradient in zip(_GRADIENTS.items(), gradients, strict=False):
            results[name] = self._checked(name, gradient, self.tensors[of])
        return {name: tensor.detach().clone() for name, tensor in results.items()}

    def evaluate(self) -> Tensors:
        return self.results(self.timed_call()())

    def evaluate_with_strided_dout(self) -> Tensors:
        self.reseed()
        dout = self._empty("dout", strided=True).copy_(self.tensors["dout"])
        return self.results(self._backward(self.forward(), dout))

    def evaluate_around_another_layer(self) -> Tensors:
        other = Trial(self.backend, self.case, self.device)
        other.fill(_OTHER_LAYER_SEED)
        self.reseed()
        output = self.forward()
        other.forward()
        return self.results(self._backward(output))

    def _checked(self, name: str, value: object, like: torch.Tensor) -> torch.Tensor:
        if not isinstance(value, torch.Tensor):
            raise wrong(f"{name} is {'missing' if value is None else 'a ' + type(value).__name__}, not a tensor")
        if value.shape != like.shape:
            raise wrong(f"{name} has the shape {tuple(value.shape)}, not {tuple(like.shape)}")
        if name == "out" and self.case.dtype != "fp8" and value.dtype != like.dtype:
            raise wrong(f"out is {value.dtype}, not {like.dtype}")
        return value
