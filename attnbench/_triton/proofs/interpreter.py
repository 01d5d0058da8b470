"""A kernel for each fix to the interpreter, with what a GPU would make of it. Import it after `start_interpreter`."""

# Triton reads the annotations of a kernel's parameters, so its pointers go without.
# mypy: allow-untyped-defs, allow-untyped-decorators, allow-incomplete-defs

import math
from typing import Any

import torch
import triton
import triton.language as tl
from triton.language import exp2
from triton.language.extra import libdevice
from triton.runtime import interpreter
from triton.runtime.errors import InterpreterError

from attnbench._triton import limits
from attnbench._triton.fake_cuda import autotuner
from attnbench._triton.interpreter import replay
from attnbench._triton.proofs import expect, expect_error, faults, kernels


@triton.jit
def _store(out, value):
    tl.store(out + tl.arange(0, 4), value)


def _result(kernel: Any, *inputs: Any, count: int = 4, dtype: Any = torch.float32) -> list[float]:
    out = torch.zeros(count, dtype=dtype)
    kernel[(1,)](out, *inputs)
    return list(out.tolist())


def _launches() -> None:
    out = torch.zeros(4)
    _store.warmup(out, 5, grid=(1,))
    _store.run(out, 5, grid=(1,), warmup=True)[(1, 1, 1)](torch.zeros(4), 5)
    expect("after a warm-up", out.tolist(), [0] * 4)
    limits.begin_case(idle=False)
    handle = _store[(1,)](out, 2, num_warps=8)
    expect("after a launch", (out.tolist(), limits.state.interpreted), ([2] * 4, {"_store"}))
    handle[(1, 1, 1)](out, 3)
    expect("after a launch of what it returned", out.tolist(), [3] * 4)
    compiled = triton.runtime.JITFunction(_store.fn)
    expect_error("a kernel that ignores the interpreter", limits.NeedsGpu, lambda: compiled[(1,)](out, 2))


@triton.jit
def _scalars(out, number, flag):
    tl.store(out, number.to(tl.float16))
    tl.store(out + 1, flag.to(tl.float32))
    tl.store(out + 2, exp2(number * 0 + 3))


def _arguments() -> None:
    expect("a float, a bool and an imported builtin", _result(_scalars, 2049.0, True, count=3), [2048, 1, 8])


@triton.jit
def _round(out, x, TYPE: tl.constexpr):
    _store(out, tl.load(x + tl.arange(0, 4)).to(TYPE).to(tl.float32))


def _casts() -> None:
    x = torch.tensor([1.9999, -1.9999, 1 + 3 / 256, 0.3])
    for ours, torchs in ((tl.float16, torch.float16), (tl.bfloat16, torch.bfloat16), (tl.float8e5, torch.float8_e5m2)):
        expect(f"rounding to {ours}", _result(_round, x, ours), x.to(torchs).float().tolist())


@triton.jit
def _compute(out, a_pointer, b_pointer):
    a, b = tl.load(a_pointer + tl.arange(0, 4)), tl.load(b_pointer + tl.arange(0, 4))
    _store(out, a * b)
    _store(out + 4, tl.where(a < b, -a, tl.full([4], 0.3, tl.bfloat16)))
    _store(out + 8, tl.fma(a, b, a))
    _store(out + 12, tl.cumsum(a, 0))
    _store(out + 16, tl.sum(a, 0))


@triton.jit
def _accumulate(out, x):
    tl.atomic_add(out + tl.arange(0, 4), tl.load(x + tl.arange(0, 4)))


def _bf16() -> None:
    a, b = torch.tensor([[1.5, -2, 3, -0.5], [2, -1, 0.5, -4]], dtype=torch.bfloat16)
    wanted = [a * b, torch.where(a < b, -a, 0.3), a * b + a, a.cumsum(0), a.sum().expand(4)]
    expect("arithmetic", _result(_compute, a, b, count=20, dtype=torch.bfloat16), torch.cat(wanted).tolist())
    total = b.clone()
    try:
        _accumulate[(1,)](total, a)
    except InterpreterError as error:
        if "does not support bf16" not in str(error):  # as older releases say on a GPU too
            raise
    else:
        expect("an atomic add", total.tolist(), (a + b).tolist())


def _attention() -> None:
    expect("the types in which a dot and a softmax are wrong", kernels.wrong_dtypes(), [])


@triton.jit
def _largest(out, x_pointer):
    x = tl.load(x_pointer + tl.arange(0, 2))
    tl.store(out + tl.arange(0, 2), tl.maximum(x, 1.0))
    tl.store(out + 2 + tl.arange(0, 2), tl.minimum(x, 1.0))
    tl.store(out + 4, tl.max(x, 0))
    tl.store(out + 5, tl.min(x, 0))


def _extremes() -> None:
    expect("extremes of NaN and 3", _result(_largest, torch.tensor([math.nan, 3]), count=6), [1, 3, 1, 1, 3, 3])


@triton.jit
def _transpose(out):
    _store(out, tl.reshape(tl.reshape(tl.arange(0, 4), [2, 2]).T, [4]))


def _transposition() -> None:
    expect("a block's T", _result(_transpose), [0, 2, 1, 3])


@triton.jit
def _join(out):
    offsets = tl.arange(0, 4)
    _store(out, offsets > 0 and offsets < 3)
    _store(out + 4, offsets < 1 or not offsets < 3)
    _store(out + 8, min(max(1, offsets), 2))


@triton.jit
def _branch(out):
    if tl.arange(0, 4) > 0:
        _store(out, 1)


def _logic() -> None:
    expect_error("a block as one truth value", InterpreterError, lambda: _result(_branch))
    if triton.__version__.startswith("3.1."):  # it cannot rewrite a kernel
        expect_error("`and` on blocks", InterpreterError, lambda: _result(_join, count=12))
    else:
        wanted = [0, 1, 1, 0, 1, 0, 0, 1, 1, 1, 2, 2]
        expect("`and`, `or`, `not`, `min` and `max` on blocks", _result(_join, count=12), wanted)


@triton.jit
def _count(out):
    for step in range(1):
        tl.store(out + step, (step - 3) // 2)
    for step in tl.range(1, 2):
        tl.store(out + step.to(tl.int64), (step - 4) // 2)


def _loops() -> None:
    expect("-3 // 2 on a counter", _result(_count, count=2), [-1, -1])


@triton.jit
def _tanh(out, x):
    _store(out, libdevice.tanh(tl.load(x + tl.arange(0, 4))))


def _libdevice() -> None:
    x = torch.tensor([0, 0.5, -1, 20])
    expect("tanh", _result(_tanh, x), x.double().tanh().float().tolist())


@triton.jit
def _wait(out):
    tl.extra.cuda.gdc_wait()
    _store(out, tl.extra.cuda.num_warps())
    tl.extra.cuda.gdc_launch_dependents()


@triton.jit
def _assemble(out, x):
    _store(out, tl.inline_asm_elementwise("fence.sc.gpu; ex2.approx.f32 $0, $1;", "=r,r", [x], tl.float32, True, 1))


def _intrinsics() -> None:
    expect("inline assembly", _result(_assemble, 3.0), [8] * 4)
    if hasattr(getattr(tl.extra, "cuda", None), "gdc_wait") and not triton.__version__.startswith(
        "3.4."
    ):  # there it is broken
        out = torch.zeros(4)
        _wait[(1,)](out, num_warps=8)
        expect("a wait, and the number of warps", out.tolist(), [8] * 4)


@triton.jit
def _mix(out, x, y):
    offsets = tl.arange(0, 2)
    for step in range(2):
        value = (x * x if step == 0 else x * y) + offsets[:, None] * 2 - offsets[None, :]
        tl.store(out + 4 * step + 2 * offsets[:, None] + offsets[None, :], value)


def _replay() -> None:
    for x, y in ((2, 3), (5, 7), (0.5, 3)):
        wanted = [product + offset for product in (x * x, x * y) for offset in (0, -1, 2, 1)]
        expect(f"operations that are repeated, on {x} and {y}", _result(_mix, x, y, count=8), wanted)
    expect("some are replayed", replay.replayed_operations() > 0)


_appended: list[Any] = []


@triton.jit
def _append(number, scale, digit, next_scale):
    _appended.append(digit)
    return number * next_scale + digit, scale * next_scale


@triton.jit
def _digits(out):
    pair = 1 + tl.arange(0, 4), tl.full([4], 10, tl.int32)
    _store(out, tl.associative_scan(pair, 0, _append)[0])
    tl.store(out + 4, tl.reduce(pair, 0, _append)[0])


@triton.jit
def _unwrap(out, SIZE: tl.constexpr):
    assert tl.arange(0, 4) < 0
    _store(out, SIZE.value)


def _own_functions() -> None:
    expect("a scan and a reduction", _result(_digits, count=5), [1, 12, 123, 1234, 1234])
    expect("calls of their function", len(_appended), 4)


def _constants() -> None:
    if hasattr(interpreter, "ASTTransformer"):
        expect("a constant's value, after an assertion", _result(_unwrap, 3), [3] * 4)


def _launchers() -> None:
    expect("a kernel passes for a JITFunction", isinstance(_round, triton.runtime.JITFunction))
    expect("its parameters", [each.is_constexpr for each in _round.params], [False, False, True])
    out = torch.zeros(4)
    _store[(1,)](kernels.stand_in(out), 2)
    expect("after a launch on a stand-in for a tensor", out.tolist(), [2] * 4)


def _autotuner() -> None:
    @triton.autotune([triton.Config({"STEP": step}) for step in (0, 1, 10, 100)], key=[])
    @triton.jit
    def add(out, STEP: tl.constexpr):
        tl.static_assert(STEP > 0)
        tl.store(out, tl.load(out) + STEP)

    expect("the autotuner is known", add in autotuner.untried)
    autotuner.begin()
    expect("the first config that is not refused", _result(add, count=1), [1])
    autotuner.begin(trials=True)
    expect("the same after a trial", _result(add, count=1), [2])
    for picks, wanted in zip(autotuner.plan.others(), (10, 100), strict=True):
        autotuner.begin(wanted=picks)
        expect("another config", _result(add, count=1), [wanted])

    class Launcher(triton.runtime.KernelInterface):  # type: ignore[misc]
        def __init__(self) -> None:
            self.cache: dict[Any, Any] = {}

        def run(self, out: Any, **options: Any) -> None:
            if not self.cache:
                self.cache[0] = add.run(out, **options)

    launcher = Launcher()
    for step in (10, 100):
        autotuner.begin(wanted={"add": f"STEP={step}"})
        expect("a config behind a launcher's cache", _result(launcher, count=1), [step])


PROOFS = {
    "launches": _launches,
    "arguments": _arguments,
    "casts": _casts,
    "bf16 arithmetic": _bf16,
    "dot and reductions": _attention,
    "maxima": _extremes,
    "transposition": _transposition,
    "logic on blocks": _logic,
    "loop counters": _loops,
    "libdevice": _libdevice,
    "intrinsics": _intrinsics,
    "reductions with a kernel's function": _own_functions,
    "constants": _constants,
    "replay": _replay,
    "kernels' parameters": _launchers,
    **faults.PROOFS,
    "autotuner": _autotuner,
}
