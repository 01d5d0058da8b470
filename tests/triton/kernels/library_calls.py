import torch
import triton
import triton.language as tl
from library_helpers import capped_weight
from triton.language.extra import libdevice
from triton.language.extra.cuda.libdevice import fast_powf

log = tl.log


@triton.jit
def calls(x_ptr, out_ptr, scalar):
    x, out = tl.load(x_ptr + tl.arange(0, 8)), out_ptr + tl.arange(0, 8)
    tl.store(out, capped_weight(x))
    tl.store(out + 8, log(x))
    tl.store(out + 16, libdevice.pow(x, 2))
    tl.store(out + 24, libdevice.pow(scalar, x))
    tl.store(out + 32, fast_powf(x, 2.0))
    tl.store(out + 40, libdevice.fast_dividef(x, libdevice.rsqrt(scalar)))
    tl.store(out + 48, tl.where(libdevice.isinf(x) | libdevice.isnan(x), 1.0, 0.0))
    tl.store(out + 56, libdevice.erf(x.to(tl.float64)))
    tl.store(out + 64, tl.extra.cuda.libdevice.round(x))
    tl.store(out + 72, libdevice.log1p(libdevice.exp(x)))
    tl.store(out + 80, tl.math.erf(x) + tl.math.rsqrt(x) + tl.math.fma(x, x, x) + tl.math.div_rn(x, scalar))


def expected(x):
    return {
        "imported by name": x.tanh().exp2(),
        "alias": x.log(),
        "integer power": x * x,
        "scalar base": 3**x,
        "fast power": torch.where(x < 0, torch.nan, x * x),
        "scalar operand": x * 3**0.5,
        "predicates": ~x.isfinite(),
        "fp64": x.erf(),
        "round": (x.abs() + 0.5).floor().copysign(x),
        "softplus": x.exp().log1p(),
        "tl.math": x.erf() + x.rsqrt() + x * x + x + x / 3,
    }
