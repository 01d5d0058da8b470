"""Layouts, tiles and products, and the Gluon calls whose names differ between releases."""

from typing import Any

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language._core import builtin
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, tma, warpgroup_mma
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


@gluon.constexpr_function
def accumulator_layout(columns: int) -> Any:
    return gl.NVMMADistributedLayout(version=[3, 0], warps_per_cta=[4, 1], instr_shape=[16, columns, 16])


@gluon.jit
def new_tiles(X: tensor, SIZE: constexpr) -> tensor:
    """Room for SIZE blocks of a descriptor."""
    return gl.allocate_shared_memory(X.dtype, [SIZE, 1, 1, X.block_shape[2], X.block_shape[3]], X.layout)


@gluon.jit
def matrix(tile: tensor) -> tensor:
    return tile.reshape([tile.shape[2], tile.shape[3]])


@gluon.jit
def stage(tile: tensor, values: tensor, PENDING: constexpr = 0) -> None:
    """Puts values where TMA can send them, once it has sent what was there: all but the last PENDING stores."""
    tma.store_wait(PENDING)
    sync_warpgroup()  # only one thread knows of the stores under way
    matrix(tile).store(values.to(tile.dtype))
    fence_async_shared()
    sync_warpgroup()


@gluon.jit
def pin(value: tensor) -> tensor:
    """The value is computed before this point, and what depends on it after: LLVM moves neither across."""
    return gl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [value], value.dtype, False, 1)


_VOTE = gl.constexpr(
    "{ .reg .pred any; setp.gt.f32 any, $2, $4; setp.gt.or.f32 any, $3, $5, any; vote.sync.any.pred any, any, -1;"
    " mov.b32 $0, 0; mov.b32 $1, 0;"
)


@gluon.jit
def any_above(values: tensor, limit: tensor) -> tensor:
    """Of two values in each thread, as a scalar that each warp has its own value of, and may branch on.

    A reduction would have all four warps meet. So one statement opens a scope and votes, and the next reads the vote.
    """
    gl.static_assert(values.numel == 2 * 128)
    gl.inline_asm_elementwise(_VOTE, "=r,=r,r,r,r,r", [values, limit], gl.int32, False, 2)
    return gl.inline_asm_elementwise("selp.b32 $0, 1, 0, any; }", "=r", [], gl.int32, False, 1) != 0


@gluon.jit
def start_product(left: tensor, right: tensor) -> tensor:
    """A product that adds to nothing. It is there after `warpgroup_mma_wait`."""
    COLUMNS: constexpr = right.shape[1]
    unused = gl.zeros([ROWS, COLUMNS], gl.float32, accumulator_layout(COLUMNS))
    return warpgroup_mma(left, right, unused, use_acc=False, is_async=True)


@gluon.constexpr_function
def _packing(dtype: Any) -> str:
    return f"cvt.rn.{'bf16' if dtype.is_bf16() else 'f16'}x2.f32 $0, $3, $2; mov.b32 $1, 0;"


@gluon.jit
def pack(values: tensor, DTYPE: constexpr) -> tensor:
    """Rounds each pair into its first element, as one word. Left to LLVM, each half may get a register of its own."""
    return gl.inline_asm_elementwise(_packing(DTYPE), "=r,=r,r,r", [values], gl.int32, True, 2)


@gluon.constexpr_function
def _widening(dtype: Any) -> str:
    if dtype.is_bf16():
        return "shl.b32 $0, $2, 16; and.b32 $1, $2, 0xffff0000;"
    return "{ .reg .b16 a, b; mov.b32 {a, b}, $2; cvt.f32.f16 $0, a; cvt.f32.f16 $1, b; }"


@gluon.jit
def widen(packed: tensor, DTYPE: constexpr) -> tensor:
    """Packed values in fp32."""
    return gl.inline_asm_elementwise(_widening(DTYPE), "=&r,=&r,r,r", [packed], gl.float32, True, 2)


@gluon.jit
def words(values: tensor) -> tensor:
    """As `pack`, for values that have 16 bits already."""
    return gl.inline_asm_elementwise("mov.b32 $0, $2; mov.b32 $1, 0;", "=r,=r,r", [values], gl.int32, True, 2)


@gluon.jit
def halves(packed: tensor, DTYPE: constexpr) -> tensor:
    """Packed values as a tensor of their own type. It takes no instruction."""
    return gl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r,r", [packed], gl.int16, True, 2).to(DTYPE, bitcast=True)


@gluon.jit
def as_operand(packed: tensor, DTYPE: constexpr, RESULT_LAYOUT: constexpr) -> tensor:
    """A packed accumulator as the left operand of the next wgmma. It stays in its registers."""
    return gl.convert_layout(halves(packed, DTYPE), gl.DotOperandLayout(0, RESULT_LAYOUT, 2), assert_trivial=True)
