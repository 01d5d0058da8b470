"""The reference, and the cases read from a config.json, against the eager attention of Hugging Face's models."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from attnbench._envs.resolve import resolve

pytestmark = [pytest.mark.integration, pytest.mark.slow]

ROUNDING = 1e-5  # the models compute in fp32


@pytest.fixture(scope="module")
def errors():
    environment = resolve("pytorch+transformers==5.27.1", report=print)
    paths = os.pathsep.join(map(str, (*environment.overlays, Path(__file__).parents[2])))
    command = [environment.python, "-B", Path(__file__).with_name("hugging_face.py")]
    return json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": paths}))


@pytest.mark.parametrize(
    ("model", "kinds"), {"gemma2": 2, "gpt_oss": 2, "deepseek_v3": 1, "llama4_text": 2, "qwen2": 2}.items()
)
def test_every_layer_is_a_case_and_every_case_a_layer(errors, model, kinds):
    assert len(errors[model]["cases"]) == 2 * kinds
    assert max(*errors[model]["cases"], *errors[model]["layers"]) < ROUNDING
    # A layer of one kind is far from the case of another.
    assert (errors[model]["worst"] > 0.1) == (kinds > 1)


def test_the_slopes_are_blooms(errors):
    assert max(errors["slopes"]) < ROUNDING
