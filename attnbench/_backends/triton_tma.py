"""Our Triton kernels with every tile moved through a tensor descriptor: by TMA, on Hopper and later."""

from __future__ import annotations

from collections.abc import Collection

from attnbench._backends.triton import Triton
from attnbench._kernels import support


class TritonTma(Triton):
    platforms = ("cuda",)
    default_on: Collection[str] = ("cuda",)
    min_sm = 90
    dtypes = ("fp16", "bf16")
    features: Collection[str] = support.FEATURES["triton_tma"]

    family = "triton_tma"
    min_triton = (3, 4)


BACKEND = TritonTma
