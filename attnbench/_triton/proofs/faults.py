"""Each fault that the interpreter is to see, and a right kernel beside it. Import it after `start_interpreter`."""

# Triton reads the annotations of a kernel's parameters, so its pointers go without.
# mypy: allow-untyped-defs, allow-untyped-decorators, allow-incomplete-defs

from typing import Any

import torch
import triton
import triton.language as tl

from attnbench._model.wording import Fault
from attnbench._triton import limits
from attnbench._triton.fake_cuda import sparse
from attnbench._triton.proofs import expect


def _outcome(kernel: Any, programs: int, *arguments: Any) -> tuple[Any, ...]:
    """As the worker tells it, which is by what the hooks noted: the fault, and its tensor."""
    state = limits.state
    limits.begin_case(idle=False)
    try:
        kernel[(programs,)](*arguments)
    except Exception:
        if not (state.stray_access or state.race):
            raise
    found = state.stray_access or state.race or state.false_hint or next(iter(state.hazards), None)
    return (found.reason.template.name, found.reason.value("tensor")) if found and found.reason.template else ()


@triton.jit
def _reach(out, x, offset, HOW: tl.constexpr):
    places = x + offset + tl.arange(0, 4)
    if HOW == "load":
        tl.store(out + tl.arange(0, 4), tl.load(places))
    if HOW == "store":
        tl.store(places, 1.0)
    if HOW == "atomic":
        tl.atomic_add(places, 1.0)
    if HOW == "either":
        tl.load(tl.where(tl.arange(0, 4) < 2, places, out + tl.arange(0, 4)))


@triton.jit
def _follow(out, table):
    tl.store(out, tl.load(tl.load(table).to(tl.pointer_type(tl.float32))))


def _bounds() -> None:
    # Over the start of a larger buffer, so that an access that gets through harms nothing.
    x, out = torch.frombuffer(bytearray(16 << 20), dtype=torch.float32, count=4), torch.zeros(4)
    for how, offset, wanted in (
        ("store", 0, ()),
        ("either", 0, ()),
        ("either", 3, (Fault.OVERREAD.name, "x")),
        ("store", 1, (Fault.STRAY_STORE.name, "x")),
        ("atomic", 1, (Fault.STRAY_STORE.name, "x")),
        ("load", 1 << 20, (Fault.FAR_LOAD.name, "x")),
        ("load", 1, (Fault.OVERREAD.name, "x")),
    ):
        expect(f"a {how} at offset {offset} of a tensor", _outcome(_reach, 1, out, x, offset, how), wanted)
    expect("what is read past the end", out.isnan().tolist(), [False, False, False, True])
    elsewhere = torch.full([1], 7.0)
    found = _outcome(_follow, 1, out, torch.tensor([elsewhere.data_ptr()]))
    expect("a load through an address", (found, out[0].item()), ((), 7))


@triton.jit
def _increment(x, flag, HOW: tl.constexpr):
    places = x + tl.arange(0, 4)
    if HOW == "a lock":
        tl.atomic_cas(flag, 0, 1)
    if HOW == "a counter":
        tl.atomic_add(flag, 1)
    if HOW == "a flag":
        tl.load(flag, volatile=True)
    if HOW == "atomics":
        tl.atomic_add(places, 1.0)
    else:
        tl.store(places, tl.load(places) + 1)
    if HOW == "a lock":
        tl.atomic_xchg(flag, 0)
    if HOW == "a flag":
        tl.store(flag, 1)


@triton.jit
def _set_flag(flag):
    tl.atomic_store(flag, tl.program_id(0) + 1)


@triton.jit
def _await_flag(flag):
    if tl.program_id(0) == 0:
        tl.atomic_poll(flag, 1)
    else:
        tl.atomic_xchg(flag, 1)


def _races() -> None:
    for call, kernel in (("atomic_store", _set_flag), ("atomic_poll", _await_flag)):
        if hasattr(tl, call):
            expect(f"two programs' tl.{call}", _outcome(kernel, 2, torch.zeros(1, dtype=torch.int32)), ())
    for how in ("nothing", "a counter", "a lock", "a flag", "atomics"):
        found = _outcome(_increment, 2, torch.zeros(4), torch.zeros(1, dtype=torch.int32), how)
        racing = how in ("nothing", "a counter")
        expect(f"two programs' updates with {how}", found, (Fault.READ_RACE.name, "x") if racing else ())


@triton.jit
def _promise(x, HOW: tl.constexpr):
    if HOW == "multiple_of":
        tl.multiple_of(x + tl.arange(0, 4), 4)
    if HOW == "max_contiguous":
        tl.max_contiguous(tl.arange(0, 4) * (x - 3), 4)
    if HOW == "max_constancy":
        tl.max_constancy(tl.arange(0, 8) // x, 4)
    if HOW == "assume":
        tl.assume(x == 4)


def _hints() -> None:
    faults = {"multiple_of": Fault.NO_MULTIPLE.name, "max_contiguous": Fault.NOT_CONSECUTIVE.name}
    faults |= {"max_constancy": Fault.NOT_CONSTANT.name, "assume": Fault.FALSE_ASSUMPTION.name}
    for how in (name for name in faults if hasattr(tl, name)):
        expect(f"a true and a false tl.{how}", [_outcome(_promise, 1, x, how) for x in (4, 5)], [(), (faults[how], "")])


@triton.jit
def _shifted(out, x, shift):
    place = tl.program_id(0) * tl.num_programs(1) + tl.program_id(1)
    tl.store(out + place, tl.load(x + (place + shift) % 4096) + 1)


def _sample() -> None:
    limits.state.sample_work = 100
    try:
        with sparse.SparseMode():
            x, first, second, third = (
                sparse.repeating(torch.arange(1024.0), (4096,)),
                *(torch.empty(4096) for _ in "abc"),
            )
            for out, source, shift in ((first, x, 0), (second, first, 0), (third, first, 7)):
                _shifted[64, 64](out, source, shift)
            copy = second.double()
    finally:
        limits.state.sample_work = 0
    (known,) = sparse.known_indices(copy).tolist()
    expect("a few programs, with the first and the last", (len(known) < 64, known[0], known[-1]), (True, 0, 4095))
    expect("their results", copy[known].tolist(), [place % 1024 + 2 for place in known])
    expect("results that need other programs", sparse.known_indices(third).size, 0)


PROOFS = {"bounds check": _bounds, "race check": _races, "check of hints": _hints, "sample of programs": _sample}
