"""One backend bound to one case's tensors, and the hashes of those, taken on their device."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch

from attnbench._backends._base import Backend, Inputs, Output, Unsupported
from attnbench._model.case import Case
from attnbench._model.message import Message
from attnbench._model.protocol import Failed, Failure
from attnbench._model.result import Status
from attnbench._model.wording import Reason
from attnbench._worker import held_results
from attnbench._worker.making import TensorMaker

_T = TypeVar("_T")
Tensors = dict[str, torch.Tensor]
Raw = tuple[Output, tuple[Any, ...]]

_GRADIENTS = {"dq": "q", "dk": "k", "dv": "v"}
_DROPOUT_SEED = 7
_OTHER_LAYER_SEED = 5

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_HASH_CHUNK = 1 << 22
_HASH_PRIME = 2**31 - 1


def wrong(reason: Message) -> Failed:
    return Failed(Failure(Status.WRONG, reason))


class Trial:
    def __init__(self, backend: Backend, case: Case, device: torch.device, *, maker: TensorMaker | None = None) -> None:
        self.backend, self.case, self.device = backend, case, device
        self._make = maker or TensorMaker(case, device)
        self.tensors: Tensors = self._make.qkv(backend.layout)
        for tensor in self.tensors.values():
            tensor.requires_grad_(case.backward)
        self.inputs = Inputs(**self.tensors)
        if case.backward:
            self.tensors["dout"] = self._make.input("dout", backend.layout, padded=False)
        self.inputs.of_variants = self._make.of_variants()
        self.inputs.bias = self.inputs.of_variants.get("bias")
        if case.varlen:
            self.inputs.cu_seqlens_q, self.inputs.cu_seqlens_k = map(self._offsets, (case.q_lens, case.kv_lens))
        self._call: Callable[[], Output] | None = None

    def _offsets(self, lengths: tuple[int, ...]) -> torch.Tensor:
        return torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32, device=self.device)

    def values(self, name: str, seed: int, q_gain: float = 1.0) -> torch.Tensor:
        """The same in every layout, and for every backend."""
        return self._make.values(name, seed, q_gain)

    def fill(self, seed: int, q_gain: float = 1.0) -> None:
        # Through .data, so that a cache keyed on address and version is exposed too.
        for name, tensor in self.tensors.items():
            tensor.data.copy_(self.values(name, seed, q_gain))
        self.inputs_changed()

    def inputs_changed(self) -> None:
        if self.backend.copies_inputs:
            self._call = None

    def overwritten(self, seed: int) -> str:
        """The first input that no longer holds what `fill` put there."""
        changed = [name for name, tensor in self.tensors.items() if not same_bits(tensor, self.values(name, seed))]
        given = self.inputs.of_variants
        changed += [name for name, tensor in self._make.of_variants().items() if not same_bits(given[name], tensor)]
        return next(iter(changed), "")

    def reseed(self) -> None:
        """Makes the next forward pass draw the same dropout mask as the last."""
        if self.case.dropout:
            torch.manual_seed(_DROPOUT_SEED)

    def forward(self) -> Output:
        if self._call is None:
            self._call = self.backend.bind(self.case, self.inputs)
        return self._unless_declined(self._call)

    def held_copies(self, out: torch.Tensor) -> list[torch.Tensor]:
        return held_results.copies(self._call, out)

    def _unless_declined(self, call: Callable[[], _T]) -> _T:
        try:
            return call()
        except NotImplementedError as error:
            if not self.backend.declines(error):
                raise
            raise Unsupported(str(error) or Reason.NOT_IMPLEMENTED()) from error

    def _backward(self, output: Output, dout: torch.Tensor | None = None) -> Raw:
        if not self.case.backward:
            return output, ()
        if not isinstance(output.out, torch.Tensor) or output.out.shape != self.tensors["dout"].shape:
            self._checked("out", output.out, self.tensors["dout"])
        if output.out.grad_fn is None:
            raise Unsupported(Reason.NO_GRAD_FN())
        leaves = (self.inputs.q, self.inputs.k, self.inputs.v)
        options = {"retain_graph": self.case.mode == "bwd" or self.backend.copies_inputs, "allow_unused": True}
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
        results = {"out": self._checked("out", output.out, self.inputs.q[..., :1].expand(self.case.shape_of("out")))}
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
        dout = self._make.input("dout", self.backend.layout, padded=True).copy_(self.tensors["dout"])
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
            raise wrong(
                Reason.NO_TENSOR(tensor=name, found="missing" if value is None else f"a {type(value).__name__}")
            )
        if value.shape != like.shape:
            raise wrong(Reason.OTHER_SHAPE(tensor=name, found=tuple(value.shape), expected=tuple(like.shape)))
        if name == "out" and self.case.dtype != "fp8" and value.dtype != like.dtype:
            raise wrong(Reason.OTHER_DTYPE(found=value.dtype, expected=like.dtype))
        return value


def _bits(tensor: torch.Tensor) -> torch.Tensor:
    """Integers compare as the floats do not: NaN equals itself."""
    return tensor.detach().view(_INTEGERS[tensor.element_size()])


def same_bits(first: torch.Tensor, second: torch.Tensor) -> bool:
    return bool(first.dtype == second.dtype and torch.equal(_bits(first), _bits(second)))


def digest(tensors: Iterable[torch.Tensor]) -> str:
    """Sums with a weight for each position: copying gigabytes to the host would cost more than the benchmark."""
    sums = []
    for tensor in tensors:
        flat = _bits(tensor).reshape(-1)
        position = torch.arange(1, min(flat.numel(), _HASH_CHUNK) + 1, device=flat.device)
        weights = (position * position % _HASH_PRIME * position % _HASH_PRIME) * 2 + 1
        sums += torch.stack([(part * weights[: len(part)]).sum() for part in flat.split(_HASH_CHUNK)]).tolist()
    return hashlib.sha256(repr(sums).encode()).hexdigest()[:16]
