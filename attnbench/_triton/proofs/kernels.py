"""Small kernels with known answers, which show what this Triton can do. Imports Triton and torch."""

# Triton reads the annotations of a kernel's parameters, so its pointers go without.
# mypy: allow-untyped-defs, allow-untyped-decorators, allow-incomplete-defs

from types import ModuleType, SimpleNamespace
from typing import Any

import torch
import triton
import triton.language as tl

REFUSED = 2
settings: Any = ModuleType("settings")

TILE = 16
ROWS = 40  # not a whole number of tiles, so that masks matter
# Rounding the result costs half a unit in the last place. A wrong interpreter is off by far more.
TOLERANCES = {torch.float32: 1e-5, torch.float16: 2**-10, torch.bfloat16: 2**-7}


@triton.jit
def fill(out, VALUE: tl.constexpr):
    tl.static_assert(VALUE != 2)
    tl.store(out + tl.arange(0, 32), VALUE)


def fill_from_settings(out):
    """Each `triton.jit` of it starts with nothing compiled in memory."""
    tl.store(out + tl.arange(0, 32), settings.VALUE)


@triton.jit
def column_sums(x, out, tiles):
    """It waits for a tile on each turn, and its warps meet in shared memory."""
    places = 32 * tl.arange(0, 32)[:, None] + tl.arange(0, 32)[None, :]
    total = tl.zeros([32, 32], tl.float32)
    for tile in range(tiles):
        total += tl.load(x + 1024 * tile + places)
    tl.store(out + tl.arange(0, 32), tl.sum(total, 0))


@triton.jit
def copy_by_descriptor(x):
    descriptor = tl.make_tensor_descriptor(x, [16, 8], [8, 1], [8, 8])
    descriptor.store([8, 0], descriptor.load([0, 0]))


@triton.jit
def mix(a_ptr, b_ptr, out_ptr, rows, scale, TILE: tl.constexpr):
    """What attention is made of: masked loads in a loop, a dot, an exponential, reductions and a cast."""
    offsets = tl.arange(0, TILE)
    b = tl.load(b_ptr + offsets[:, None] * TILE + offsets[None, :])
    for first in range(0, rows, TILE):
        places = (first + offsets[:, None]) * TILE + offsets[None, :]
        inside = first + offsets[:, None] < rows
        a = tl.load(a_ptr + places, mask=inside, other=0.0)
        scores = tl.dot(a + a, tl.trans(b)) * scale
        weights = tl.exp(scores - tl.max(scores, 1)[:, None])
        tl.store(out_ptr + places, (weights / tl.sum(weights, 1)[:, None]).to(a.dtype), mask=inside)


def stand_in(tensor: torch.Tensor) -> SimpleNamespace:
    """It has an address and no storage, so the interpreter's own loads and stores serve it, and not ours."""
    return SimpleNamespace(data_ptr=tensor.data_ptr, dtype=tensor.dtype)


def _launch_mix(dtype: torch.dtype, *, stand_ins: bool) -> tuple[torch.Tensor, torch.Tensor]:
    """What the kernel wrote, and what it should have."""
    generator = torch.Generator().manual_seed(0)
    a, b = (torch.randn(rows, TILE, generator=generator).to(dtype) for rows in (ROWS, TILE))
    out = torch.zeros_like(a)
    mix[(1,)](*(stand_in(each) if stand_ins else each for each in (a, b, out)), ROWS, 0.125, TILE=TILE)
    return out, torch.softmax(2 * a.double() @ b.double().T * 0.125, 1)


def wrong_dtypes(*, stand_ins: bool = False) -> list[str]:
    wrong = []
    for dtype, tolerance in TOLERANCES.items():
        out, expected = _launch_mix(dtype, stand_ins=stand_ins)
        if not torch.allclose(out.double(), expected, rtol=tolerance, atol=1e-6):
            wrong.append(str(dtype).removeprefix("torch."))
    return wrong
