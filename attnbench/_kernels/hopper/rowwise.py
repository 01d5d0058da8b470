"""The memory-bound steps before and after the backward kernel, in plain Triton."""

import torch
import triton
import triton.language as tl
from triton.language import constexpr, tensor

from attnbench._kernels.memory import load_tile, seek, store_tile
from attnbench._kernels.problem import Problem
from attnbench._kernels.softmax import load_shift

_ROWS = 32
_ELEMENTS = 4096
# The columns that `swap_pairs` reorders among themselves.
_SPAN = tl.constexpr(32)


@triton.jit
def swap_pairs(x: tensor) -> tensor:
    """Transposes every four by four pairs of columns, so twice is no change. The sum of dQ is kept in this order:
    eight of a thread's numbers then lie together, and go to shared memory without bank conflicts."""
    return x.reshape(x.shape[0], x.shape[1] // _SPAN, 4, 4, 2).permute(0, 1, 3, 2, 4).reshape(x.shape[0], x.shape[1])


@triton.jit(do_not_specialize=["heads", "q_len"])
def hopper_prepare(
    Out: tensor, DOut: tensor, dout_b: tensor, dout_h: tensor, dout_s: tensor, Lse: tensor,
    DQSum: tensor, Shift: tensor, Delta: tensor, heads: tensor, q_len: tensor, padded_q: tensor,
    HEAD_DIM: constexpr, BLOCK_D: constexpr, WIDTH: constexpr, ROWS: constexpr,
) -> None:  # fmt: skip
    owner = tl.program_id(0) // (padded_q // ROWS)
    first = tl.program_id(0) % (padded_q // ROWS) * ROWS
    batch = owner // heads
    head = owner % heads
    origin = owner.to(tl.int64) * q_len
    DOut = seek(DOut, batch, head, batch * 0, dout_b, dout_h, dout_s, False)
    out = load_tile(Out + origin * HEAD_DIM, batch, head, first, q_len, HEAD_DIM, ROWS, HEAD_DIM, BLOCK_D, False)
    dout = load_tile(DOut, batch, head, first, q_len, dout_s, ROWS, HEAD_DIM, BLOCK_D, False)
    rows = first + tl.arange(0, ROWS)
    statistics = owner.to(tl.int64) * padded_q + rows
    tl.store(Shift + statistics, load_shift(Lse + origin, rows, q_len))
    tl.store(Delta + statistics, tl.sum(out.to(tl.float32) * dout.to(tl.float32), 1))
    COLUMNS: constexpr = BLOCK_D if BLOCK_D > _SPAN else _SPAN
    zeros = tl.full([ROWS, COLUMNS], 0.0, tl.float32)
    store_tile(DQSum + origin * WIDTH, zeros, batch, head, first, q_len, WIDTH, ROWS, WIDTH, COLUMNS, False)


@triton.jit
def hopper_finish(
    DQSum: tensor, DQ: tensor, spans: tensor, scale: tensor, HEAD_DIM: constexpr, WIDTH: constexpr, SPANS: constexpr
) -> None:
    span = tl.program_id(0).to(tl.int64) * SPANS + tl.arange(0, SPANS)[:, None]
    columns = tl.arange(0, _SPAN)[None, :]
    dq = tl.load(DQSum + span * _SPAN + columns, mask=span < spans) * scale
    dims = span % (WIDTH // _SPAN) * _SPAN + columns
    inside = (span < spans) & (dims < HEAD_DIM)
    tl.store(DQ + span // (WIDTH // _SPAN) * HEAD_DIM + dims, swap_pairs(dq.to(DQ.dtype.element_ty)), mask=inside)


def prepare(problem: Problem, out: torch.Tensor, dout: torch.Tensor, lse: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """A zeroed sum for dQ, and for each query the shift of its logits and the product of its output and gradient."""
    width = triton.cdiv(problem.head_dim, _SPAN.value) * _SPAN.value
    dq_sum = lse.new_empty(*lse.shape, width)
    shift, delta = lse.new_empty(2, problem.batch * problem.heads * problem.padded_q_len)
    hopper_prepare[(shift.numel() // _ROWS,)](
        out, dout, *problem.strides(dout), lse, dq_sum, shift, delta,
        problem.heads, problem.q_len, problem.padded_q_len, **problem.constants, WIDTH=width, ROWS=_ROWS,
    )  # fmt: skip
    return dq_sum, shift, delta


def finish_dq(problem: Problem, dq_sum: torch.Tensor, q: torch.Tensor) -> torch.Tensor:
    dq = q.new_empty(q.shape)
    hopper_finish[(triton.cdiv(dq_sum.numel(), _ELEMENTS),)](
        dq_sum, dq, dq_sum.numel() // _SPAN.value, problem.case.softmax_scale,
        HEAD_DIM=problem.head_dim, WIDTH=dq_sum.shape[3], SPANS=_ELEMENTS // _SPAN.value,
    )  # fmt: skip
    return dq
