import shlex
from dataclasses import astuple
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from attnbench._compare.comparison import Rules, diff_runs
from attnbench._compare.findings import REGRESSIONS, Kind
from attnbench._model.result import Check, KernelEvidence, Status
from attnbench._model.run import Method
from attnbench._model.wording import Reason
from attnbench._report.blocks import Mark
from attnbench._report.overviews import matrix
from tests.model.builders import CASE, error, result, run
from tests.report.records import render_diff

OTHER = "2x16x2048x64-fp16-fwd"
PIPELINED = [KernelEvidence("fwd", instructions={"async_copy": 24, "wgmma": 8})]
STALLED = [KernelEvidence("fwd", instructions={"async_copy": 0, "wgmma": 8})]


def diff(before, after, rules=None, **new):
    return diff_runs([run("old", before), run("new", after, **{"triton": "3.9.0", **new})], rules or Rules())


def kinds(found):
    return [finding.kind.value for finding in found.findings]


def notes(found):
    return " ".join(found.comparisons[0].notes)


@pytest.mark.parametrize("status", [status.value for status in Status if status is not Status.OK])
def test_a_cell_that_stops_working_broke_and_the_reverse_is_fixed(status):
    working, failing = [result()], [result(status=status, reason="why")]
    assert (kinds(diff(working, failing)), diff(working, failing).verdict.exit_code) == (["broke"], 1)
    assert (kinds(diff(failing, working)), diff(failing, working).verdict.exit_code) == (["fixed"], 0)


def test_a_backend_that_was_never_declared_did_not_break():
    found = diff([result(), result("fa3")], [result(), result("fa3", status="unavailable")], declared=["triton"])
    assert (kinds(found), found.comparisons[0].coverage.in_one_run_only) == ([], 1)


def test_a_wrong_result_is_not_fixed_by_going_unchecked():
    assert kinds(diff([result(status="wrong")], [result(checks=[Check.COMPILED])])) == []


def test_green_means_checked():
    failing = [result(status="error")]
    assert diff(failing, failing).verdict.exit_code == 3
    assert diff([result()], [result(case=OTHER)]).verdict.exit_code == 3
    assert diff([result()], [result()], complete=False).verdict.exit_code == 3
    assert diff([result()], failing, complete=False).verdict.exit_code == 1


def test_cells_are_counted_by_their_weaker_side():
    both = [Check.COMPILED, Check.INTERPRETED]
    before = [result("a", times=[9]), result("b", checks=both), result("c", checks=both), result("d", status="oom")]
    found = diff(before, [*before[:2], result("c", checks=[Check.COMPILED]), before[3]])
    coverage = found.comparisons[0].coverage
    counts = (coverage.timed, coverage.compiled_and_interpreted, coverage.only_compiled, coverage.failing_on_both_sides)
    assert counts == (1, 1, 1, 1)
    assert "checked only on the first side" in notes(found)


def test_a_cell_that_one_side_skips_does_not_fail_on_both():
    coverage = diff([result(status="unsupported")], [result(status="error")]).comparisons[0].coverage
    assert (coverage.failing_or_skipped, coverage.failing_on_both_sides) == (1, 0)


def test_junit_fails_only_the_kinds_that_fail_the_diff():
    after = [result("a", status="error"), result("b", times=[200] * 3)]
    found = diff([result("a"), result("b", times=[100] * 3)], after, Rules(fail_on=frozenset({Kind.SLOWER})))
    failures = ElementTree.fromstring(render_diff(found, "junit")).iter("failure")
    assert [failure.get("type") for failure in failures] == ["slower"]


def test_findings_come_worst_first_and_one_cause_is_one_group():
    before = [result("slow", times=[100] * 3), result("a"), result("b"), result("b", OTHER)]
    broken = [result(name, case, "error", reason="gone") for name, case in (("a", CASE), ("b", CASE), ("b", OTHER))]
    found = diff(before, [result("slow", times=[150] * 3), *broken])
    assert [(group[0].kind.value, len(group)) for group in found.comparisons[0].groups] == [("broke", 3), ("slower", 1)]


@pytest.mark.parametrize(
    ("reasons", "groups"),
    [
        (("error A", "error B"), 2),
        ([Reason.INACCURATE(tensor="out", error=each, bound=each / 9, where=f"row {each}") for each in (1, 3)], 1),
    ],
)
def test_only_figures_are_left_out_of_a_shared_cause(reasons, groups):
    failed = [result(name, status="error", reason=reason) for name, reason in zip("ab", reasons, strict=True)]
    assert len(diff([result("a"), result("b")], failed).comparisons[0].groups) == groups


def test_a_wrong_cell_is_in_no_mean():
    wrong = result(case=OTHER, status="wrong", times=[1])
    found = diff([result(times=[100]), result(case=OTHER, times=[100])], [result(times=[100]), wrong])
    assert [(mean.cells, mean.ratio) for mean in found.comparisons[0].means] == [(1, 1.0)]


def test_times_from_another_gpu_give_no_verdict_unless_asked():
    sides = [result(times=[100] * 3)], [result(times=[200] * 3)]
    assert kinds(diff(*sides, device_id="b")) == []
    assert "different hosts or GPUs" in notes(diff(*sides, device_id="b"))
    assert kinds(diff(*sides, Rules(across_devices=True), device_id="b")) == ["slower"]


def test_another_timer_gives_a_warning_and_shifts_against_a_baseline():
    before, after = [result(times=[100]), result("fa3", times=[50])], [result(times=[90]), result("fa3", times=[25])]
    found = diff(before, after, Rules(baseline_backend="fa3"), method=Method("profiler"))
    assert kinds(found) == []
    assert "timed differently" in notes(found)
    assert [(mean.ratio, mean.relative) for mean in found.comparisons[0].means] == [
        pytest.approx((0.9, 1.8)),
        pytest.approx((0.5, 1.0)),
    ]


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (error(2e-4), error(3.3e-4), ["less_accurate"]),
        (error(2e-4), error(2.2e-4), []),
        (error(1e-9), error(1e-7), []),
        (error(2e-4, elements=128), error(3.3e-4, elements=128), []),
    ],
)
def test_only_a_clear_loss_of_accuracy_counts(before, after, expected):
    assert kinds(diff([result(accuracy={"out": before})], [result(accuracy={"out": after})])) == expected


@pytest.mark.parametrize(("before", "after", "expected"), [(8, 12, ["more_memory"]), (80, 82, []), (0, 1, [])])
def test_memory_must_grow_by_a_share_and_by_an_amount(before, after, expected):
    assert kinds(diff(*([result(peak_memory_bytes=mib << 20)] for mib in (before, after)))) == expected


def test_compiled_code_decides_only_where_no_time_does():
    assert kinds(diff([result(evidence=PIPELINED)], [result(evidence=STALLED)])) == ["codegen"]
    assert kinds(diff([result(evidence=PIPELINED, times=[99] * 3)], [result(evidence=STALLED, times=[99] * 3)])) == []
    [slower] = diff([result(evidence=PIPELINED, times=[99] * 3)], [result(evidence=STALLED, times=[300] * 3)]).findings
    assert "pipelin" in slower.evidence[0]


@pytest.mark.parametrize("time", [30, 300])
def test_a_backward_cells_time_is_not_laid_on_its_forward_kernel(time):
    def evidence(was_marked):
        old = [KernelEvidence("fwd", registers=100, untimed=was_marked), KernelEvidence("dq", registers=100)]
        new = [KernelEvidence("fwd", registers=200, untimed=True), KernelEvidence("dq", registers=150)]
        return (
            diff([result(evidence=old, times=[99] * 3)], [result(evidence=new, times=[time] * 3)]).findings[0].evidence
        )

    assert evidence(was_marked=True) == ["dq: registers 100 -> 150"]
    assert evidence(was_marked=False) == ["fwd: registers 100 -> 200", "dq: registers 100 -> 150"]


def test_a_backward_pass_that_launches_no_kernel_any_more_says_so():
    forward = KernelEvidence("fwd", untimed=True)
    before, after = (
        result(evidence=[forward, KernelEvidence("dq")], times=[99] * 3),
        result(evidence=[forward], times=[300] * 3),
    )
    assert diff([before], [after]).findings[0].evidence == ["dq: no longer launched"]


def test_targets_are_compared_each_with_its_own():
    before = [result(target=target) for target in ("", "sm80", "sm90")]
    found = diff(before, [*before[:2], result(status="error", target="sm90")])
    assert [finding.target for finding in found.findings] == ["sm90"]


def test_what_a_reader_must_know_is_announced():
    assert "identical" in notes(diff([result()], [result()], triton="3.6.0"))
    assert "identical" not in notes(diff([result()], [result()], triton="3.6.0", triton_hash="rebuilt"))
    assert "asks for Triton ==3.6.0" in notes(diff([result()], [result()], triton_required="==3.6.0"))


def test_fail_on_chooses_the_exit_code():
    sides = [result(times=[100] * 3)], [result(times=[200] * 3)]
    assert diff(*sides, Rules(fail_on=frozenset({Kind.BROKE}))).verdict.exit_code == 0
    assert diff(*reversed(sides), Rules(fail_on=frozenset({Kind.FASTER}))).verdict.exit_code == 1


@pytest.mark.parametrize(
    ("name", "before", "after", "expected"),
    [
        ("current", {}, {}, "current current"),
        ("current", {}, {"triton": "3.9.0"}, "current+triton==3.6.0 current+triton==3.9.0"),
        ("./v", {}, {"torch": "2.12.1+cu130"}, "./v+torch==2.11.0+triton==3.6.0 ./v+torch==2.12.1+triton==3.6.0"),
        ("current", {}, {"triton": "3.9.0", "triton_commit": "1a2b3c4"}, "current+triton==3.6.0 current"),
        (
            "triton-main@main+einops",
            {"builds": {"triton": "1a2b3c4"}},
            {"builds": {"triton": "5d6e7f8"}, "triton": "3.9.0"},
            "triton-main@1a2b3c4+einops triton-main@5d6e7f8+einops",
        ),
        (
            "docker:a",
            {"image": "sha256:1a"},
            {"image": "sha256:2b", "triton": "3.9.0"},
            "docker:sha256:1a docker:sha256:2b",
        ),
    ],
)
def test_the_command_tells_apart_two_toolchains_of_one_name(name, before, after, expected):
    runs = [run(name, [result()], **before), run(name, [result(status="error")], **after)]
    assert diff_runs(runs, Rules()).findings[0].command.startswith(f"attnbench compare {expected} --backend")


def test_the_command_keeps_odd_names_as_single_words():
    runs = [run("a b", [result("k")]), run("$(x)", [result("k", status="error")])]
    for each in runs:
        each.kernel_arguments = {"k": "my dir/k;.py"}
    words = shlex.split(diff_runs(runs, Rules()).findings[0].command)
    assert words == ["attnbench", "compare", "a b", "$(x)", "--kernel", "my dir/k;.py", "--case", CASE]


def test_the_matrix_shows_a_break_that_was_fixed():
    runs = [run(name, [result(status=status)]) for name, status in (("a", "ok"), ("b", "crash"), ("c", "ok"))]
    assert matrix(diff_runs(runs, Rules())) == {
        "triton": [Mark("ok", "good"), Mark("crash", "bad"), Mark("ok", "good")]
    }


def test_the_matrix_says_where_numerics_went_unchecked():
    runs = [run("a", [result(checks=[Check.COMPILED], unchecked="no libdevice")]), run("b", [result(status="wrong")])]
    assert matrix(diff_runs(runs, Rules())) == {"triton": [Mark("ok (only compiled)", "good"), Mark("wrong", "bad")]}


cells = st.dictionaries(
    st.tuples(st.sampled_from("ab"), st.sampled_from([CASE, OTHER])),
    st.tuples(st.sampled_from(Status), st.lists(st.floats(1, 1e6), max_size=6)),
).map(lambda found: [result(*key, status.value, times) for key, (status, times) in found.items()])


@settings(max_examples=150, derandomize=True, deadline=None)
@given(cells, cells)
def test_no_cell_is_lost_and_a_run_never_regresses_against_itself(before, after):
    assert not {finding.kind for finding in diff(before, before).findings} & REGRESSIONS
    counted = sum(astuple(diff(before, after).comparisons[0].coverage))
    assert counted == len({(each.backend, each.case) for each in before + after})
    worked = [each for each in diff(before, after).findings if each.kind is Kind.BROKE and each.before is Status.OK]
    assert len(worked) <= kinds(diff(after, before)).count("fixed")


def compiled_in(seconds, **fields):
    return [result(evidence=[KernelEvidence("fwd", compile_s=seconds, **fields)])]


@pytest.mark.parametrize(
    ("was", "now", "grew"), [(1.0, 3.5, True), (1.4, 3.3, False), (0.1, 0.9, False), (None, 9.0, False)]
)
def test_a_clear_growth_of_compile_time_is_a_finding(was, now, grew):
    found = diff(compiled_in(was, compiled_again=True), compiled_in(now, compiled_again=True))
    assert [each.cause for each in found.findings] == ["fwd: compile time 1.0 s -> 3.5 s"] * grew
    assert found.verdict.exit_code == 0


@pytest.mark.parametrize(("now", "grew"), [(2.9, False), (4.3, True)])
def test_a_compile_time_that_is_not_confirmed_must_grow_twice_as_much(now, grew):
    assert kinds(diff(compiled_in(0.7), compiled_in(now))) == ["slower_compile"] * grew
    assert kinds(diff(compiled_in(0.7), compiled_in(now, compiled_again=True))) == ["slower_compile"] * grew
    apart = diff(compiled_in(0.7, compiled_again=True), compiled_in(now, compiled_again=True), comparison="another")
    assert kinds(apart) == ["slower_compile"] * grew


def test_a_slower_compile_fails_only_if_asked_and_needs_one_machine_and_one_config():
    asked = Rules(fail_on=frozenset({Kind.SLOWER_COMPILE}))
    assert diff(compiled_in(1.0), compiled_in(9.0), asked).verdict.exit_code == 1
    assert diff(compiled_in(1.0), compiled_in(9.0), asked, device_id="b").findings == []
    assert diff(compiled_in(1.0), compiled_in(9.0, autotuned=True, config={"BM": "256"}), asked).findings == []
