"""Scheduling, statistics and reports know only cells: here they get some that are no attention."""

import json
import threading
from dataclasses import dataclass

import pytest

from attnbench._compare.comparison import Rules, diff_runs
from attnbench._envs.resolve import resolve
from attnbench._model.result import Check, Result, Round, Status
from attnbench._report import formats, reports
from attnbench._runner import scheduler
from attnbench._runner.progress import Progress
from attnbench._runner.rounds import Schedule
from attnbench._runner.side import Side
from attnbench._runner.workloads import CellRunner, CompileCost
from attnbench._suites.selection import Selection


@dataclass(frozen=True)
class Launch:
    id: str
    flops: float = 0.0


class Launches:
    """On the second side, one launch takes ten times as long, and one fails."""

    def cells(self, sides):
        self.new = sides[1]
        return {"gemm": [Launch("m=64"), Launch("m=4096")], "norm": [Launch("rows=8")]}

    def compile_cost(self, side, backend, cases):
        return CompileCost(len(cases), 0.0)

    def runner(self, side, backend):
        return (Changed if side is self.new else Steady)(side, backend)


class Steady(CellRunner):
    def check(self, case, memory_fraction):
        return [Result(self.backend, case, Status.OK, checks=[Check.EXECUTED])]

    def time(self, result, index, bursts, shared, time_us=100.0):
        result.rounds.append(Round([time_us], index, bursts=bursts))
        result.checks = [Check.EXECUTED, Check.TIMED]
        return result


class Changed(Steady):
    def check(self, case, memory_fraction):
        return [Result("norm", case, Status.ERROR, "it is gone")] if self.backend == "norm" else super().check(case, 1)

    def time(self, result, index, bursts, shared):
        return super().time(result, index, bursts, shared, 1000.0 if result.case.id == "m=4096" else 100.0)


@pytest.mark.integration
def test_another_kind_of_cell_is_scheduled_judged_and_shown():
    environments = [resolve("pytorch", report=print)] * 2
    runs = scheduler.execute(environments, Selection(device="cpu"), [None, None], Progress(), workload=Launches())
    report = reports.of_diff(diff_runs(runs, Rules()))
    findings = json.loads(formats.render(report, "json"))["findings"]
    assert [(each["kind"], each["backend"], each["case"]) for each in findings[:2]] == [
        ("broke", "norm", "rows=8"),
        ("slower", "gemm", "m=4096"),
    ]
    for form in formats.FORMATS:
        assert "m=4096" in formats.render(report, form)
        assert "rows=8" in formats.render(reports.of_run(runs[1]), form)


@pytest.mark.integration
def test_every_side_takes_the_bursts_that_the_schedule_asks_for(monkeypatch):
    monkeypatch.setattr(Schedule, "bursts", lambda self, results, index, shared: 5 + index)
    environments, selection = [resolve("pytorch", report=print)] * 2, Selection(device="cpu", rounds=2)
    runs = scheduler.execute(environments, selection, [None, None], Progress(), workload=Launches())
    assert [[each.bursts for each in run.results[0].rounds] for run in runs] == [[5, 6], [5, 6]]


@pytest.mark.integration
def test_on_a_gpu_the_processes_of_later_rounds_start_while_every_job_is_busy(monkeypatch):
    started, more_than_jobs, warmed = [], threading.Event(), []

    def start(runner):
        started.append(runner)
        if len(started) > 2:
            more_than_jobs.set()

    monkeypatch.setattr(Side, "gpu", True)
    monkeypatch.setattr(Steady, "start", start)
    monkeypatch.setattr(Steady, "warm", lambda runner, *_: warmed.append(runner in started and more_than_jobs.wait(20)))
    environments, selection = [resolve("pytorch", report=print)] * 2, Selection(device="cpu", rounds=3, jobs=2)
    scheduler.execute(environments, selection, [None, None], Progress(), workload=Launches())
    assert set(warmed) == {True}
