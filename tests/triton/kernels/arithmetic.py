import triton
import triton.language as tl

ROWS = "add", "multiply", "compare", "maximum", "constant", "negate", "round", "row maximum", "integer", "fp8"


@triton.jit
def operations(a_ptr, b_ptr, wide_ptr, out_ptr, N: tl.constexpr):
    offsets = tl.arange(0, N)
    a, b, out = tl.load(a_ptr + offsets), tl.load(b_ptr + offsets), out_ptr + offsets
    tl.store(out, a + b)
    tl.store(out + N, a * b)
    tl.store(out + 2 * N, tl.where(a < b, a, b))
    tl.store(out + 3 * N, tl.maximum(a, b))
    tl.store(out + 4 * N, tl.full([N], 0.3, tl.bfloat16))
    tl.store(out + 5 * N, -a)
    tl.store(out + 6 * N, tl.load(wide_ptr + offsets).to(tl.bfloat16))
    tl.store(out + 7 * N, tl.max(a, 0) + tl.zeros([N], tl.float32))
    tl.store(out + 8 * N, tl.load(a_ptr + offsets).to(tl.int32).to(tl.bfloat16))
    tl.store(out + 9 * N, tl.load(wide_ptr + offsets).to(tl.float8e5).to(tl.float32))


@triton.jit
def accumulate(a_ptr, out_ptr, N: tl.constexpr):
    tl.atomic_add(out_ptr + tl.arange(0, N), tl.load(a_ptr + tl.arange(0, N)))


@triton.jit
def masks(out_ptr, low, high, WANTED: tl.constexpr):
    offsets = tl.arange(0, 8)
    tl.store(out_ptr + offsets, WANTED and offsets >= low and offsets < high)
    tl.store(out_ptr + 8 + offsets, offsets < low or not offsets < high)


@triton.jit
def extremes(x_ptr, out_ptr):
    x = tl.load(x_ptr + tl.arange(0, 2))
    tl.store(out_ptr + tl.arange(0, 2), tl.maximum(x, 0.0))
    tl.store(out_ptr + 2, tl.max(x, 0))


@triton.jit
def largest_or_nan(x_ptr, out_ptr):
    tl.store(out_ptr, tl.max(tl.load(x_ptr + tl.arange(0, 2)), 0, propagate_nan=tl.PropagateNan.ALL))


@triton.jit
def counters(out_ptr):
    for step in range(1):
        tl.store(out_ptr + step, (step - 3) // 2)
    for step in tl.range(1, 3):
        tl.store(out_ptr + step.to(tl.int64), (step - 3) // 2)
    for step in tl.static_range(3, 4):
        tl.store(out_ptr + step, (step - 4) // 2)


@triton.jit
def transpose(pointer):
    places = pointer + 2 * tl.arange(0, 2)[:, None] + tl.arange(0, 2)[None, :]
    tl.store(pointer + tl.arange(0, 4), tl.reshape(tl.load(places).T, [4]))


@triton.jit
def share(pointer, lock, HOW: tl.constexpr):
    places = pointer + tl.arange(0, 4)
    if HOW == "apart":
        places += 4 * tl.program_id(1)
    if HOW == "locked":
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
    if HOW == "scratch":
        tl.store(places, tl.program_id(1))
    old = tl.load(places)
    tl.store(places, tl.maximum(old, 1.0) if HOW == "same value" else old + 1)
    if HOW == "locked":
        tl.atomic_xchg(lock, 0)
