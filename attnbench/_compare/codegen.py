"""What changed in the compiled code between two sides, and which of those changes are for the worse."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from attnbench._grouping import grouped
from attnbench._model.message import Message
from attnbench._model.result import KernelEvidence
from attnbench._model.wording import Cause

# Up to 16 registers go in and out of memory from one release to the next, at no cost that can be measured.
MIN_SPILL_GROWTH_BYTES = 64
# A kernel that already spills has to spill this many times as much. Its spills drift as register counts do.
MIN_SPILL_GROWTH_RATIO = 1.5
# Splitting a vector load makes at least two loads of it; a few more scalar loads are just another loop shape.
MIN_SCALAR_LOAD_GROWTH = 16
# Registers are handed out eight at a time, so a smaller step changes nothing, not even as evidence.
MIN_NOTABLE_REGISTERS = 8
# Barriers and reductions take a few bytes of shared memory here and there; a buffer takes kilobytes.
MIN_NOTABLE_SHARED_BYTES = 1024

MACHINE_CODE = "machine code"  # the stage after the last IR
MATRIX = ("tcgen05", "wgmma", "mma")  # the fastest first
OVERLAPPED_LOADS = ("async_copy", "tma")
# The rest of such a name lists the ops that were fused, and changes with torch.
INDUCTOR_TEMPLATE = "triton_tem_"

Pair = tuple[KernelEvidence, KernelEvidence]


def regressions(before: list[KernelEvidence], after: list[KernelEvidence]) -> list[Message]:
    """One for each change that is known to cost time. Sizes and counts that merely drift give none."""
    found = []
    for old, new in _pairs(before, after):
        # Another tiling explains a change, and a reader must know that it is not the same code compiled worse.
        retuned = new.autotuned and old.config != new.config
        in_kernel = Cause.IN_RETUNED_KERNEL if retuned else Cause.IN_KERNEL
        found += [in_kernel(kernel=new.name, reason=loss) for loss in _losses(old, new)]
    return list(dict.fromkeys(found))


def changes(before: list[KernelEvidence], after: list[KernelEvidence], *, slower: bool = False) -> list[Message]:
    """Every notable difference, the regressions first. Fewer spills are no evidence for a cell that is `slower`."""
    found = regressions(before, after)
    for old, new in _pairs(before, after):
        shown = replace(new, spill_bytes=None) if slower and (new.spill_bytes or 0) < (old.spill_bytes or 0) else new
        found += [Cause.IN_KERNEL(kernel=new.name, reason=difference) for difference in _differences(old, shown)]
    if before and after:
        paired = [id(kernel) for pair in _pairs(before, after) for kernel in pair]
        found += [Cause.NOT_LAUNCHED(kernel=kernel.name) for kernel in before if id(kernel) not in paired]
        found += [Cause.NEWLY_LAUNCHED(kernel=kernel.name) for kernel in after if id(kernel) not in paired]
    return list(dict.fromkeys(found))


def by_kernel(before: list[KernelEvidence], after: list[KernelEvidence]) -> Iterator[tuple[str, list[Message], str]]:
    """For each kernel that both sides launch: its name, its differences, and the first stage that differs."""
    for old, new in _pairs(before, after):
        differences = [*_losses(old, new), *_differences(old, new, notable_registers=1)]
        yield new.name, differences, first_differing_stage([old], [new])


def first_differing_stage(before: list[KernelEvidence], after: list[KernelEvidence]) -> str:
    """The earliest over all kernels: an IR's name, "machine code" where only the assembler differs, or nothing."""
    differing = []
    for old, new in _pairs(before, after):
        shared = [stage for stage in old.stage_hashes if stage in new.stage_hashes]
        stages = [(stage, old.stage_hashes[stage], new.stage_hashes[stage]) for stage in shared]
        if old.code_hash and new.code_hash:
            stages.append((MACHINE_CODE, old.code_hash, new.code_hash))
        # Counted back from the end, where all pipelines agree: Gluon's starts later than Triton's.
        differing += [(index - len(stages), stage) for index, (stage, a, b) in enumerate(stages) if a != b]
    return min(differing)[1] if differing else ""


def _pairs(before: list[KernelEvidence], after: list[KernelEvidence]) -> list[Pair]:
    """By name, and by order among namesakes."""
    waiting = grouped(before, _family)
    pairs, arrived = [], []
    for new in after:
        if waiting.get(_family(new)):
            pairs.append((waiting[_family(new)].pop(0), new))
        else:
            arrived.append(new)
    left = [old for namesakes in waiting.values() for old in namesakes]
    # One gone and one new is a renaming, unless the newcomer may be a mere helper beside the other kernels.
    if len(left) == len(arrived) == 1 and (not pairs or _count(arrived[0], *MATRIX)):
        pairs.append((left[0], arrived[0]))
    return pairs


def _family(kernel: KernelEvidence) -> str:
    return INDUCTOR_TEMPLATE if kernel.name.startswith(INDUCTOR_TEMPLATE) else kernel.name


def _losses(old: KernelEvidence, new: KernelEvidence) -> Iterator[Message]:
    if old.instructions and new.instructions:
        yield from _matrix_losses(old, new)
        yield from _load_losses(old, new)
    if _both_assembled(old, new) and serialised(new) and not serialised(old):
        yield Cause.SERIALISED()
    if spills_grew(old.spill_bytes, new.spill_bytes):
        yield Cause.SPILLS_GREW(was=old.spill_bytes, now=new.spill_bytes)


def _matrix_losses(old: KernelEvidence, new: KernelEvidence) -> Iterator[Message]:
    was, now = (next((name for name in MATRIX if _count(side, name)), "") for side in (old, new))
    if was and not now:
        yield Cause.NO_TENSOR_CORES(instruction=was, was=_count(old, was))
    elif was and MATRIX.index(now) > MATRIX.index(was):
        yield Cause.SLOWER_TENSOR_CORES(instruction=was, slower=now)


def _load_losses(old: KernelEvidence, new: KernelEvidence) -> Iterator[Message]:
    was, now = _count(old, *OVERLAPPED_LOADS), _count(new, *OVERLAPPED_LOADS)
    waits_before, waits_now = _count(old, "blocking_load"), _count(new, "blocking_load")
    if was and not now:
        yield Cause.NO_PIPELINING(was=was)
    elif now < was and waits_now > waits_before:
        yield Cause.LESS_PIPELINING(was=waits_before, now=waits_now)
    elif _devectorised(old, new):
        yield Cause.NO_VECTORISING(was=_count(old, "scalar_load"), now=_count(new, "scalar_load"))


def _devectorised(old: KernelEvidence, new: KernelEvidence) -> bool:
    wide = ("vector_load", *OVERLAPPED_LOADS)
    growth = _count(new, "scalar_load") - _count(old, "scalar_load")
    return growth >= max(MIN_SCALAR_LOAD_GROWTH, _count(old, "scalar_load")) and _count(new, *wide) < _count(old, *wide)


def _both_assembled(old: KernelEvidence, new: KernelEvidence) -> bool:
    """A side without the assembler's log has no notes, which does not mean that there were none."""
    return old.registers is not None and new.registers is not None


def serialised(kernel: KernelEvidence) -> bool:
    return any("wgmma" in note and "serialized" in note for note in kernel.notes)


def spills_grew(was: int | None, now: int | None) -> bool:
    if was is None or now is None:
        return False
    return now - was > MIN_SPILL_GROWTH_BYTES and now >= was * MIN_SPILL_GROWTH_RATIO


def _differences(
    old: KernelEvidence, new: KernelEvidence, notable_registers: int = MIN_NOTABLE_REGISTERS
) -> Iterator[Message]:
    settings = [name for name in new.config if old.config.get(name, new.config[name]) != new.config[name]]
    if settings:
        yield Cause.CONFIG_MOVED(
            changes=", ".join(f"{name} {old.config[name]} -> {new.config[name]}" for name in settings)
        )
    yield from _moved("registers", old.registers, new.registers, notable_registers)
    if not spills_grew(old.spill_bytes, new.spill_bytes):
        yield from _moved("spilled bytes", old.spill_bytes, new.spill_bytes, 1)
    yield from _moved("bytes of shared memory", old.shared_bytes, new.shared_bytes, MIN_NOTABLE_SHARED_BYTES)
    for name in new.instructions:
        yield from _moved(name, old.instructions.get(name), new.instructions[name], 1)
    if _both_assembled(old, new):
        yield from (Cause.PTXAS_NOTES(note=note) for note in new.notes if note not in old.notes)
        yield from (Cause.PTXAS_NO_LONGER_NOTES(note=note) for note in old.notes if note not in new.notes)


def _moved(what: str, was: int | None, now: int | None, step: int) -> Iterator[Message]:
    if was is not None and now is not None and abs(now - was) >= step:
        yield Cause.FIGURE_MOVED(figure=what, was=was, now=now)


def _count(kernel: KernelEvidence, *names: str) -> int:
    return sum(kernel.instructions.get(name, 0) for name in names)
