"""A file of helpers that never names `triton.language` itself."""

import triton
from triton.language.extra.libdevice import tanh
from triton.language.math import exp2


@triton.jit
def capped_weight(x):
    return exp2(tanh(x))
