"""Tests as a kernel's author writes them, for a GPU. They know nothing of attnbench."""

import os
import subprocess
import sys

import pytest
import torch
import triton
import triton.language as tl
from small_kernels import N, gather, scale

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@triton.jit
def copy_block(x, out, BLOCK: tl.constexpr):
    block = tl.make_block_ptr(x, (BLOCK,), (1,), (0,), (BLOCK,), (0,))
    tl.store(out + tl.arange(0, BLOCK), tl.load(block))


@triton.jit
def power_of_two(out, BLOCK: tl.constexpr):
    tl.store(out + tl.arange(0, BLOCK), 1.0)


@pytest.fixture
def x():
    return torch.randn(N, device="cuda")


@pytest.mark.parametrize("factor", [2.0, 3.0])
def test_scale(x, factor):
    out = torch.empty_like(x)
    scale[(2,)](x, out, factor, BLOCK=N // 2)
    torch.testing.assert_close(out, x * factor)


def test_copy(x):
    out = torch.empty_like(x)
    copy_block[(1,)](x, out, BLOCK=N)
    assert torch.equal(out, x)


def test_expects_too_much(x):
    out = torch.empty_like(x)
    scale[(2,)](x, out, 2.0, BLOCK=N // 2)
    assert torch.equal(out, x)


def test_follows_a_pointer(x):
    out = torch.empty(1, device="cuda")
    gather[(1,)](torch.tensor([x.data_ptr()], device="cuda"), out)
    assert out[0] == x[0]


def test_refuses_an_odd_block(x):
    with pytest.raises(triton.CompilationError):
        power_of_two[(1,)](x, BLOCK=3)


@pytest.mark.skipif("ABORT" not in os.environ, reason="not asked for")
def test_aborts():
    os.abort()


@pytest.mark.skipif("ABORT" not in os.environ, reason="not asked for")
def test_in_a_child():
    code = (
        "from small_kernels import *; x = torch.ones(64, device='cuda'); scale[(1,)](x, x, 2.0, 64); assert x[0] == 2"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
