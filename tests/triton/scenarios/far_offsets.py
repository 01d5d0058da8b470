"""The `triton` kernels on tensors whose last batch, head or row lies more than 2^31 elements after their first."""

import torch
from harness import main

from attnbench._model.case import parse_case
from attnbench._triton import modes

SPAN = 2**31 + 2**20


def far_apart(x, axis):
    """The same values. The memory between them is never touched, so it costs nothing."""
    strides = list(x.stride())
    strides[axis] = -(-SPAN // (x.shape[axis] - 1) // 16) * 16
    assert strides[axis] < 2**31  # or Triton would pass it as 64 bits, and hide the fault
    return torch.empty_strided(x.shape, strides, dtype=x.dtype).copy_(x)


def equal_when_far_apart(case_id, axis):
    modes.start_interpreter("sm90")
    from attnbench._kernels.autograd import attention
    from attnbench._kernels.portable import PASSES
    from attnbench._kernels.problem import Problem

    case = parse_case(case_id)
    problem = Problem(case, "triton", "sm90", torch.device("cpu"))
    lengths = case.seq_len, case.kv_len, case.kv_len, case.seq_len
    dense = [torch.randn(case.batch, case.heads, length, case.head_dim).half() for length in lengths]
    results = []
    for *inputs, dout in (dense, [far_apart(x, axis) for x in dense]):
        out, _ = attention(PASSES, problem, *(x.requires_grad_() for x in inputs))
        results.append([out, *torch.autograd.grad(out, inputs, dout)])
    return all(map(torch.equal, *results))


def batches():
    return equal_when_far_apart("3x1x20x16-fp16-fwd_bwd", 0)


def heads():
    return equal_when_far_apart("1x3x20x16-fp16-fwd_bwd", 1)


def rows():
    return equal_when_far_apart("1x1x20x16-fp16-fwd_bwd", 2)


def decode():
    return equal_when_far_apart("3x1x2x16-fp16-fwd_bwd-kv=300", 0)


main(batches, heads, rows, decode)
