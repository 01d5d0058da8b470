"""The kernels that are compiled. Imports Triton."""

# Triton reads the annotations of a kernel's parameters, so its pointers go without.
# mypy: allow-untyped-defs, allow-untyped-decorators, allow-incomplete-defs

import triton
import triton.language as tl

REFUSED = 2


@triton.jit
def fill(out, VALUE: tl.constexpr):
    tl.static_assert(VALUE != 2)
    tl.store(out + tl.arange(0, 32), VALUE)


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
