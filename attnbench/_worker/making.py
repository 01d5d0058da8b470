"""Makes a case's tensors, in the memory and with the values that its variants ask for."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from attnbench._model.case import Case

TORCH_DTYPES = {
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
    "fp32": torch.float32,
    "fp8": torch.float8_e4m3fn,
    "int32": torch.int32,
}
_INPUTS = ("q", "k", "v", "dout")
_VARIANT_SEED = 11
# A few blocks of rows. It keeps the alignment that an allocation has.
_GUARD_BYTES = 1 << 18
NAN_BYTE = 0xFF  # in every float format


class TensorMaker:
    def __init__(self, case: Case, device: torch.device, *, with_values: bool = True) -> None:
        """Compiling needs no random values, and its device may have no generator."""
        self._case, self._device, self._with_values = case, device, with_values

    def empty(self, shape: Sequence[int], dtype: str) -> torch.Tensor:
        return torch.empty(shape, dtype=TORCH_DTYPES[dtype], device=self._device)

    def normal(self, shape: Sequence[int], seed: int = _VARIANT_SEED) -> torch.Tensor:
        if not self._with_values:
            return self.empty(shape, "fp32")
        return torch.randn(shape, generator=torch.Generator(self._device).manual_seed(seed), device=self._device)

    def constant(self, values: Sequence[Any], dtype: str) -> torch.Tensor:
        return torch.tensor(values, dtype=TORCH_DTYPES[dtype], device=self._device)

    def of_variants(self) -> dict[str, torch.Tensor]:
        variants = self._case.variants.values()
        return {name: tensor for variant in variants for name, tensor in variant.inputs(self._case, self).items()}

    def qkv(self, layout: str) -> dict[str, torch.Tensor]:
        tensors: dict[str, torch.Tensor] = {}
        for name in "qkv":
            owner, width = self._case.owner_of(name), self._case.shape_of(name)[3]
            tensors[name] = self.input(name, layout, padded=True) if owner == name else tensors[owner][..., :width]
        return tensors

    def input(self, name: str, layout: str, *, padded: bool) -> torch.Tensor:
        case, variants = self._case, self._case.variants.values()
        batch, heads, rows, width = case.shape_of(name)
        padding = sum(variant.row_padding(name) for variant in variants) if padded else 0
        swapped = layout == "bshd" or case.varlen or padding or any(each.heads_inside_rows(name) for each in variants)
        middle = (rows, heads) if swapped else (heads, rows)
        view = self.memory(name, (batch, *middle, width + padding), padded=bool(padding))[..., :width]
        return (view.transpose(1, 2) if swapped else view).detach()

    def memory(self, name: str, shape: tuple[int, ...], *, padded: bool) -> torch.Tensor:
        """A kernel that reads between the rows must not get away with it."""
        memory = self.empty(shape, self._case.dtype_of(name))
        return memory.fill_(math.nan) if padded else memory

    def values(self, name: str, seed: int, q_gain: float) -> torch.Tensor:
        case, owner = self._case, self._case.owner_of(name)
        values = self.normal(case.shape_of(owner), 100 * seed + _INPUTS.index(owner))
        if (gain := (q_gain if name == "q" else 1.0) / case.factor_of(name)) != 1:
            values.mul_(gain)
        for variant in case.variants.values():
            variant.poison(case, owner, values)
        return values[..., : case.shape_of(name)[3]].to(TORCH_DTYPES[case.dtype_of(name)])


class GuardingMaker(TensorMaker):
    """Surrounds each input with NaN, so that a load past its end shows in the result, and not only now and then."""

    def memory(self, name: str, shape: tuple[int, ...], *, padded: bool) -> torch.Tensor:
        dtype = TORCH_DTYPES[self._case.dtype_of(name)]
        size = math.prod(shape) * dtype.itemsize
        whole = torch.full([size + 2 * _GUARD_BYTES], NAN_BYTE, dtype=torch.uint8, device=self._device)
        # A storage of its own, since host code may take an input's storage for all of the input.
        storage = whole.untyped_storage()[_GUARD_BYTES : _GUARD_BYTES + size]
        return torch.empty(0, dtype=dtype, device=self._device).set_(storage, 0, shape)
