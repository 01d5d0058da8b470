"""The memory-bound steps before and after the backward kernel, in plain Triton."""

import torch
import triton
import triton.language as tl
from triton.language import constexpr, tensor

from attnbench._kernels.memory import load_tile, seek, store_tile
from attnbench._kernels.problem import Problem
from attnbench._kernels.softmax import load_shift

_ROWS = 32
_ELEMENTS = 2048


@triton.jit(do_not_specialize=["heads", "q_len"])
def hopper_prepare(
    Out: tensor, DOut: tensor, dout_b: tensor, dout_h: tensor, dout_s: tensor, Lse: tensor,
    DQSum: tensor, Shift: tensor, Delta: tensor, heads: tensor, q_len: tensor, padded_q: tensor,
    HEAD_DIM: constexpr, BLOCK_D: constexpr, ROWS: constexpr,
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
    zeros = tl.full([ROWS, BLOCK_D], 0.0, tl.float32)
    store_tile(DQSum + origin * HEAD_DIM, zeros, batch, head, first, q_len, HEAD_DIM, ROWS, HEAD_DIM, BLOCK_D, False)


@triton.jit
def hopper_finish(DQSum: tensor, DQ: tensor, size: tensor, scale: tensor, ELEMENTS: constexpr) -> None:
    offsets = tl.program_id(0).to(tl.int64) * ELEMENTS + tl.arange(0, ELEMENTS)
    dq = tl.load(DQSum + offsets, mask=offsets < size) * scale
    tl.store(DQ + offsets, dq.to(DQ.dtype.element_ty), mask=offsets < size)


def prepare(problem: Problem, out: torch.Tensor, dout: torch.Tensor, lse: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """A zeroed sum for dQ, and for each query the shift of its logits and the product of its output and gradient."""
    dq_sum = lse.new_empty(out.shape)
    shift, delta = lse.new_empty(2, problem.batch * problem.heads * problem.padded_q_len)
    hopper_prepare[(shift.numel() // _ROWS,)](
        out, dout, *problem.strides(dout), lse, dq_sum, shift, delta,
        problem.heads, problem.q_len, problem.padded_q_len, **problem.constants, ROWS=_ROWS,
    )  # fmt: skip
    return dq_sum, shift, delta


def finish_dq(problem: Problem, dq_sum: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    dq = dq_sum.new_empty(dq_sum.shape, dtype=dtype)
    grid = (triton.cdiv(dq.numel(), _ELEMENTS),)
    hopper_finish[grid](dq_sum, dq, dq.numel(), problem.case.softmax_scale, ELEMENTS=_ELEMENTS)
    return dq
