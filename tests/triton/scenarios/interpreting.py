import contextlib
import inspect

import torch
from harness import KERNELS, failures, inputs, load, main

from attnbench._triton import limits, modes
from attnbench._triton.inspection import recorder


def wrong_in_bf16():
    modes.start_interpreter("sm90")
    kernels = load(KERNELS / "arithmetic.py")
    wide = torch.randn(256) * 4
    a, b = (torch.randn(256).mul(4).bfloat16() for _ in "ab")
    out = torch.zeros(len(kernels["ROWS"]), 256, dtype=torch.bfloat16)
    kernels["operations"][(1,)](a, b, wide, out, 256)
    expected = (a + b, a * b, a.minimum(b), a.maximum(b), torch.tensor(0.3), -a, wide, a.max(), a.int())
    rows = zip(kernels["ROWS"], out, (*expected, wide.to(torch.float8_e5m2)), strict=True)
    wrong = [name for name, got, wanted in rows if (got != wanted.bfloat16()).any()]
    total = b.clone()
    try:
        kernels["accumulate"][(1,)](a, total, 256)
    except Exception as error:
        if "does not support bf16" not in str(error):  # as older releases say on a GPU too
            raise
        return wrong
    return wrong if total.equal(a + b) else [*wrong, "atomic"]


def masks():
    modes.start_interpreter("sm90")
    out = torch.zeros(2, 8, dtype=torch.int32)
    try:
        load(KERNELS / "arithmetic.py")["masks"][(1,)](out, 2, 5, True)
    except Exception as error:  # noqa: BLE001
        return limits.limit_of(error)
    return out.tolist()


def extremes():
    modes.start_interpreter("sm90")
    out = torch.zeros(3)
    load(KERNELS / "arithmetic.py")["extremes"][(1,)](torch.tensor([float("nan"), 3.0]), out)
    return out.tolist()


def counters():
    modes.start_interpreter("sm90")
    out = torch.zeros(4, dtype=torch.int32)
    load(KERNELS / "arithmetic.py")["counters"][(1, 1, 1, 1)](out)
    return out.tolist()


def transposed():
    modes.start_interpreter("sm90")
    square = torch.arange(4)
    load(KERNELS / "arithmetic.py")["transpose"][(1,)](square)
    return square.tolist()


def races():
    modes.start_interpreter("sm90")
    share, found = load(KERNELS / "arithmetic.py")["share"], {}
    for how in ("plain", "apart", "locked", "scratch", "same value"):
        limits.begin_case(idle=False)
        with contextlib.suppress(Exception):
            share[(1, 2)](torch.zeros(8), torch.zeros(1, dtype=torch.int32), how)
        found[how] = "race" if limits.state.race else "ran" if limits.state.interpreted else ""
    return found


def habits():
    modes.start_interpreter("gfx942")
    q, k, v = inputs((2, 2, 64, 32), torch.float32)
    attention = load(KERNELS / "habits.py")["attention"]
    with recorder.recording() as recording:
        out = attention(q, k, v, causal=True, scale=0.125)
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True, scale=0.125)
    return {"error": (out - expected).abs().max().item(), "launches": recording.launches}


def faults():
    modes.start_interpreter("sm90")
    names = "missing_in_helper host_assertion static_assertion uses_libdevice uses_assembly checks_its_output"
    return failures(load(KERNELS / "faults.py"), *names.split(), "reads_the_assembly", "checks_shared_memory")


def wrong_in_libdevice(target="sm90"):
    modes.start_interpreter(target)
    kernels = load(KERNELS / "library_calls.py")
    x = torch.tensor([0.25, 0.5, 2.5, 7.0, -1.5, 0.0, float("inf"), float("nan")])
    expected = kernels["expected"](x)
    out = torch.zeros(len(expected), 8)
    kernels["calls"][(1,)](x, out, 3.0)
    rows = zip(expected.items(), out, strict=True)
    return [name for (name, wanted), got in rows if not got.allclose(wanted.float(), equal_nan=True)]


def wrong_in_amd_libdevice():
    return wrong_in_libdevice("gfx942")


def relaunched():
    modes.start_interpreter("sm90")
    return load(KERNELS / "relaunch.py")["count"]().tolist()


def gluon():
    modes.start_interpreter("sm90")
    try:
        load(KERNELS / "gluon_copy.py")["copy"][(1,)](torch.ones(1), torch.zeros(1))
    except Exception as error:  # noqa: BLE001
        return limits.limit_of(error)
    return "it ran"


def keeps_nan():
    modes.start_interpreter("sm90")
    import triton.language as tl

    if "propagate_nan" not in inspect.signature(tl.max.fn).parameters:
        return "nan"
    out = torch.zeros(1)
    load(KERNELS / "arithmetic.py")["largest_or_nan"][(1,)](torch.tensor([float("nan"), 3.0]), out)
    return str(out.item())


main(
    wrong_in_bf16,
    masks,
    extremes,
    counters,
    transposed,
    races,
    habits,
    faults,
    wrong_in_libdevice,
    wrong_in_amd_libdevice,
    relaunched,
    gluon,
    keeps_nan,
)
