"""Replays comparisons of Triton 3.6 with 3.9 and main, recorded on GPUs. Only their paths were shortened."""

import dataclasses
from pathlib import Path

import pytest

from attnbench._cli.main import main
from attnbench._compare.comparison import Rules, diff_runs
from attnbench._compare.findings import Kind
from attnbench._model.storage import load_run

ROOT = Path(__file__).parents[2]
RECORDED = ROOT / "tests" / "fixtures" / "h200"
CONTROLS = {"naive", "sdpa_flash", "sdpa_efficient", "sdpa_cudnn"}


def files(prefix):
    return [RECORDED / f"{prefix}-{version}.json" for version in ("3.6", "3.9")]


@pytest.fixture(scope="module")
def diff():
    return diff_runs([load_run(path) for path in files("all-backends")], Rules())


def test_block_pointers_broke_for_one_cause_and_triton_is_the_suspect(diff):
    group = diff.comparisons[0].groups[0]
    assert {(finding.kind, finding.backend) for finding in group} == {(Kind.BROKE, "block_ptr")}
    assert {(each.case.head_dim, each.case.causal) for each in group} == {
        (d, c) for d in (64, 128) for c in (False, True)
    }
    assert group[0].cause.endswith("(block_ptr.py:19)")
    assert group[0].suspect.startswith("triton (likely")
    assert diff.verdict.exit_code == 1


def test_flex_backward_slowed_and_no_control_moved(diff):
    slower = {(each.backend, each.case.id) for each in diff.findings if each.kind is Kind.SLOWER}
    assert {("flex", "2x16x3072x64-bf16-bwd"), ("flex", "2x16x3072x64-bf16-bwd-causal")} <= slower
    assert {each.kind for each in diff.findings if each.backend in CONTROLS} <= {Kind.INCONCLUSIVE}


def test_a_slowdown_of_three_percent_added_to_the_samples_is_found():
    before, after = map(load_run, files("all-backends"))
    after.results = [each for each in after.results if each.backend in CONTROLS and each.time_us > 100]
    for result in after.results:
        result.rounds = [dataclasses.replace(r, samples_us=[1.03 * us for us in r.samples_us]) for r in result.rounds]
    kinds = [finding.kind for finding in diff_runs([before, after], Rules()).findings]
    # These cells stopped at three rounds, being unchanged; a live comparison would take more of those left open.
    assert len(kinds) == len(after.results) >= 32
    assert set(kinds) <= {Kind.SLOWER, Kind.INCONCLUSIVE}
    assert kinds.count(Kind.SLOWER) >= 0.75 * len(kinds)


def test_the_readme_shows_what_is_printed(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    folder = RECORDED.with_name("h100")
    assert main(["diff", str(folder / "bundled.json"), str(folder / "main.json")]) == 1
    assert capsys.readouterr().out in (ROOT / "README.md").read_text()


def test_the_manual_shows_the_verdict_that_is_printed(capsys):
    assert main(["diff", *map(str, files("triton"))]) == 1
    assert capsys.readouterr().out.splitlines()[-1] in (ROOT / "docs" / "verdicts.md").read_text().splitlines()
