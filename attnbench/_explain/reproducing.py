"""A reproducer: the smallest case that still shows the finding, as a script that was run on both sides."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from subprocess import CompletedProcess

from attnbench import _privacy as privacy
from attnbench._compare.findings import Kind
from attnbench._explain import faults, script
from attnbench._explain.faults import Fault, Symptom
from attnbench._explain.launches import BAD, GOOD, Launches
from attnbench._explain.records import Reproducer
from attnbench._model.case import Case
from attnbench._model.launch import Launch
from attnbench._model.message import Message
from attnbench._model.result import Status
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
# Of the launch's slowdown, on a log scale, that a smaller case and the script must keep.
_KEPT = 0.5
# Of the way between the two times, that a script's limit must keep from either.
_MARGIN = 0.3


class NotReproduced(Exception):
    """Its argument is a `Message` that says why."""


def reproduce(launches: Launches, fault: Fault) -> Reproducer:
    if fault.symptom is Symptom.NOT_RUN and launches.regression.bad.status is Status.WRONG:
        raise NotReproduced(Explaining.NEEDS_REFERENCE())
    if fault.symptom in (Symptom.NOT_COMPILED, Symptom.WORSE_CODE) and launches.arch not in TARGETS:
        raise NotReproduced(Explaining.NO_TARGET(arch=launches.arch))
    case = launches.regression.finding.case
    for smaller in () if launches.of_program else _smaller(case, fault):
        found, _ = faults.find(launches, launches.record(smaller))
        for same in (each for each in found if _is_like(each, fault)):
            with contextlib.suppress(NotReproduced):
                return _confirmed(launches, same, smaller)
    return _confirmed(launches, fault, case)


def _smaller(case: Case, fault: Fault) -> Iterator[Case]:
    """The smallest first. A kernel's time needs its loop as long as it is, and enough programs to fill the GPU."""
    if fault.symptom is not Symptom.SLOWER:
        yield from {reduction.reduced(case)} - {case}
    elif not case.q_lens and not case.kv_lens:
        yield from (replace(case, batch=batch) for batch in sorted({1, case.batch // 4} - {0, case.batch}))


def _is_like(one: Fault, other: Fault) -> bool:
    if one.change and other.change and one.change.ratio < other.change.ratio**_KEPT:
        return False
    one_loss, other_loss = ([loss.part("reason").template for loss in each.losses[:1]] for each in (one, other))
    return (one.bad.kernel, one.symptom, one_loss) == (other.bad.kernel, other.symptom, other_loss)


def _confirmed(launches: Launches, fault: Fault, case: Case) -> Reproducer:
    """Where the sides launch it differently, only one of the two launches may show it."""
    if (fault.good.code, fault.good.config) != (fault.bad.code, fault.bad.config):
        with contextlib.suppress(NotReproduced):
            return _of_launch(launches, fault, fault.good, case)
    return _of_launch(launches, fault, fault.good if fault.symptom is Symptom.NOT_RUN else fault.bad, case)


def _of_launch(launches: Launches, fault: Fault, launch: Launch, case: Case) -> Reproducer:
    test = _timed(launch, fault.change.before_us, fault.change.after_us) if fault.change else _test(launches, fault)
    text = _text(launches, fault, launch, test)
    good, bad = _run(launches, text, together=bool(test.target))
    if fault.change and test.limit:
        good_us, bad_us = _figure(GOOD, good), _figure(BAD, bad)
        if bad_us <= good_us * fault.change.ratio**_KEPT:
            raise NotReproduced(Explaining.NOT_SLOWER(before=f"{good_us:g}", after=f"{bad_us:g}"))
        if not _MARGIN < math.log(test.limit / good_us) / math.log(bad_us / good_us) < 1 - _MARGIN:
            test = _timed(launch, good_us, bad_us)  # the script has its own timer and values
            text = _text(launches, fault, launch, test)
            good, bad = _run(launches, text, together=False)
    if good.returncode:
        raise NotReproduced(_ended(GOOD, good))
    if bad.returncode != 1 or not _shows(launches, test, bad):
        raise NotReproduced(_ended(BAD, bad))
    outputs = (_output(launches, good), _output(launches, bad))
    return Reproducer(text, launch.kernel, case.id, not test.target, outputs)


def _timed(launch: Launch, good_us: float, bad_us: float) -> script.Test:
    return script.takes_at_most(round(math.sqrt(good_us * bad_us), 1), launch)


def _test(launches: Launches, fault: Fault) -> script.Test:
    if fault.symptom is Symptom.NOT_RUN:
        return script.runs()
    if fault.symptom is Symptom.NOT_COMPILED:
        return script.compiles(TARGETS[launches.arch], aborts=launches.regression.bad.status is Status.CRASH)
    assert fault.before and fault.after
    return script.keeps_code(TARGETS[launches.arch], fault.losses[0], fault.before, fault.after)


def _text(launches: Launches, fault: Fault, launch: Launch, test: script.Test) -> str:
    finding, (good, bad) = launches.regression.finding, (side.probe.fingerprint for side in launches.sides)
    cause = (
        Explaining.IS_SLOWER()
        if finding.kind is Kind.SLOWER
        else next(iter(fault.losses), launches.regression.bad.reason)
    )
    sides = {"good": _toolchain(good.triton, good.ptxas), "bad": _toolchain(bad.triton, bad.ptxas)}
    needs = Explaining.NEEDS_NO_GPU(arch=launches.arch) if test.target else Explaining.NEEDS_THIS_GPU(device=bad.device)
    heading = [cause, Explaining.EXITS(**sides), needs]
    try:
        return script.write(launch, fault.good if launch is fault.bad else fault.bad, test, heading, launches.folders)
    except script.TooLarge:
        raise NotReproduced(Explaining.TOO_LARGE()) from None


def _toolchain(triton: str, ptxas: str) -> str:
    return f"Triton {triton} (ptxas {ptxas})" if ptxas else f"Triton {triton}"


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

    with ThreadPoolExecutor(2 if together else 1) as pool:
        return list(pool.map(run, (GOOD, BAD)))


def _figure(side: int, done: CompletedProcess[str]) -> float:
    if done.returncode not in (0, 1) or "Traceback" in done.stderr or not done.stdout:
        raise NotReproduced(_ended(side, done))
    return float(done.stdout.split()[-1])


def _shows(launches: Launches, test: script.Test, bad: CompletedProcess[str]) -> bool:
    """Any error exits with 1, so it must be the finding's."""
    if test.limit is not None:
        return "Traceback" not in bad.stderr
    wanted, said = (set(re.findall(r"[^\W\d]{3,}", x)) for x in (launches.regression.bad.reason.quoted, bad.stderr))
    return len(wanted & said) >= _WORDS_REPEATED * len(wanted) if wanted else "Traceback" not in bad.stderr


def _ended(side: int, done: CompletedProcess[str]) -> Message:
    said = privacy.shareable(last_line(done.stderr) or last_line(done.stdout))
    return Explaining.OTHER_ENDING(side=("good", "bad")[side], code=done.returncode, reason=said)


def _output(launches: Launches, done: CompletedProcess[str]) -> str:
    """It is meant to be published, so a path keeps only its part inside a package."""
    text = (done.stdout + (done.stderr if done.returncode else "")).replace(f"{launches.folder}/", "")
    return privacy.shareable(_ABOVE_A_PACKAGE.sub("", text)).strip()
