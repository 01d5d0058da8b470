"""Runs inside an environment under test, and forks as a worker does: once for each scenario, after `preload`."""

import dataclasses
import json
import os
import runpy
import sys
import traceback
from pathlib import Path

import torch

from attnbench._triton import limits
from attnbench._triton.inspection import identity, recorder
from attnbench._worker.causes import cause_of_exception

KERNELS = Path(__file__).parents[1] / "kernels"
KNOWN_KERNELS = Path(__file__).parents[3] / "kernels"


def main(*scenarios):
    identity.preload()
    answers = {}
    for scenario in scenarios:
        answer = Path(f"{scenario.__name__}.json")
        if not os.fork():
            try:
                answer.write_text(json.dumps(scenario(), default=dataclasses.asdict))
            except Exception:  # noqa: BLE001 - the test that reads this answer fails, and shows it
                answer.write_text(json.dumps(traceback.format_exc()))
            os._exit(0)
        status = os.wait()[1]
        answers[scenario.__name__] = json.loads(answer.read_text()) if answer.exists() else f"died: {status}"
    Path("answers.json").write_text(json.dumps(answers))


def load(file):
    sys.path.insert(0, str(file.parent))
    return runpy.run_path(str(file))


def inputs(shape=(2, 4, 1024, 64), dtype=torch.float16):
    return [torch.randn(shape, dtype=dtype, device="cuda") for _ in "qkv"]


def record(attention, tensors, keep_ir=None):
    with recorder.recording(keep_ir) as recording:
        attention(*tensors, causal=True, scale=0.125)
    return {"launches": recording.launches, "evidence": recording.evidence()}


def failures(faults, *names):
    """How each of these functions of faults.py is judged; None if it raises nothing."""
    judged = dict.fromkeys(names)
    for name in names:
        try:
            with recorder.recording() as recording:
                faults[name](torch.ones(128, device="cuda"))
        except Exception as error:  # noqa: BLE001
            cause = dataclasses.asdict(cause_of_exception(error, ""))
            judged[name] = {"limit": limits.limit_of(error), "launches": recording.launches, **cause}
    return judged
