"""Five kernels that take no time to compile, as a program. It takes the device, which is `cuda` unless named."""

import sys

import torch
import triton
import triton.language as tl

N = 256


@triton.jit
def scale(x, out, factor, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at) * factor)


@triton.autotune([triton.Config({"BLOCK": 64}), triton.Config({"BLOCK": 128})], key=[])
@triton.jit
def negate(x, out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, -tl.load(x + at))


@triton.jit
def accumulate(total, x, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(total + at, tl.load(total + at) + tl.load(x + at))


@triton.jit
def jitter(x, out, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at))


@triton.jit
def gather(table, out):
    tl.store(out, tl.load(tl.load(table).to(tl.pointer_type(tl.float32))))


if __name__ == "__main__":
    x = torch.randn(N, device=(sys.argv[1:] or ["cuda"])[0])
    for factor in range(100):
        scale[(2,)](x, torch.empty_like(x), factor + 0.5, BLOCK=N // 2)
    negate[lambda meta: (N // meta["BLOCK"],)](x, torch.zeros_like(x))
    for _ in range(20):
        accumulate[(1,)](torch.zeros_like(x), torch.full_like(x, 300.0), BLOCK=N)
    jitter[(1,)](x, torch.empty_like(x), BLOCK=N)
    gather[(1,)](torch.tensor([x.data_ptr()], device=x.device), torch.empty_like(x))
