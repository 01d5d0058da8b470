"""A fault of a program's launch is found, whatever its size, and is not lost in saving it."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from attnbench._model.programs import Ended, Event, Happened, Replayed
from attnbench._model.protocol import Failure
from attnbench._model.result import Status
from attnbench._model.wording import Note, Watched
from attnbench._runner.programs import judging
from attnbench._runner.programs.observations import Observations, Seen
from attnbench._worker.programs.journal import append
from tests.programs.launches import launch

SCENARIOS = Path(__file__).with_name("scenarios")


@pytest.mark.integration
def test_faults_at_the_edge_of_a_tensor_or_of_the_interpreters_time(python_with_torch, tmp_path):
    assert json.loads(python_with_torch(SCENARIOS / "faults.py", tmp_path)) == {
        "a store to the last element": "ok",
        "a store one past it": "crash",
        "a load one past it": "HAZARD_IN_OUTPUT",
        "one that is masked afterwards": "HAZARD_PASSED_ON",
        "an offset that wraps beside another large tensor": "crash",
        "too large": "limit",
        "too large, and neighbours race": "wrong",
        "too large, and a racing load is discarded": "limit",
    }


@pytest.mark.integration
def test_a_replay_compiles_only_if_the_programs_launch_did(python_with_torch, tmp_path):
    assert json.loads(python_with_torch(SCENARIOS / "saving.py", tmp_path)) == {
        "of_a_class": [False, False],
        "through_a_module": [True, True],
        "allowed": [True, True],
        "unsaved": [3, 1, 1],
    }


@pytest.mark.parametrize(
    ("edit", "faulty_on", "status"),
    [
        ({"body": "race()"}, "a", Status.WRONG),
        ({"body": "race()", "data": "b"}, "ab", Status.WRONG),
        ({"data": "b"}, "b", Status.WRONG),
        ({"body": "other_layout()", "data": "b"}, "a", Status.OK),
    ],
)
def test_a_samples_fault_counts_on_the_inputs_that_the_edited_program_gave(edit, faulty_on, status):
    def replayer(faulty):
        def run(made, target):
            fault = Failure(Status.WRONG, Watched.FAULTY()) if made.inputs[0][0] in faulty else None
            return Replayed(["", "out"], fault=fault, sampled=True)

        return SimpleNamespace(run=run, deviation=lambda *_, **__: SimpleNamespace(excess=0, elements=1))

    row = [Seen(launch(ran=False, **fields), limit=Watched.TOO_SLOW()) for fields in ({}, edit)]
    setting = judging.Setting("sm90", captured=False, edited=True, keep_ir=False)
    attempts = judging.judge(("k", row[0].launch.case), row, [replayer(""), replayer(faulty_on)], setting)
    assert [each.result.status for each in attempts] == [Status.OK, status]


def test_outputs_with_the_interpreters_own_nan_do_not_count_as_compared():
    note = Note.HAZARD_IN_OUTPUT(reason="a load reaches outside x", tensor="out")
    replayer = SimpleNamespace(deviation=lambda *_, **__: SimpleNamespace(excess=0, elements=1))
    setting = judging.Setting("sm90", captured=False, edited=False, keep_ir=False)
    attempts = judging.judge(("k", launch().case), [Seen(launch(), notes=[note])] * 2, [replayer] * 2, setting)
    assert [(each.result.status, each.result.unchecked) for each in attempts] == [(Status.OK, note)] * 2


def test_a_large_launch_is_sampled_though_an_earlier_test_had_no_inputs_for_it(tmp_path):
    cell = {"kernel": "k", "case": launch().case}
    append(tmp_path, Event(Happened.LAUNCHING, **cell))
    for reason in (Watched.NOT_REPLAYABLE(reason="no inputs"), Watched.TOO_SLOW()):
        append(tmp_path, Event(Happened.NOT_INTERPRETED, reason=reason, **cell))
        append(tmp_path, Event(Happened.LAUNCHED, launch=launch(ran=False), **cell))
    (seen := Observations(tmp_path)).take(Ended(0, "", False, ""), 1)
    assert [each.limit for each in seen.launches.values()] == [Watched.TOO_SLOW()]
