import json
from pathlib import Path

import pytest


@pytest.mark.integration
def test_a_key_stands_for_one_signature_and_no_step_or_scale_makes_a_new_one(python_with_torch):
    counts = json.loads(python_with_torch(Path(__file__).with_name("scenarios") / "keys.py"))
    assert counts["keys"] == counts["pairs"] > 10000
    assert counts["of steps"] == 2
