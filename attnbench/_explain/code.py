"""Where: one kernel's code on both sides, and what in it moved the wrong way."""

from __future__ import annotations

import math
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from attnbench._bisect.ends import whole_path
from attnbench._compare import codegen
from attnbench._explain.faults import Fault, Symptom
from attnbench._explain.launches import BAD, GOOD, Launches, at_once
from attnbench._explain.records import Figure, KernelCode
from attnbench._model import recording
from attnbench._model.launch import Launch
from attnbench._model.result import KernelEvidence
from attnbench._programs import output_of
from attnbench._triton.fake_cuda.targets import TARGETS
from attnbench._triton.inspection import loops, passes

_DISASSEMBLER = "backends/nvidia/bin/nvdisasm"
_WARP_THREADS, _REGISTERS_PER_SM, _REGISTER_STEP = 32, 65536, 8
_RESERVED_SHARED_BYTES = 1024  # for each block, beyond what it asks for
_WARPS_PER_SM = {"sm80": 64, "sm86": 48, "sm89": 48, "sm90": 64, "sm100": 64, "sm120": 48}
# Instructions that take one issue slot each count only if they lengthen the loop by the smallest slowdown that does.
_NOTABLE_SHARE = 0.02
# One more of these can stall every turn.
_STALLING = (loops.GLOBAL, loops.SPILLS, loops.WAITS, loops.BARRIERS)


def compare(launches: Launches, fault: Fault) -> KernelCode:
    assert fault.before and fault.after
    name = fault.bad.kernel
    code = KernelCode(name, list(figures(name, fault.before, fault.after, launches.arch)))
    if fault.symptom is Symptom.NOT_RUN:  # nothing that is slower explains a wrong result
        code.figures = [Figure(name, each.name, each.before, each.after) for each in code.figures]
    good, bad = at_once(2, launches.dumped, (GOOD, BAD), (fault.good, fault.bad))
    if not (good and bad):
        return code
    code.loops = _hot_loop(launches, good), _hot_loop(launches, bad)
    if all(code.loops):
        code.figures += loop_figures(name, *code.loops, judged=fault.symptom is not Symptom.NOT_RUN)
    dumps = [passes.snapshots((each / recording.PASSES_FILE).read_text(errors="replace")) for each in (good, bad)]
    code.first_pass = passes.divergence(*dumps)
    if code.first_pass:
        code.source = _source_at(code.first_pass.places, fault.bad)
    elif all(dumps) and all(code.loops) and loops.counts(code.loops[GOOD]) != loops.counts(code.loops[BAD]):
        same_ptx = fault.before.stage_hashes.get("ptx") == fault.after.stage_hashes.get("ptx")
        code.later_stage = codegen.MACHINE_CODE if same_ptx else "llir"
    return code


def figures(kernel: str, old: KernelEvidence, new: KernelEvidence, arch: str) -> Iterator[Figure]:
    """More registers or shared memory cost nothing by themselves, so they are worse only with fewer warps on an SM."""
    for name in dict.fromkeys([*old.config, *new.config]):
        was, now = old.config.get(name, "-"), new.config.get(name, "-")
        if was != now or name in ("num_warps", "num_stages"):
            yield Figure(kernel, name, was, now)
    limits = [_blocks_per_sm(each, arch) for each in (old, new)]
    warps = [min(limit.values(), default=0) * _warps(each) for limit, each in zip(limits, (old, new), strict=True)]
    crowded = all(warps) and warps[BAD] < warps[GOOD]
    for name, before, after in (
        ("registers", old.registers, new.registers),
        ("bytes of shared memory", old.shared_bytes, new.shared_bytes),
    ):
        if before is not None and after is not None:
            worse = crowded and after > before and limits[BAD][name] == min(limits[BAD].values())
            yield Figure(kernel, name, str(before), str(after), worse)
    if old.spill_bytes is not None and new.spill_bytes is not None:
        grew = codegen.spills_grew(old.spill_bytes, new.spill_bytes)
        yield Figure(kernel, "spilled bytes", str(old.spill_bytes), str(new.spill_bytes), grew)
    if all(warps):
        yield Figure(kernel, "occupancy, in warps on an SM", str(warps[GOOD]), str(warps[BAD]), crowded)
    if codegen.serialised(old) or codegen.serialised(new):
        was, now = ("yes" if codegen.serialised(each) else "no" for each in (old, new))
        yield Figure(kernel, "ptxas serialises wgmma", was, now, was != now == "yes")


def loop_figures(kernel: str, good: Sequence[str], bad: Sequence[str], *, judged: bool = True) -> Iterator[Figure]:
    """Nothing is marked unless a turn does the same work on both sides, which another tile or unrolling ends."""
    was, now = loops.counts(good), loops.counts(bad)
    work = [name for name in (loops.MATRIX, loops.SPECIAL) if was[name]]
    judged = judged and (any(was[name] == now[name] for name in work) or not work)
    notable = max(_NOTABLE_SHARE * len(good), 2)
    yield Figure(
        kernel, "hot loop: instructions", str(len(good)), str(len(bad)), judged and len(bad) - len(good) >= notable
    )
    for name in (name for name in loops.CLASSES if was[name] or now[name]):
        if name == loops.ASYNC_COPIES:
            worse = now[name] < was[name] and now[loops.GLOBAL] > was[loops.GLOBAL]
        else:
            worse = now[name] - was[name] >= (1 if name in _STALLING else notable)
        yield Figure(kernel, f"hot loop: {name}", str(was[name]), str(now[name]), judged and worse)


def _warps(kernel: KernelEvidence) -> int:
    return int(kernel.config.get("num_warps", 0))


def _blocks_per_sm(kernel: KernelEvidence, arch: str) -> dict[str, int]:
    """What each resource allows. Empty where that is not known."""
    if arch not in _WARPS_PER_SM or not (kernel.registers and _warps(kernel)) or kernel.shared_bytes is None:
        return {}
    registers = math.ceil(kernel.registers / _REGISTER_STEP) * _REGISTER_STEP * _WARP_THREADS * _warps(kernel)
    shared = (TARGETS[arch].shared_bytes + _RESERVED_SHARED_BYTES) // (kernel.shared_bytes + _RESERVED_SHARED_BYTES)
    warps = _WARPS_PER_SM[arch] // _warps(kernel)
    return {"registers": _REGISTERS_PER_SM // registers, "bytes of shared memory": shared, "warps": warps}


def _hot_loop(launches: Launches, folder: Path) -> list[str]:
    """Not every Triton has a disassembler, and an old one does not know a new GPU."""
    bundled = [whole_path(side.probe.fingerprint.triton_path) / _DISASSEMBLER for side in reversed(launches.sides)]
    programs = filter(None, [*bundled, shutil.which("nvdisasm")])
    listings = (output_of([program, "--print-code", folder / recording.BINARY_FILE]) for program in programs)
    return loops.hot_loop(next(filter(None, listings), ""))


def _source_at(places: Sequence[str], launch: Launch) -> dict[str, str]:
    lines = {
        f"{function.file}:{number}": line.strip()
        for function in launch.functions
        for number, line in enumerate(function.source.splitlines(), function.line)
    }
    return {place: lines[place] for place in places if place in lines}
