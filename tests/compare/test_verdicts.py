"""Green means checked: the exit code and the last line, through the command as CI runs it."""

import json
import shlex
from dataclasses import replace

import pytest

from attnbench._cli.main import main
from attnbench._model import storage
from attnbench._model.case import parse_case
from attnbench._model.message import Message
from attnbench._model.result import Check, Status
from attnbench._model.run import Method
from attnbench._model.wording import Note, Reason
from tests.model.builders import CASE, result, run

OTHER = "2x16x2048x64-fp16-fwd"
SMALL = "2x2x256x64-fp16-fwd"
KEYLESS = "2x4x9x64-fp16-fwd-q_lens=9+1-kv_lens=9+0"
GOOD = result("control", times=[100] * 5, inputs_hash="i", outputs_hash="o")
COMPILED = result(target="sm90", checks=[Check.COMPILED], unchecked="no libdevice")
INTERPRETED = result(target="sm90", checks=[Check.COMPILED, Check.INTERPRETED], inputs_hash="i", outputs_hash="o")
REDUCED = replace(INTERPRETED, checked_case=parse_case(SMALL))


@pytest.fixture
def command(tmp_path, capsys):
    def call(name, runs, *flags):
        files = [tmp_path / f"{number}.json" for number in range(len(runs))]
        for file, each in zip(files, runs, strict=True):
            file.write_text(storage.run_text(each))
        code = main([name, *map(str, [*files, *flags])])
        return code, capsys.readouterr().out

    return call


@pytest.fixture
def diff(command):
    """The exit code, and the last line."""

    def call(before, after, *flags, kernel="", **new):
        runs = [run("old", before), run("new", after, **{"triton": "3.9.0", **new})]
        for each in runs:
            each.kernel_arguments = {kernel: f"{kernel}.py"} if kernel else {}
        code, out = command("diff", runs, *flags)
        return code, out.splitlines()[-1]

    return call


def test_a_green_verdict_says_what_it_rests_on(diff):
    assert diff([GOOD], [GOOD], "--require", "numerics,timing,all-cells") == (
        0,
        "No regression. Checked: numerics of 1 cell, times of 1 cell.",
    )


def test_a_green_verdict_says_what_a_kernels_file_changed_about_its_checks(diff, command):
    own = [Note.OWN_REFERENCE(), Note.PREPARED(function="prepare")]
    before, after = (replace(GOOD, notes=[*own, Note.OWN_TOLERANCE(tolerance=each)]) for each in (0.05, 0.2))
    assert diff([before], [after])[1].endswith(f" For control: {'; '.join([*before.notes, after.notes[-1]])}.")
    _, out = command("report", [run("new", [after])])
    assert f"For control: {'; '.join(after.notes)}." in out.splitlines()[-1]


def test_a_green_verdict_names_what_a_kernel_declares_and_always_turned_down(diff):
    def refused(options, reason):
        return replace(GOOD, case=parse_case(f"{SMALL}-{options}"), status=Status.UNSUPPORTED, reason=reason, rounds=[])

    cells = [
        replace(GOOD, case=parse_case(f"{SMALL}-page=16-softcap=10")),
        refused("softcap=10", Reason.ONLY_PAGED()),
        refused("page=16-sinks", Message("AssertionError: no sinks yet")),
        refused("alibi", Reason.NOT_CLAIMED(features="alibi")),
    ]
    code, line = diff(cells, cells, kernel="control")
    assert (code, line.rpartition(". ")[2]) == (0, "control ran no case with sinks.")


@pytest.mark.parametrize("was", ["unsupported", "unavailable", "error", "crash", "timeout", "oom"])
def test_a_cell_that_is_wrong_and_was_not_broke(diff, was):
    code, line = diff([GOOD, result(status=was)], [GOOD, result(status="wrong")])
    assert (code, line.partition(".")[0]) == (1, "Regression: 1 broke")


def test_it_broke_even_where_the_baseline_never_had_the_backend(command):
    runs = [
        run("old", [GOOD, result(status="unavailable")], declared=["control"]),
        run("new", [GOOD, result(status="wrong")]),
    ]
    code, out = command("diff", runs, "--format", "json")
    [finding] = json.loads(out)["findings"]
    assert (code, finding["kind"], finding["before"]) == (1, "broke", "unavailable")
    assert "may never have been right" in finding["suspect"]


def test_a_cell_that_fails_on_both_sides_is_named_with_its_cause(diff):
    cells = [GOOD, result("mine", status="error", reason="no such thing")]
    code, line = diff(cells, cells)
    assert code == 0
    assert line.startswith("Not all cells work, though none broke: 1 failing. Failing: mine (error: no such thing).")
    assert diff(cells, cells, "--fail-on", "failing")[0] == 1
    assert diff(cells, cells, "--require", "all-cells")[0] == 3


@pytest.mark.parametrize(("kinds", "slower_code"), [("failing", 1), ("failing,codegen", 0), ("failing,none", 0)])
def test_to_fail_on_old_failures_never_lets_a_new_one_pass(diff, kinds, slower_code):
    assert diff([GOOD], [result("control", status="error")], "--fail-on", kinds)[0] == 1
    assert diff([GOOD], [result("control", times=[200] * 5)], "--fail-on", kinds)[0] == slower_code


@pytest.mark.parametrize("status", ["error", "wrong", "unsupported", "unavailable"])
def test_a_kernel_with_no_working_cell_gives_no_verdict_unless_it_is_known(diff, write, status):
    cells = [GOOD, result("mine", status=status, reason="why")]
    code, line = diff(cells, cells, kernel="mine")
    assert code == 3
    assert line.startswith("No verdict: no cell of mine works in any environment")
    known = write("known.toml", '[[known]]\nbackend = "mine"\nreason = "being ported"\n')
    assert diff(cells, cells, "--known", known, kernel="mine")[0] == 0
    assert diff([*cells, result("mine", OTHER)], [*cells, result("mine", OTHER)], kernel="mine")[0] == 0


def test_a_known_kernel_alone_passes_and_is_no_reason_to_fail(diff, write):
    cells, known = [result("mine", status="error")], write("known.toml", '[[known]]\nbackend = "mine"\nreason = "r"\n')
    assert diff(cells, cells, "--known", known, "--fail-on", "failing", kernel="mine") == (
        0,
        "No new regression: 1 known.",
    )


@pytest.mark.parametrize(
    ("before", "after", "options", "words", "requirement"),
    [
        ([COMPILED], [COMPILED], {}, "numerics of 1 cell (only compiled)", "numerics"),
        ([INTERPRETED], [COMPILED], {}, "numerics of 1 cell (only compiled in new)", "numerics"),
        ([result(status="wrong", target="sm90")], [COMPILED], {}, "numerics of 1 cell (only compiled)", "numerics"),
        ([REDUCED], [REDUCED], {}, "the true shape of 1 cell (interpreted at a smaller shape)", "numerics"),
        ([INTERPRETED], [INTERPRETED], {}, "times of 1 cell (no GPU)", "timing"),
        (
            [result(fallback="caught")],
            [result(fallback="caught")],
            {},
            "a Triton kernel of 1 cell (the host",
            "numerics",
        ),
        ([result(status="error")], [result(times=[9])], {}, "times of 1 cell (not timed in old)", "timing"),
        ([result(times=[9])], [result()], {}, "times of 1 cell (not timed in new)", "timing"),
        ([], [], {"device_id": "b"}, "times of 1 cell (the runs are from different hosts or GPUs)", "timing"),
        ([], [], {"method": Method("graph")}, "times of 1 cell (the runs were timed differently)", "timing"),
        ([result(), result(case=OTHER)], [], {}, "2 cells (missing in new)", "all-cells"),
        ([], [result()], {}, "1 cell (missing in old)", "all-cells"),
        ([result()], [result(status="unavailable")], {"declared": ["control"]}, "1 cell (missing in new)", "all-cells"),
        ([result(status="unavailable")], [result(status="unavailable")], {}, "1 cell (unavailable)", "all-cells"),
    ],
)
def test_what_was_not_checked_is_said_and_can_be_required(diff, before, after, options, words, requirement):
    sides = [GOOD, *before], [GOOD, *after]
    code, line = diff(*sides, **options)
    assert code == 0
    assert words in line.partition("Not checked: ")[2]
    code, line = diff(*sides, "--require", requirement, **options)
    assert code == 3
    assert line.startswith(f"No verdict: --require {requirement} is not met by")
    assert CASE in line


def test_a_regression_outranks_a_requirement(diff):
    assert diff([GOOD, COMPILED], [result("control", status="error"), COMPILED], "--require", "numerics")[0] == 1


def test_an_unknown_requirement_is_refused(capsys):
    assert main(["diff", "a.json", "b.json", "--require", "numeric"]) == 2
    assert "Did you mean 'numerics'" in capsys.readouterr().err


def test_only_what_ran_on_the_device_is_bitwise_equal(command):
    cells = [GOOD, REDUCED, replace(INTERPRETED, backend="other")]
    _, out = command("diff", [run("a", cells), run("b", cells)], "--format", "json")
    assert json.loads(out)["comparisons"][0]["bitwise_equal"] == 1


@pytest.mark.parametrize(
    ("cell", "opening"),
    [
        (INTERPRETED, "Passed: 2 ok."),
        (result(status="unsupported"), "Passed: 1 ok, 1 unsupported."),
        (REDUCED, "No failure in what was checked: 2 ok."),
        (COMPILED, "No failure in what was checked: 2 ok."),
        (result(status="unavailable"), "No failure in what was checked: 1 ok, 1 unavailable."),
        (result(status="wrong"), "Failed: 1 wrong (triton), 1 ok."),
        (result("cudnn", KEYLESS, "wrong"), "No new failure: 1 wrong (cudnn), 1 ok; 1 known."),
        (result("cudnn", KEYLESS, "crash"), "Failed: 1 crash (cudnn), 1 ok."),
        (result("cudnn", CASE, "wrong"), "Failed: 1 wrong (cudnn), 1 ok."),
    ],
)
def test_a_run_has_passed_only_if_its_numerics_were_checked(command, cell, opening):
    assert command("report", [run("one", [GOOD, cell])])[1].splitlines()[-1].startswith(opening)


@pytest.mark.parametrize(("was", "code"), [("wrong", 0), ("unsupported", 0), ("ok", 1)])
def test_a_shipped_known_failure_does_not_excuse_its_own_return(diff, was, code):
    sides = [GOOD, result("cudnn", KEYLESS, was)], [GOOD, result("cudnn", KEYLESS, "wrong")]
    assert diff(*sides, "--fail-on", "failing")[0] == code


@pytest.mark.parametrize(
    ("name", "version", "told"),
    [("triton-main", "3.8.0", True), ("triton-main", "3.10.0", False), ("triton-main@abc1234", "3.8.0", False)],
)
def test_a_main_that_is_older_than_the_release_says_so(command, name, version, told):
    runs = [run("pytorch", [GOOD], triton="3.9.0"), run(name, [GOOD], triton=version, builds={"triton": "abc1234"})]
    for order in (runs, runs[::-1]):
        assert ("`attnbench env lock --upgrade triton-main`" in command("diff", order)[1].splitlines()[-1]) is told


@pytest.mark.parametrize(
    ("name", "version", "noted"),
    [("triton-3.6", "3.6.0", False), ("triton-3.6+triton==3.7.1", "3.7.1", True), ("pytorch+./t", "3.6.0", True)],
)
def test_a_preset_is_not_warned_of_its_own_triton(command, name, version, noted):
    one = run(name, [GOOD], triton=version, triton_required="~=3.9.0", lock_hash="h")
    assert ("asks for Triton" in command("report", [one])[1]) is noted


def test_a_plugin_whose_name_starts_with_triton_keeps_its_version(command):
    runs = [run(version, [GOOD], backends={"triton_paged": version, "triton_tma": version}) for version in "12"]
    [comparison] = json.loads(command("diff", runs, "--format", "json")[1])["comparisons"]
    assert comparison["differences"] == [{"part": "triton_paged", "before": "1", "after": "2"}]


@pytest.mark.parametrize(
    ("time_us", "flags"),
    [(101.5, "--threshold 0.5"), (50, "--fail-on faster"), (150, "")],
)
def test_a_findings_command_has_the_flags_that_it_depends_on(command, time_us, flags):
    runs = [run("a", [result(times=[1000] * 9)]), run("b", [result(times=[10 * time_us] * 9)])]
    code, out = command("diff", runs, "--format", "json", *shlex.split(flags))
    assert code == 1
    assert (
        json.loads(out)["findings"][0]["command"]
        == f"attnbench compare a b --backend triton --case {CASE} {flags}".strip()
    )


def test_a_report_that_goes_to_a_file_leaves_its_verdict_in_the_log(tmp_path, capsys):
    (file := tmp_path / "run.json").write_text(storage.run_text(run("one", [GOOD])))
    assert main(["diff", str(file), str(file), "--out", str(tmp_path / "diff.xml")]) == 0
    assert capsys.readouterr().err == "No regression. Checked: numerics of 1 cell, times of 1 cell.\n"


@pytest.mark.parametrize(
    ("before", "complete", "code"),
    [([], True, 1), ([], False, 3), ([result(status="wrong", target="sm80")], True, 0)],
    ids=["not selected", "cut short", "wrong for another target"],
)
def test_a_wrong_cell_that_the_baseline_lacks_broke(command, before, complete, code):
    after = [result(status="wrong", target=target) for target in ("sm80", "sm90")]
    assert command("diff", [run("old", [GOOD, *before], complete=complete), run("new", [GOOD, *after])])[0] == code


def test_a_wrong_cell_does_not_vanish_by_going_unchecked(diff):
    code, line = diff(
        [GOOD, result(status="wrong", reason="why", target="sm90")], [GOOD, COMPILED], "--fail-on", "failing"
    )
    assert (code, "Failing: triton (wrong: why)." in line) == (1, True)


def test_a_kernel_that_works_in_the_third_environment_has_a_verdict(command):
    runs = [
        run(name, [GOOD, result("mine", status=status)])
        for name, status in zip("abc", ("error", "error", "ok"), strict=True)
    ]
    for each in runs:
        each.kernel_arguments = {"mine": "mine.py"}
    assert command("diff", runs)[0] == 0
