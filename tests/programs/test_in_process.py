import json
from pathlib import Path

import pytest

pytestmark = [pytest.mark.integration, pytest.mark.slow]

SCENARIOS = Path(__file__).with_name("scenarios")


def test_a_replay_of_inductors_launch_has_inductors_machine_code(python_with_torch, tmp_path):
    launches = json.loads(python_with_torch(SCENARIOS / "inductor.py", tmp_path).splitlines()[-1])
    assert {name[:10] for name, _ in launches} >= {"triton_tem", "triton_per"}
    assert all(same and not name[-1].isdigit() for name, same in launches)


def test_rounding_explains_another_tiling_and_no_fault(python_with_torch):
    explained = json.loads(python_with_torch(SCENARIOS / "deviations.py"))
    assert explained.pop("integers") is False
    for outcomes in explained.values():
        assert [name for name, is_explained in outcomes.items() if is_explained] == [
            "other tiles",
            "a NaN stays",
            "its own noise",
        ]
