import json
from dataclasses import replace

import pytest

from attnbench._bisect.records import Mark
from attnbench._bisect.regression import Regression, regressions, same_cause
from attnbench._compare import cells
from attnbench._compare.findings import REGRESSIONS, Finding, Kind
from attnbench._compare.speed import Judge
from attnbench._model import storage
from attnbench._model.message import Message
from attnbench._model.result import Accuracy, Check, KernelEvidence, Status
from attnbench._model.run import Run
from attnbench._model.toolchain import Fingerprint
from attnbench._model.wording import Reason
from tests.bisect.world import CASE, failing, timed, working


def mark(good, bad, step, platform="cuda"):
    [finding] = cells.findings(good, bad, Judge(0.02, 1, gpu=platform != "cpu", interleaved=True))
    runs = [Run(Fingerprint(platform=platform), [result]) for result in (good, step)]
    return Regression(finding, good, bad).judge(runs).mark


def compiled(copies=8, spills=0, registers=100):
    kernel = KernelEvidence("fwd", registers=registers, spill_bytes=spills, instructions={"async_copy": copies})
    return working(evidence=[kernel])


def accurate(**errors):
    return working(accuracy={name: Accuracy(error, 1e-2, 0, 1, "", 0, 1 << 20) for name, error in errors.items()})


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("out of resource: shared memory (limit 101376)", "out of resource: shared memory (limit 99000)", True),
        ("Cannot access global X. Annotate it.", "Cannot access global X. Instantiate it as constexpr.", True),
        ("the keyword 'a' was given but is unrecognised", "the keyword 'a' was specified but is unrecognised", True),
        ("module 'tl' has no attribute 'a'", "module 'tl' has no attribute 'b'", False),
        ("type fp8e4 is not supported", "pass Pipeline failed", False),
    ],
)
def test_causes_on_one_line(one, other, same):
    assert same_cause(failing(one, location="k.py:3"), failing(other, location="k.py:3")) is same


def test_alike_causes_on_other_lines_differ():
    one, other = (failing(f"type {name} is not supported here", location=f"k.py:{name[-1]}") for name in ("e4", "e5"))
    assert not same_cause(one, other)


def test_a_refusal_of_an_added_case_is_the_error_that_a_step_sees():
    refused, raised = failing("no block pointers", Status.UNSUPPORTED), failing("no block pointers")
    assert mark(working(), refused, raised) is Mark.BAD
    assert mark(refused, failing("out is wrong", Status.WRONG), raised) is Mark.GOOD
    assert mark(working(), refused, failing("something else")) is Mark.SKIP


def test_an_assertion_is_one_cause_whether_it_aborts_or_is_raised():
    assert same_cause(failing("SIGABRT: Assertion `x' failed", Status.CRASH), failing("Assertion `x' failed"))


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (working(), Mark.GOOD),
        (working(checks=[Check.COMPILED]), Mark.GOOD),
        (working(checks=[Check.INTERPRETED]), Mark.SKIP),
        (failing(), Mark.BAD),
        (failing("something else"), Mark.SKIP),
        (failing("no such target", Status.UNAVAILABLE), Mark.SKIP),
    ],
)
def test_a_compile_error(step, expected):
    assert mark(working(), failing(), step) is expected


def test_a_wrong_result_is_not_fixed_by_going_unchecked():
    wrong = failing("out: error 0.5, over 0.01", Status.WRONG)
    assert mark(working(), wrong, working(checks=[Check.COMPILED])) is Mark.SKIP
    assert mark(working(), wrong, replace(wrong, reason="out: error 0.7, over 0.02")) is Mark.BAD
    assert mark(working(), wrong, replace(wrong, reason="dq: error 0.5, over 0.01")) is Mark.SKIP


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (compiled(copies=0), Mark.BAD),
        (compiled(spills=500), Mark.GOOD),
        (compiled(registers=200), Mark.GOOD),
        (working(), Mark.SKIP),
        (failing(), Mark.SKIP),
    ],
)
def test_only_the_first_loss_in_the_code_is_followed(step, expected):
    assert mark(compiled(), compiled(copies=0, spills=500), step) is expected


def test_spills_that_could_not_be_read_are_no_evidence():
    assert mark(compiled(), compiled(spills=500), compiled(spills=None, registers=None)) is Mark.SKIP


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (accurate(out=3e-3, dq=1e-3), Mark.BAD),
        (accurate(out=1.05e-3, dq=1e-3), Mark.GOOD),
        (accurate(out=1e-3, dq=4e-3), Mark.GOOD),
        (working(checks=[Check.COMPILED]), Mark.SKIP),
    ],
)
def test_accuracy_follows_one_tensor(step, expected):
    assert mark(accurate(out=1e-3, dq=1e-3), accurate(out=4e-3, dq=1e-3), step) is expected


@pytest.mark.parametrize(("megabytes", "expected"), [(10, Mark.GOOD), (2000, Mark.BAD), (None, Mark.SKIP)])
def test_memory(megabytes, expected):
    good, bad, step = (working(peak_memory_bytes=each and each << 20) for each in (10, 30, megabytes))
    assert mark(good, bad, step) is expected


@pytest.mark.parametrize("platform", ["cuda", "cpu"])
@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (timed(199, 201, 200), Mark.BAD),
        (timed(100, 101, 99), Mark.GOOD),
        (timed(105, 106, 105), Mark.GOOD),  # slower, and not the slowdown that is followed
        (timed(50, 51, 50), Mark.GOOD),
        (timed(80, 260, 120), Mark.SKIP),
    ],
)
def test_a_time_goes_with_the_nearer_end_or_is_no_evidence(step, expected, platform):
    assert mark(timed(100, 100, 100), timed(200, 200, 200), step, platform) is expected


def test_the_worst_regression_is_a_break_that_is_neither_known_nor_a_timeout():
    def finding(kind, cause, **fields):
        return Finding(kind, "triton", CASE, cause, **fields)

    findings = [
        finding(Kind.FIXED, "fixed"),
        finding(Kind.CODEGEN, "codegen"),
        finding(Kind.BROKE, "known", expected="reported"),
        finding(Kind.BROKE, "timeout", after=Status.TIMEOUT),
        finding(Kind.BROKE, "error", after=Status.ERROR),
    ]
    assert [each.cause for each in regressions(findings, REGRESSIONS)] == ["error", "timeout", "codegen"]
    assert [each.cause for each in regressions(findings, {Kind.CODEGEN, Kind.FIXED})] == ["codegen"]


def test_a_step_that_falls_back_as_the_bad_end_does_is_bad():
    fell_back = working(fallback="block pointers have been removed")
    assert mark(compiled(), fell_back, fell_back) is Mark.BAD
    assert mark(compiled(), fell_back, compiled()) is Mark.GOOD


def test_a_stored_fallback_is_known_by_its_cause_whatever_its_words():
    caught = Reason.CAUGHT(reason="block pointers have been removed")
    line = storage.result_line(working(fallback=Message("in other words", caught.template, caught.values)))
    [stored] = storage.run_from({"environment": {}, "results": [json.loads(line)]}).results
    assert stored.fallback == "in other words"
    assert mark(compiled(), stored, working(fallback=caught)) is Mark.BAD
    assert mark(compiled(), stored, working(fallback=Reason.CAUGHT(reason="no such call"))) is Mark.SKIP


def test_from_an_error_to_a_wrong_result_a_step_with_that_error_is_good():
    error, wrong = failing("no such call"), failing("out is off", Status.WRONG)
    steps = (error, wrong, failing("another fault"))
    assert [mark(error, wrong, step) for step in steps] == [Mark.GOOD, Mark.BAD, Mark.SKIP]


def test_a_cell_that_worked_and_fails_in_the_same_place_is_bad_in_any_words():
    bad = failing("property 'src' has no setter", location="k.py:51")
    reworded = failing("Cannot set attribute 'src' directly", location="k.py:51")
    assert mark(working(), bad, reworded) is Mark.BAD
    assert mark(working(), bad, replace(reworded, location="k.py:52")) is Mark.SKIP
    # Whatever the backend refuses has the launch's line.
    refused = replace(reworded, detail='File "site/triton/backends/nvidia/compiler.py", line 3, in make_cubin')
    assert mark(working(), bad, refused) is Mark.SKIP
