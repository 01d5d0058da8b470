"""A reproducer: the smallest case that still shows the finding, as a script that was run on both sides."""

from __future__ import annotations

import contextlib
import math
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from subprocess import CompletedProcess

from attnbench import _privacy as privacy
from attnbench._explain import faults, script
from attnbench._explain.faults import Fault, Symptom, on_inputs_of
from attnbench._explain.launches import BAD, GOOD, SIDES, Launches, at_once
from attnbench._explain.records import Reproducer
from attnbench._model.case import Case
from attnbench._model.launch import Launch
from attnbench._model.message import Message
from attnbench._model.result import Status
from attnbench._model.toolchain import Fingerprint
from attnbench._model.wording import Explaining
from attnbench._programs import last_line, run_program
from attnbench._runner.transports.hosts import local_variables
from attnbench._runner.workloads import reduction
from attnbench._triton.fake_cuda.targets import TARGETS

_SCRIPT = "reproduce.py"
_ABOVE_A_PACKAGE = re.compile(r'(?<![^\s"])/[^\s"]*/(?=triton/|torch/|python3\.\d+/)')
_SHORTEST_TIMEOUT_S = 120.0  # with the import of torch
# Of the words of the finding's cause, which was tidied. The rest may be paths and figures.
_WORDS_REPEATED = 0.7
# Of the launch's slowdown at the finding's own case, on a log scale, that a smaller case and the script must keep.
_KEPT = 0.5
# Of the way between the two times, that a script's limit must keep from either.
_MARGIN = 0.3


class NotReproduced(Exception):
    """Its argument is a `Message` that says why."""


def reproduce(launches: Launches, fault: Fault) -> Reproducer:
    if fault.symptom in (Symptom.NOT_COMPILED, Symptom.WORSE_CODE) and launches.arch not in TARGETS:
        raise NotReproduced(Explaining.NO_TARGET(arch=launches.arch))
    case, least_ratio = launches.regression.finding.case, fault.change.ratio**_KEPT if fault.change else 1.0
    for smaller in () if launches.of_program else _smaller(case, fault):
        if fault.deviation and not launches.is_right_on_good_side(smaller):  # whose outputs are the script's reference
            continue
        noted = len(launches.notes)
        found, _ = faults.find(launches, launches.record(smaller))
        del launches.notes[noted:]  # they are not about the finding's case
        for same in (each for each in found if _is_like(each, fault)):
            with contextlib.suppress(NotReproduced):
                return _confirmed(launches, same, smaller, least_ratio)
    return _confirmed(launches, fault, case, least_ratio)


def _smaller(case: Case, fault: Fault) -> Iterator[Case]:
    """The smallest first. A kernel's time needs its loop as long as it is, and enough programs to fill the GPU."""
    if fault.symptom is not Symptom.SLOWER:
        yield from {reduction.reduced(case)} - {case}
    elif not case.q_lens and not case.kv_lens:
        yield from (replace(case, batch=batch) for batch in sorted({1, case.batch // 4} - {0, case.batch}))


def _is_like(one: Fault, other: Fault) -> bool:
    if one.change and other.change and one.change.ratio < other.change.ratio**_KEPT:
        return False
    if bool(one.deviation) != bool(other.deviation):
        return False
    one_loss, other_loss = ([loss.part("reason").template for loss in each.losses[:1]] for each in (one, other))
    return (one.bad.kernel, one.symptom, one_loss) == (other.bad.kernel, other.symptom, other_loss)


def _confirmed(launches: Launches, fault: Fault, case: Case, least_ratio: float) -> Reproducer:
    """Where the sides launch it differently, only one of the two launches may show it."""
    if (fault.good.code, fault.good.config) != (fault.bad.code, fault.bad.config):
        with contextlib.suppress(NotReproduced):
            return _of_launch(launches, fault, fault.good, case, least_ratio)
    return _of_launch(launches, fault, fault.bad, case, least_ratio)


def _of_launch(launches: Launches, fault: Fault, launch: Launch, case: Case, least_ratio: float) -> Reproducer:
    other = fault.good if launch is fault.bad else fault.bad
    if fault.symptom is Symptom.NOT_RUN:
        launch = on_inputs_of(fault.good, launch)
    test = _test(launches, fault, launch)
    text, tensors = _files(launches, fault, launch, other, test)
    (launches.folder / _SCRIPT).with_suffix(".zip").write_bytes(tensors)
    good, bad = _run(launches, text, together=bool(test.target))
    if fault.change and test.limit:
        good_us, bad_us = _figure(GOOD, good), _figure(BAD, bad)
        if not 0 < good_us * least_ratio < bad_us:
            raise NotReproduced(Explaining.NOT_SLOWER(before=f"{good_us:g}", after=f"{bad_us:g}"))
        if not _MARGIN < math.log(test.limit / good_us) / math.log(bad_us / good_us) < 1 - _MARGIN:
            test = _timed(launch, good_us, bad_us)  # the script has its own timer and values
            text, _ = _files(launches, fault, launch, other, test)
            good, bad = _run(launches, text, together=False)
    if good.returncode:
        raise NotReproduced(_ended(GOOD, good))
    if bad.returncode != 1 or not _shows(launches, test, bad):
        raise NotReproduced(_ended(BAD, bad))
    outputs = (_output(launches, good), _output(launches, bad))
    return Reproducer(text, launch.kernel, case.id, not test.target, outputs, _toolchains(launches), tensors)


def _timed(launch: Launch, good_us: float, bad_us: float) -> script.Test:
    return script.takes_at_most(round(math.sqrt(good_us * bad_us), 1), launch)


def _test(launches: Launches, fault: Fault, launch: Launch) -> script.Test:
    if fault.change:
        return _timed(launch, fault.change.before_us, fault.change.after_us)
    if fault.deviation:
        return script.keeps_outputs(launch, fault.deviation.tensor)
    if fault.symptom is Symptom.NOT_RUN:
        return script.runs()
    if fault.symptom is Symptom.NOT_COMPILED:
        return script.compiles(TARGETS[launches.arch], aborts=launches.regression.bad.status is Status.CRASH)
    assert fault.before and fault.after
    return script.keeps_code(TARGETS[launches.arch], fault.losses[0], fault.before, fault.after)


def _files(launches: Launches, fault: Fault, launch: Launch, other: Launch, test: script.Test) -> tuple[str, bytes]:
    """The script, and the archive of its tensors if it has one."""
    cause = Explaining.IS_SLOWER() if fault.change else next(iter(fault.losses), launches.regression.uncaught.reason)
    cause = Explaining.IS_WRONG(tensor=fault.deviation.tensor) if fault.deviation else cause
    (good, bad), device = _toolchains(launches), launches.ends[BAD].seen.device
    needs = Explaining.NEEDS_NO_GPU(arch=launches.arch) if test.target else Explaining.NEEDS_THIS_GPU(device=device)
    heading = [cause, Explaining.EXITS(good=good, bad=bad), needs]
    try:
        tensors = script.archive(launch, launches.folders) if test.archived else b""
        return script.write(launch, other, test, heading, launches.folders), tensors
    except script.TooLarge:
        raise NotReproduced(Explaining.TOO_LARGE()) from None


def _toolchains(launches: Launches) -> tuple[str, str]:
    good, bad = (end.seen for end in launches.ends)
    return _toolchain(good, bad), _toolchain(bad, good)


def _toolchain(seen: Fingerprint, other: Fingerprint) -> str:
    """With all else that a reader must have in the same way, since it differs between the sides."""
    parts = [f"ptxas {seen.ptxas}"] if seen.ptxas else []
    parts += [f"torch {seen.torch}"] if seen.torch != other.torch else []
    parts += [f"{name}={shlex.quote(x)}" for name, x in seen.variables.items() if other.variables.get(name) != x]
    return f"Triton {seen.triton} ({', '.join(parts)})" if parts else f"Triton {seen.triton}"


def _run(launches: Launches, text: str, *, together: bool) -> Sequence[CompletedProcess[str]]:
    """As a reader would: in a plain process, with nothing of attnbench. A user's own compile cache stays out of it."""
    file = launches.folder / _SCRIPT
    file.write_text(text, encoding="utf-8")

    def run(side: int) -> CompletedProcess[str]:
        environment = launches.sides[side].environment
        variables = local_variables(environment) | {"TRITON_CACHE_DIR": str(launches.folder / f"cache-{side}")}
        timeout = max(launches.timeout_s, _SHORTEST_TIMEOUT_S)
        try:
            return run_program([environment.python, _SCRIPT], variables, folder=launches.folder, timeout=timeout)
        except OSError as error:
            return CompletedProcess([], -1, "", str(error))

    return at_once(2, run, (GOOD, BAD)) if together else [run(GOOD), run(BAD)]


def _figure(side: int, done: CompletedProcess[str]) -> float:
    if done.returncode in (0, 1) and "Traceback" not in done.stderr:
        with contextlib.suppress(ValueError):  # a kernel may print too
            return float(done.stdout.rstrip().rpartition(" ")[2])
    raise NotReproduced(_ended(side, done))


def _shows(launches: Launches, test: script.Test, bad: CompletedProcess[str]) -> bool:
    """Any error exits with 1, so it must be the finding's."""
    if test.limit is not None:
        return "Traceback" not in bad.stderr
    wanted, said = (
        set(re.findall(r"[^\W\d]{3,}", x)) for x in (launches.regression.uncaught.reason.quoted, bad.stderr)
    )
    return len(wanted & said) >= _WORDS_REPEATED * len(wanted) if wanted else "Traceback" not in bad.stderr


def _ended(side: int, done: CompletedProcess[str]) -> Message:
    said = privacy.shareable(last_line(done.stderr) or last_line(done.stdout))
    return Explaining.OTHER_ENDING(side=SIDES[side], code=done.returncode, reason=said)


def _output(launches: Launches, done: CompletedProcess[str]) -> str:
    """It is meant to be published, so a path keeps only its part inside a package."""
    text = (done.stdout + (done.stderr if done.returncode else "")).replace(f"{launches.folder}/", "")
    return privacy.shareable(_ABOVE_A_PACKAGE.sub("", text)).strip()
