"""Tests as one writes them for a GPU. They know nothing of attnbench, which checks them with or without one."""

import base_ptr
import block_ptr
import pytest
import torch


@pytest.mark.parametrize("kernel", [base_ptr, block_ptr], ids=lambda kernel: kernel.__name__)
def test_attention(kernel):
    q, k, v = torch.randn(3, 1, 2, 128, 64, device="cuda", dtype=torch.float16)
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
    torch.testing.assert_close(kernel.attention(q, k, v, causal=True, scale=0.125), expected, atol=5e-3, rtol=0)
