"""Layouts, barriers and rings of buffers, and the Gluon calls whose names differ between releases."""

from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language._core import builtin
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, mbarrier, tma
from triton.language import constexpr, tensor

# The rows of one wgmma, and so of one consumer warpgroup.
ROWS = gl.constexpr(64)

tma_load = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared
tma_store = getattr(tma, "async_store", None) or tma.async_copy_shared_to_global
sync_warpgroup = getattr(gl, "barrier", None) or gl.thread_barrier


@builtin
def _tma_add(descriptor: Any, coordinates: Any, source: Any, _semantic: Any = None) -> None:
    """Early Gluon has the operation and no name for it."""
    from triton._C.libtriton import ir

    indices = _semantic._convert_to_ir_values(coordinates, require_i64=False)
    _semantic.builder.create_async_tma_reduce(ir.DESCRIPTOR_REDUCE_KIND.ADD, descriptor.handle, indices, source.handle)


tma_add = getattr(tma, "async_atomic_add", _tma_add)


class Ring(NamedTuple):
    """Buffers that a producer fills and consumers drain. Both count the items, and item n is in slot n % size."""

    slots: Any
    ready: Any
    free: Any


@gluon.constexpr_function
def accumulator_layout(columns: int) -> Any:
    return gl.NVMMADistributedLayout(version=[3, 0], warps_per_cta=[4, 1], instr_shape=[16, columns, 16])


@gluon.jit
def new_barriers(SIZE: constexpr, ARRIVALS: constexpr) -> tensor:
    barriers = gl.allocate_shared_memory(gl.int64, [SIZE, 1], mbarrier.MBarrierLayout())
    for index in gl.static_range(SIZE):
        mbarrier.init(barriers.index(index), count=ARRIVALS)
    return barriers


@gluon.jit
def new_tiles(X: tensor, SIZE: constexpr) -> tensor:
    """Room for SIZE blocks of a descriptor."""
    return gl.allocate_shared_memory(X.dtype, [SIZE, 1, 1, X.block_shape[2], X.block_shape[3]], X.layout)


@gluon.jit
def new_ring(X: tensor, SIZE: constexpr, READERS: constexpr) -> Ring:
    return Ring(new_tiles(X, SIZE), new_barriers(SIZE, 1), new_barriers(SIZE, READERS))


@gluon.jit
def matrix(tile: tensor) -> tensor:
    return tile.reshape([tile.shape[2], tile.shape[3]])


@gluon.jit
def place(barriers: tensor, item: tensor) -> tuple[tensor, ...]:
    """The slot of an item, and the parity of its lap. Unsigned, since that divides in fewer instructions."""
    item = gl.to_tensor(item).to(gl.uint32)
    return (item % barriers.shape[0]).to(gl.int32), (item // barriers.shape[0] & 1).to(gl.int32)


@gluon.jit
def reserve(ring: Ring, item: tensor, BYTES: constexpr) -> tensor:
    """Waits for the item's slot to be free, and announces the bytes that will make it ready."""
    slot, lap = place(ring.free, item)
    mbarrier.wait(ring.free.index(slot), lap ^ 1)
    mbarrier.expect(ring.ready.index(slot), BYTES)
    return slot


@gluon.jit
def fill(ring: Ring, item: tensor, X: tensor, batch: tensor, head: tensor, row: tensor) -> None:
    slot = reserve(ring, item, X.block_type.nbytes)
    tma_load(X, [batch, head, row, 0], ring.ready.index(slot), ring.slots.index(slot))


@gluon.jit
def take(ring: Ring, item: tensor) -> tensor:
    slot, lap = place(ring.ready, item)
    mbarrier.wait(ring.ready.index(slot), lap)
    return matrix(ring.slots.index(slot))


@gluon.jit
def peek(ring: Ring, item: tensor) -> tensor:
    """An item that was waited for already."""
    slot, _ = place(ring.ready, item)
    return matrix(ring.slots.index(slot))


@gluon.jit
def release(ring: Ring, item: tensor) -> None:
    slot, _ = place(ring.free, item)
    mbarrier.arrive(ring.free.index(slot))


@gluon.jit
def stage(tile: tensor, values: tensor) -> None:
    """Puts values where TMA can send them, once it has sent what was there."""
    tma.store_wait(0)
    sync_warpgroup()  # only one thread knows of the stores under way
    matrix(tile).store(values.to(tile.dtype))
    fence_async_shared()
    sync_warpgroup()


@gluon.jit
def as_operand(values: tensor, DTYPE: constexpr, RESULT_LAYOUT: constexpr) -> tensor:
    """An accumulator as the left operand of the next wgmma. It stays in its registers."""
    return gl.convert_layout(values.to(DTYPE), gl.DotOperandLayout(0, RESULT_LAYOUT, 2), assert_trivial=True)


# Consumers take turns at the tensor cores through the hardware's named barriers, of which Triton uses the first few.
_FIRST_TURN = gl.constexpr(8)


@gluon.jit
def await_turn(CONSUMER: constexpr) -> None:
    barrier = gl.to_tensor(_FIRST_TURN + CONSUMER)
    gl.inline_asm_elementwise("bar.sync $1, 256; mov.b32 $0, 0;", "=r,r", [barrier], gl.int32, False, 1)


@gluon.jit
def give_turn(CONSUMER: constexpr) -> None:
    barrier = gl.to_tensor(_FIRST_TURN + CONSUMER)
    gl.inline_asm_elementwise("bar.arrive $1, 256; mov.b32 $0, 0;", "=r,r", [barrier], gl.int32, False, 1)
