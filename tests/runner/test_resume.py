import json
import signal
from dataclasses import replace

import pytest

from attnbench._errors import InputError
from attnbench._model import storage
from attnbench._model.result import Check, Result, Status
from attnbench._model.run import Method, ShardDevice
from attnbench._model.wording import Reason
from attnbench._runner import resuming, run_files
from attnbench._runner.rounds import Schedule
from attnbench._runner.run_writer import RunWriter
from tests.runner.interruptions import LONG, SELECTION, SHORT, gated, timed, unfinished


@pytest.fixture
def saved(tmp_path):
    def save(*runs):
        paths = [tmp_path / f"{number}.json" for number in range(len(runs))]
        for path, run in zip(paths, runs, strict=True):
            if run:
                path.write_text(storage.run_text(run))
        return paths

    return save


def test_a_round_that_one_side_missed_is_dropped_from_the_other(saved):
    old, new = resuming.load(saved(unfinished(timed(SHORT, 0, 1), timed(LONG, 0)), unfinished(timed(SHORT, 0))))
    assert old.results == [timed(SHORT, 0), timed(LONG)]
    assert new.results == [timed(SHORT, 0)]


def test_a_side_that_failed_takes_no_round_from_the_other(saved):
    wrong = Result("naive", SHORT, Status.WRONG, "off", checks=[Check.EXECUTED])
    old, new = resuming.load(saved(unfinished(timed(SHORT, 0)), unfinished(wrong)))
    assert (old.results, new.results) == ([timed(SHORT, 0)], [wrong])


def test_a_crash_stays_unless_the_interruption_made_it(saved):
    real, ended = (
        Result("naive", SHORT, Status.CRASH, Reason.DIED(how="SIGSEGV")),
        Result("naive", LONG, Status.CRASH, Reason.DIED(how="SIGTERM")),
    )
    [run] = resuming.load(saved(unfinished(real, ended, comparison="")))
    assert run.results == [real]


def test_only_open_cells_get_more_rounds():
    schedule = Schedule(sides=2, rounds=0, gpu=True, threshold=0.02)
    assert not schedule.is_met([timed(SHORT, 0, 1), timed(SHORT, 0, 1)], 1)
    assert schedule.is_met([timed(SHORT, 0, 1, 2), timed(SHORT, 0, 1, 2)], 1)
    close = [timed(SHORT, *range(5)), timed(SHORT, *range(5), time_us=102.1)]
    assert schedule.is_met(close, 1)
    assert not schedule.is_met(close, 10_000)


@pytest.mark.parametrize(
    ("runs", "message"),
    [
        ([unfinished(timed(SHORT)), None], "1.json is missing"),
        ([unfinished(timed(SHORT)), unfinished(comparison="other")], "not from one comparison"),
        ([unfinished(timed(SHORT))], "one side of a comparison"),
    ],
)
def test_files_that_do_not_belong_together_are_refused(saved, runs, message):
    with pytest.raises(InputError, match=message):
        resuming.load(saved(*runs))


@pytest.mark.parametrize(
    ("then", "message"),
    [
        (unfinished(triton="3.6.0"), "triton was 3.6.0"),
        (unfinished(device_id="b"), r"device was H100 \(b\), and is H100 \(a\)"),
        (unfinished(kernel_sources={"naive": "old"}), "source of naive"),
        (unfinished(backends={"naive": "1"}), "naive was 1, and is 2"),
        (replace(unfinished(), method=Method(warm_l2=True)), "the method"),
        (replace(unfinished(), cards=[ShardDevice("H100", "a"), ShardDevice("H100", "b")]), "--devices"),
    ],
)
def test_what_changed_since_is_named(then, message):
    with pytest.raises(InputError, match=message):
        resuming.require_same(then, unfinished(kernel_sources={"naive": "new"}, backends={"naive": "2"}))


def test_a_selection_that_would_drop_results_is_refused():
    with pytest.raises(InputError, match=f"holds naive {LONG}"):
        resuming.require_planned(unfinished(timed(LONG)), {"naive": [SHORT]}, ["sm90"])


def test_starting_afresh_keeps_a_copy_of_an_interrupted_run(saved):
    [path], said = saved(unfinished(timed(SHORT))), []
    run_files.make_way(path, said.append)
    assert storage.load_run(path.with_name(".0.json.interrupted")).results == [timed(SHORT)]
    assert ".0.json.interrupted" in said[0]


def test_a_large_file_is_saved_less_often_and_loses_nothing(saved, monkeypatch):
    monkeypatch.setattr("attnbench._runner.run_writer._LARGE_BYTES", 0)
    monkeypatch.setattr("attnbench._runner.run_writer._REST_FACTOR", 1e9)
    [path] = saved(None)
    writer = RunWriter(unfinished(), path)
    writer.record(timed(SHORT))
    writer.record(timed(LONG))
    assert len(storage.load_run(path).results) == 1
    writer.flush()
    assert len(storage.load_run(path).results) == 2


def test_out_does_not_replace_a_file_that_is_no_run(attnbench, write):
    notes = write("notes.json", '{"mine": true}')
    refused = attnbench("run", "--out", notes)
    assert (refused.code, notes.read_text()) == (2, '{"mine": true}')
    assert "no run file" in refused.err


@pytest.mark.integration
def test_an_interrupted_comparison_is_continued_and_nothing_is_redone(attnbench, tmp_path):
    # The backend that is named first is checked and timed before the kernel is called.
    command = ["compare", "pytorch", "pytorch", "--backend", "naive", *SELECTION, "--rounds", "2", "--format", "json"]
    with gated(tmp_path, *command) as first:
        first.next_waiter()
        first.process.send_signal(signal.SIGTERM)
        code, _, err = first.end()
        first.open()
    [folder] = (tmp_path / "attnbench-runs").iterdir()
    assert code == 130
    assert f"--resume --runs attnbench-runs/{folder.name}" in err
    before = [storage.load_run(path) for path in sorted(folder.iterdir())]
    assert [len(run.results) for run in before] == [3, 2]

    resumed = attnbench(*command, "--resume", "--fail-on", "broke")
    assert resumed.code == 0, resumed.err
    assert resumed.json["comparisons"][0]["coverage"]["timed"] == 4
    for old, new in zip(before, map(storage.load_run, sorted(folder.iterdir())), strict=True):
        assert (new.complete, new.comparison, new.created) == (True, old.comparison, old.created)
        assert all([each.index for each in result.rounds] == [0, 1] for result in new.results)
        for was, now in zip(old.results, new.results, strict=False):
            assert (now.first_call_s, now.rounds[: len(was.rounds)]) == (was.first_call_s, was.rounds)

    (tmp_path / "gated.py").write_text("def attention(q, k, v, *, causal, scale): return v")
    kept = (folder / "1-pytorch.json").read_text()
    refused = attnbench(*command, "--resume")
    assert (refused.code, (folder / "1-pytorch.json").read_text()) == (2, kept)
    assert "source of gated" in refused.err
    assert json.loads(kept)["complete"]
