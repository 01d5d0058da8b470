"""How the warps of a program wait for each other: rings of buffers, and the hardware's named barriers.

Triton has a warpgroup meet before it arrives at an mbarrier. At a named barrier each warp arrives by itself and goes
on, so the consumers' inner loops signal through those.
"""

from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier
from triton.language import constexpr, tensor

from attnbench._kernels.hopper.primitives import matrix, new_tiles, tma_load

# Of the 16 named barriers Triton uses two, and one for each worker partition. Ours are a ring's, then a kernel's own.
_FIRST_SLOT = gl.constexpr(6)
MAX_STAGES = gl.constexpr(6)
FIRST_SPARE = gl.constexpr(_FIRST_SLOT + MAX_STAGES)


class Ring(NamedTuple):
    """Buffers that TMA fills and consumers drain. Both sides count the items, and item n is in slot n % size.

    The one ring that an inner loop drains is freed through named barriers: `release` and `reclaim`. The others have
    mbarriers for it.
    """

    slots: Any
    ready: Any


@gluon.jit
def arrive(barrier: tensor, WARPS: constexpr) -> None:
    """WARPS counts those that arrive and those that wait."""
    operands = gl.to_tensor(barrier), gl.to_tensor(32 * WARPS)
    gl.inline_asm_elementwise("bar.arrive $1, $2; mov.b32 $0, 0;", "=r,r,n", operands, gl.int32, False, 1)


@gluon.jit
def meet(barrier: tensor, WARPS: constexpr) -> None:
    operands = gl.to_tensor(barrier), gl.to_tensor(32 * WARPS)
    gl.inline_asm_elementwise("bar.sync $1, $2; mov.b32 $0, 0;", "=r,r,n", operands, gl.int32, False, 1)


@gluon.jit
def new_barriers(SIZE: constexpr) -> tensor:
    barriers = gl.allocate_shared_memory(gl.int64, [SIZE, 1], mbarrier.MBarrierLayout())
    for index in gl.static_range(SIZE):
        mbarrier.init(barriers.index(index), count=1)
    return barriers


@gluon.jit
def new_ring(X: tensor, SIZE: constexpr) -> Ring:
    return Ring(new_tiles(X, SIZE), new_barriers(SIZE))


@gluon.jit
def slot_of(buffers: tensor, item: tensor) -> tensor:
    """Unsigned, since that divides in fewer instructions."""
    return (gl.to_tensor(item).to(gl.uint32) % buffers.shape[0]).to(gl.int32)


@gluon.jit
def signal(barriers: tensor, item: tensor) -> None:
    """For the whole warpgroup."""
    mbarrier.arrive(barriers.index(slot_of(barriers, item)))


@gluon.jit
def wait(barriers: tensor, item: tensor, LAPS_BEFORE: constexpr = 0) -> None:
    """For the item's signal, or for that of the item before it in its slot. In the first lap there is none to await."""
    lap = (gl.to_tensor(item).to(gl.uint32) // barriers.shape[0] & 1).to(gl.int32)
    mbarrier.wait(barriers.index(slot_of(barriers, item)), lap ^ LAPS_BEFORE)


@gluon.jit
def load(tile: tensor, barriers: tensor, item: tensor, X: tensor, batch: tensor, head: tensor, row: tensor) -> None:
    """The item is signalled when the tile has arrived."""
    barrier = barriers.index(slot_of(barriers, item))
    mbarrier.expect(barrier, X.block_type.nbytes)
    tma_load(X, [batch, head, row, 0], barrier, tile)


@gluon.jit
def tile_of(slots: tensor, item: tensor) -> tensor:
    return slots.index(slot_of(slots, item))


@gluon.jit
def fill(ring: Ring, item: tensor, X: tensor, batch: tensor, head: tensor, row: tensor) -> None:
    """The slot must be free."""
    load(tile_of(ring.slots, item), ring.ready, item, X, batch, head, row)


@gluon.jit
def peek(slots: tensor, item: tensor) -> tensor:
    """An item that was waited for already."""
    return matrix(tile_of(slots, item))


@gluon.jit
def take(ring: Ring, item: tensor) -> tensor:
    wait(ring.ready, item)
    return peek(ring.slots, item)


@gluon.jit
def release(slots: tensor, item: tensor, CONSUMERS: constexpr) -> None:
    gl.static_assert(slots.shape[0] <= MAX_STAGES)
    arrive(_FIRST_SLOT + slot_of(slots, item), 4 * CONSUMERS + 1)


@gluon.jit
def reclaim(slots: tensor, item: tensor, CONSUMERS: constexpr) -> None:
    """The producer warp waits until every consumer has released what the item's slot held."""
    if item >= slots.shape[0]:
        meet(_FIRST_SLOT + slot_of(slots, item), 4 * CONSUMERS + 1)
