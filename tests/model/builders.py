"""Records made in code, for tests of what is a pure function of them."""

from attnbench._model.case import parse_case
from attnbench._model.result import Accuracy, Check, Result, Round, Status
from attnbench._model.run import Run
from attnbench._model.toolchain import Fingerprint

CASE = "2x16x1024x64-fp16-fwd"


def result(backend="triton", case=CASE, status="ok", times=(), **fields):
    rounds = [Round([time], index) for index, time in enumerate(times)]
    if status == "ok":
        fields.setdefault("checks", [Check.EXECUTED, *([Check.TIMED] if rounds else [])])
    return Result(backend, parse_case(case), Status(status), rounds=rounds, **fields)


def error(overall, bound=4e-3, elements=1 << 20):
    return Accuracy(overall, bound, 2 * overall, 2 * bound, "batch 0, head 0, row 0", overall, elements)


def run(name, results, *, comparison="together", complete=True, method=None, **seen):
    seen = {"torch": "2.11.0", "triton": "3.6.0", "platform": "cuda", "device": "H100", "device_id": "a", **seen}
    seen.setdefault("declared", sorted({each.backend for each in results}))
    options = {"method": method} if method else {}
    return Run(Fingerprint(name=name, **seen), list(results), comparison=comparison, complete=complete, **options)
