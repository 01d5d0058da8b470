"""Our Triton kernels with every tile moved through a tensor descriptor: by TMA, on Hopper and later."""

from __future__ import annotations

from collections.abc import Collection, Container

from attnbench._backends.triton import Triton


class TritonTma(Triton):
    platforms = ("cuda",)
    default_on: Collection[str] = ("cuda",)
    min_sm = 90
    dtypes = ("fp16", "bf16")
    # A descriptor clips at the end of the tensor, not at the end of one packed sequence.
    features: Collection[str] = ("gqa", "cross", "bottom_right", "top_left", "window", "strided")
    head_dims: Container[int] = range(8, 257, 8)  # rows start on 16 bytes

    family = "triton_tma"
    min_triton = (3, 4)


BACKEND = TritonTma
