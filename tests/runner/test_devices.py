import json
import os
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest

from attnbench._compare.comparison import Rules, diff_runs
from attnbench._envs.environment import Environment
from attnbench._errors import ExecutionError, InputError
from attnbench._model import storage
from attnbench._model.protocol import Failed, Failure, plain
from attnbench._model.result import Status
from attnbench._runner import resuming
from attnbench._runner.progress import Progress
from attnbench._runner.rounds import Schedule
from attnbench._runner.shards import devices, dispatch, shard
from attnbench._suites.selection import Selection
from attnbench._suites.suites import SUITES
from tests.runner.interruptions import LONG, SHORT, gated, status_of, timed, unfinished

CELLS = {"naive": [SHORT, LONG]}
TWO_CASES = Selection(cases=(SHORT, LONG))


class Scripted:
    """Each job writes the next report of its shard, and ends. Shard 0 has the long case."""

    remote = False

    def __init__(self, *scripts):
        self.scripts, self.orders = [list(script) for script in scripts], []

    def prepare(self, environments, selection):
        return len(self.scripts)

    def start(self, order):
        self.orders.append(order)
        if report := self.scripts[order.index].pop(0):
            order.report.write_text(json.dumps(plain(report)))
        return f"job {len(self.orders)}"

    def endings(self):
        return {f"job {number + 1}": "NODE_FAIL" for number in range(len(self.orders))}

    def close(self, *, finished):
        self.finished = finished


def whole(case, gpu_id, **fingerprint):
    runs = [unfinished(timed(case, 0, 1, 2), device_id=gpu_id, **fingerprint) for _ in range(2)]
    return shard.Report(runs, CELLS, finished=True)


def half(case, gpu_id):
    return shard.Report([unfinished(timed(case), device_id=gpu_id), unfinished(device_id=gpu_id)], CELLS)


@pytest.fixture
def sharded_over(tmp_path, monkeypatch):
    monkeypatch.setattr(dispatch, "_POLL_S", 0)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    def execute(launcher, earlier=()):
        paths = [tmp_path / "old.json", tmp_path / "new.json"]
        runs = dispatch.execute([Environment("a", "python")] * 2, TWO_CASES, paths, Progress(), 0.02, earlier, launcher)
        assert runs == [storage.load_run(path) for path in paths]
        return runs

    return execute


def test_every_case_is_dealt_once_and_the_shards_cost_about_the_same():
    cases = SUITES["flash"](True)
    shards = [shard.dealt({"naive": cases}, index, 4)["naive"] for index in range(4)]
    assert sorted(case.id for each in shards for case in each) == sorted(case.id for case in cases)
    costs = [sum(case.flops for case in each) for each in shards]
    assert max(costs) < 1.5 * min(costs)


def test_the_merged_run_says_which_gpu_ran_each_cell(sharded_over):
    runs = sharded_over(Scripted([whole(LONG, "a")], [whole(SHORT, "b", driver="580")]))
    for run in runs:
        assert run.complete
        assert [result.case for result in run.results] == [SHORT, LONG]
        assert [(each.device_id, each.driver, each.cells) for each in run.cards] == [
            ("a", "", {"naive": [LONG.id]}),
            ("b", "580", {"naive": [SHORT.id]}),
        ]
    assert diff_runs(runs, Rules()).comparisons[0].coverage.timed == 2


def test_times_of_two_sharded_runs_are_judged_only_if_each_cell_kept_its_gpu(sharded_over):
    first, same, swapped = (
        sharded_over(Scripted([whole(LONG, one)], [whole(SHORT, other)]))[0] for one, other in ("ab", "ab", "ba")
    )
    assert [each.coverage.timed for each in diff_runs([first, same, swapped], Rules()).comparisons] == [2, 0]


def test_a_retry_on_another_gpu_replaces_the_cell_on_every_side(sharded_over):
    launcher = Scripted([half(LONG, "a"), whole(LONG, "c")], [whole(SHORT, "b")])
    runs = sharded_over(launcher)
    assert launcher.orders[2].earlier[0].results == [timed(LONG)]
    assert [[each.device_id for each in run.cards] for run in runs if run.complete] == [["b", "c"], ["b", "c"]]


def test_a_lost_jobs_cells_are_reported_and_are_neither_green_nor_a_regression(sharded_over):
    runs = sharded_over(Scripted([half(LONG, "a"), None, None], [whole(SHORT, "b")]))
    for run in runs:
        assert (run.results[1].status, run.complete) == (Status.UNAVAILABLE, False)
        assert run.results[1].reason == "not run: job 4 was lost (NODE_FAIL) on try 3 of 3"
    diff = diff_runs(runs, Rules())
    assert (diff.findings, diff.verdict.exit_code) == ([], 3)

    nothing_left = shard.Report([unfinished(), unfinished()], CELLS, finished=True)
    resumed = sharded_over(Scripted([whole(LONG, "c")], [nothing_left]), resuming.salvaged(runs))
    assert [(run.complete, run.notes, len(run.cards)) for run in resumed] == [(True, [], 2)] * 2


def test_an_interruption_keeps_what_was_reported_since_the_last_look(sharded_over, tmp_path):
    class Interrupted(Scripted):
        def endings(self):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sharded_over(Interrupted([whole(LONG, "a")], [None]))
    for name in ("old.json", "new.json"):
        assert [len(each.rounds) for each in storage.load_run(tmp_path / name).results if each.case == LONG] == [3]


def test_when_no_job_can_begin_its_error_is_the_message(sharded_over):
    failing = [shard.Report(error="there is no cuda device")] * dispatch.MOST_ATTEMPTS
    with pytest.raises(ExecutionError, match=r"No job could begin.*there is no cuda device"):
        sharded_over(Scripted(failing, failing))


@pytest.mark.parametrize("other", [{"device": "A100"}, {"triton": "3.6.0"}])
def test_unlike_jobs_are_not_merged(sharded_over, other):
    launcher = Scripted([whole(LONG, "a")], [whole(SHORT, "b", **other)])
    with pytest.raises(ExecutionError, match="not alike"):
        sharded_over(launcher)
    assert launcher.finished is False


@pytest.mark.parametrize(("gpu_id", "cases", "kept"), [("a", [SHORT, LONG], 2), ("b", [LONG], 0)])
def test_a_job_continues_cells_of_its_own_gpu_and_restarts_the_unfinished_of_others(gpu_id, cases, kept):
    earlier = [unfinished(timed(SHORT, 0, 1, 2), timed(LONG, 0)) for _ in range(2)]
    order = shard.Order([], TWO_CASES, 0.02, "c", 0, 1, earlier, Path())
    work = SimpleNamespace(cells=CELLS, schedule=Schedule(2, 0, True, 0.02))
    runs = [unfinished(device_id=gpu_id) for _ in range(2)]
    assert shard._cells_to_run(order, work, runs) == {"naive": cases}
    assert [len(run.results) for run in runs] == [kept, kept]


@pytest.mark.parametrize(
    ("names", "device", "message"),
    [
        (["0", "1"], "auto", "Write cuda:0,cuda:1"),
        (["cuda:0", "cuda:0"], "auto", "twice"),
        (["cuda:0", "cpu"], "auto", "different kinds"),
        (["all"], "cpu", "Leave out --device"),
    ],
)
def test_bad_lists_of_devices_are_refused(names, device, message):
    with pytest.raises(InputError, match=message):
        devices.Devices(names, Selection(device=device))


def test_all_counts_gpus_until_torch_has_no_more(monkeypatch):
    def probe(worker, device):
        if device == "cuda:3":
            raise Failed(Failure(Status.UNAVAILABLE, "there is no cuda:3"))
        return SimpleNamespace(device=device.replace("auto", "cuda:0"))

    monkeypatch.setattr(devices, "_probe", probe)
    assert [each.device for each in devices._all_gpus(None)] == ["cuda:0", "cuda:1", "cuda:2"]


@pytest.mark.integration
def test_results_arrive_as_they_are_made_and_a_killed_job_is_started_again(tmp_path):
    cases = ["--kernel", "gated.py", "--case", SHORT.id, "--case", LONG.id]
    with gated(tmp_path, "run", "--env", "pytorch", *cases, "--devices", "cpu,cpu", "--out", "run.json") as command:
        fork_server = status_of(command.next_waiter())[1]
        command.until_timed("run.json")
        os.kill(int(status_of(fork_server)[1]), signal.SIGKILL)
        command.next_waiter()
        command.open()
        code, _, err = command.end()
    assert code == 0, err
    assert "job 1 on cpu was lost (SIGKILL). Trying again" in err
    run = storage.load_run(tmp_path / "run.json")
    assert [(result.case, len(result.rounds)) for result in run.results] == [(SHORT, 1), (LONG, 1)]


@pytest.mark.integration
def test_a_missing_gpu_is_an_error_and_no_fall_back(attnbench):
    refused = attnbench("run", "--env", "pytorch", "--backend", "naive", "--devices", "cuda:0,cuda:99")
    assert refused.code == 3
    assert "there is no cuda" in refused.err
