"""Puts kernels through a worker's checks in one process, where a run would fork for each and then time it.

Its argument is a JSON list of [file, function, case id], and it prints one result for each.
"""

import json
import sys
import traceback
from pathlib import Path

import torch

from attnbench._backends._user import UserKernel
from attnbench._model.case import parse_case
from attnbench._model.protocol import plain
from attnbench._model.result import Result, Status
from attnbench._worker import checks
from attnbench._worker.device import Cpu
from attnbench._worker.trial import Trial


def examined(file, function, case):
    backend, result = UserKernel(Path(file), function), Result(function, case, Status.OK)
    backend.load(Cpu.platform)
    sys.meta_path.remove(backend._imports)
    if reason := backend.refusal(case, Cpu.platform):
        return Result(function, case, Status.UNSUPPORTED, reason)
    examination = checks.Examination(Trial(backend, case, Cpu().torch), Cpu(), result)
    with checks.recorded_in(result):
        try:
            examination.first_call()
            examination.second_call()
            examination.judge(thorough=True)
        except (RuntimeError, TypeError, ValueError, IndexError):
            return Result(function, case, Status.ERROR, traceback.format_exc(-3))
    return result


if __name__ == "__main__":
    torch.set_num_threads(1)
    cells = json.loads(sys.argv[1])
    print(json.dumps([plain(examined(file, function, parse_case(case))) for file, function, case in cells]))
