"""What to do: cheap changes to one launch, each tried on the bad side."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from attnbench._compare import codegen, gaps
from attnbench._compare.findings import Kind
from attnbench._explain.faults import Fault, Symptom, on_inputs_of
from attnbench._explain.launches import BAD, GOOD, Launches
from attnbench._explain.records import Checked, Remedy
from attnbench._model.launch import Launch
from attnbench._model.result import Status
from attnbench._model.wording import Explaining
from attnbench._triton import replacements

_DEFAULTS = {"num_warps": 4, "num_stages": 3}  # Triton's, on NVIDIA
_STAGES = (1, 2, 3, 4)
_FEWEST_WARPS, _MOST_WARPS = 2, 16
# The most with which 16, 12 and 8 warps fit an SM.
_REGISTER_LIMITS = (128, 168, 255)
_MOST_OWN_CONFIGS = 8
# Of those that one round shows to be faster.
_MOST_TIMED = 3
# A wrong result may be a race, which need not show every time.
_REPLAYS = {Symptom.NOT_RUN: 3}


def search(launches: Launches, fault: Fault) -> tuple[list[str], list[Remedy]]:
    """The settings that were tried to the end, and those that work, the best first."""
    settings = candidates(fault, launches.regression.uncaught.reason.quoted, nvidia=launches.arch.startswith("sm"))
    working: dict[str, Remedy] = {}
    for setting, result in zip(settings, launches.compiled(BAD, list(settings.values())), strict=True):
        losses = codegen.regressions([fault.before], result.evidence) if fault.before else []
        unchanged = any(fault.after and each.code_hash == fault.after.code_hash for each in result.evidence)
        if result.status is Status.OK and not unchanged and not (losses and fault.symptom is Symptom.WORSE_CODE):
            working[setting] = Remedy(fault.bad.kernel, setting, Checked.COMPILED, losses=losses)
    remedies, unchecked = _checked(launches, fault, settings, list(working.values()))
    if unchecked:
        launches.note(Explaining.UNCHECKED_SETTINGS(settings="; ".join(unchecked)))
    if fault.symptom is Symptom.SLOWER:
        remedies, untimed = _faster(launches, fault, settings, remedies)
        unchecked += untimed
    return [each for each in settings if each not in unchecked], sorted(remedies, key=lambda each: len(each.losses))


def candidates(fault: Fault, cause: str, *, nvidia: bool) -> dict[str, Launch]:
    """No setting brings back what a release has removed."""
    edits = dict(replacements.edits(fault.bad, cause)) if fault.symptom is Symptom.NOT_COMPILED else {}
    return edits if edits or replacements.advice(cause) else dict(_settings(fault, nvidia=nvidia))


def _settings(fault: Fault, *, nvidia: bool) -> Iterator[tuple[str, Launch]]:
    launch = fault.bad
    known = fault.after or fault.before
    now = {
        name: int(launch.options.get(name) or (known and known.config.get(name)) or usual)
        for name, usual in _DEFAULTS.items()
    }
    stages = sorted({*_STAGES, now["num_stages"] + 1}, key=lambda each: (abs(each - now["num_stages"]), each))
    options = [("num_stages", each) for each in stages[1:]]
    options += [
        ("num_warps", x) for x in (now["num_warps"] * 2, now["num_warps"] // 2) if _FEWEST_WARPS <= x <= _MOST_WARPS
    ]
    if nvidia and fault.after and fault.after.registers and fault.symptom is not Symptom.NOT_RUN:
        used, spills = fault.after.registers, fault.after.spill_bytes
        options += [("maxnreg", most) for most in _REGISTER_LIMITS if most < used or (spills and most > used)]
    # Gluon fixes its warps, stages and registers in its source, and with fewer registers its warps wait for ever.
    for name, value in options if launch.functions[0].decorator != "gluon" else ():
        yield f"{name}={value}", replace(launch, options=launch.options | {name: value})
    same_kernel = [fault.good] if fault.good.code == launch.code else []
    for other in [*same_kernel, *fault.others[:_MOST_OWN_CONFIGS]]:
        was, has = launch.constants | launch.options, other.constants | other.options
        if changed := [f"{name}={_shown(value)}" for name, value in has.items() if was.get(name) != value]:
            yield ", ".join(changed), replace(other, kernel=launch.kernel, case=launch.case)


def _shown(value: object) -> str:
    plain = value.get("value", value.get("name", "...")) if isinstance(value, dict) else value
    return _shown(plain) if isinstance(plain, dict) else str(plain)


def _checked(
    launches: Launches, fault: Fault, settings: dict[str, Launch], remedies: list[Remedy]
) -> tuple[list[Remedy], list[str]]:
    """Without those that give other results. On a GPU, the settings of which that cannot be told come apart."""
    side, reference = (BAD, fault.bad) if fault.symptom in (Symptom.SLOWER, Symptom.WORSE_CODE) else (GOOD, fault.good)
    if remedies and not launches.target and not launches.is_steady(side, reference):
        return [], [each.setting for each in remedies]
    cell, kept, unchecked = launches.regression.uncaught, [], []
    if remedies and launches.target and not launches.of_program and cell.status is not Status.OK:
        cell = launches.interpreted()
    for remedy in remedies:
        launch = settings[remedy.setting] = on_inputs_of(reference, settings[remedy.setting])
        replays = (launches.replayed(BAD, launch).agree for _ in range(_REPLAYS.get(fault.symptom, 1)))
        agrees = next((each for each in replays if not each), True)
        only_options = (launch.functions, launch.constants) == (fault.bad.functions, fault.bad.constants)
        if agrees:
            remedy.checked = Checked.OUTPUTS
        elif agrees is False or not launches.target:
            unchecked += [remedy.setting] if agrees is None else []
            continue
        elif only_options and not launches.of_program:
            if cell.status.failed:
                continue
            remedy.checked = Checked.CELL if gaps.has_numerics(cell) else Checked.COMPILED
        kept.append(remedy)
    return kept, unchecked


def _faster(
    launches: Launches, fault: Fault, settings: dict[str, Launch], remedies: list[Remedy]
) -> tuple[list[Remedy], list[str]]:
    """The few that a first round favours are timed anew, so that the luck of that round is not in their figures.

    With them come the settings that could not be timed.
    """
    if not remedies:
        return [], []
    present, *firsts = launches.times([(BAD, fault.bad), *((BAD, settings[each.setting]) for each in remedies)])
    times = {each.setting: first.time_us for each, first in zip(remedies, firsts, strict=True) if first.time_us}
    untimed = [each.setting for each in remedies if not (present.time_us and each.setting in times)]
    hopeful = [each for each in remedies if each.setting in times and times[each.setting] < (present.time_us or 0)]
    hopeful = sorted(hopeful, key=lambda each: times[each.setting])[:_MOST_TIMED]
    if not hopeful:
        return [], untimed
    placed = [(GOOD, fault.good), (BAD, fault.bad), *((BAD, settings[each.setting]) for each in hopeful)]
    good, bad, *results = launches.times(placed, [(1, at) for at in range(2, len(placed))])
    faster = []
    for remedy, result in zip(hopeful, results, strict=True):
        verdict, change = launches.weigh(bad, result)
        if not change:
            untimed.append(remedy.setting)
        elif verdict is Kind.FASTER:
            timed = replace(remedy, against_bad=change, against_good=launches.weigh(good, result)[1], losses=[])
            faster.append((change.ratio, timed))
    return [remedy for _, remedy in sorted(faster, key=lambda each: each[0])], untimed
