"""Launches that look alike and are not. It takes the device, which is `cuda` unless named."""

import sys

import torch
import triton
import triton.language as tl
from small_kernels import N, accumulate, negate, scale


@triton.jit
def jitter(x, out, cap, CAPPED: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(out + at, tl.minimum(tl.load(x + at), cap) if CAPPED else tl.load(x + at))


@triton.jit
def apply(x, out, FUNCTION: tl.constexpr, BLOCK: tl.constexpr):
    tl.store(out + tl.arange(0, BLOCK), FUNCTION(tl.load(x + tl.arange(0, BLOCK))))


class Doubling:
    @staticmethod
    @triton.jit
    def forward(x):
        return x * 2


class Halving:
    @staticmethod
    @triton.jit
    def forward(x):
        return x / 2


decided = triton.heuristics({"CAPPED": lambda given: given["cap"] > 0})(jitter)
tuned = triton.autotune([triton.Config({"BLOCK": 32})], key=[])(decided)

x = torch.randn(N, device=(sys.argv[1:] or ["cuda"])[0])
scale[(2,)](x, torch.zeros_like(x), 2.0, N // 2)
scale[(2,)](x, x, 2.0, N // 2)
scale[(4,)](x=x, out=torch.zeros_like(x), factor=2.0, BLOCK=N // 4)
scale[(4,)](x=x, out=x, factor=2.0, BLOCK=N // 4)
for cap in (0.0, 0.5, 0.25):
    decided[(1,)](x, torch.zeros_like(x), cap, BLOCK=N)
    tuned[(1,)](x, torch.zeros_like(x), cap)
# A warm-up on zeros comes first. The second kernel gets nothing else.
for values in (torch.zeros_like(x), x, x):
    negate[lambda meta: (N // meta["BLOCK"],)](values.int(), torch.zeros_like(x).int())
accumulate[(1,)](x, torch.zeros_like(x), BLOCK=N)
for layer in (Doubling, Halving, Halving):
    apply[(1,)](x, torch.zeros_like(x), layer.forward, N)
