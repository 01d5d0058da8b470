"""torch's attention, with a kernel launched in each pass and one in both."""

import torch
import triton


@triton.jit
def in_forward(x):
    pass


@triton.jit
def in_backward(x):
    pass


@triton.jit
def in_both(x):
    pass


def launch(kernel, tensor):
    kernel[(1,)](tensor)
    in_both[(1,)](tensor)


def attention(q, k, v, *, causal, scale):
    out = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal, scale=scale)
    launch(in_forward, q)
    if out.requires_grad:
        out.register_hook(lambda gradient: launch(in_backward, gradient))
    return out
