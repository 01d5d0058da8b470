"""Checks a Triton kernel with no GPU: compiled at its true shape, and interpreted at a small one."""

from __future__ import annotations

import dataclasses
import time
from pathlib import Path
from typing import Any

from attnbench._backends._base import Backend, Unavailable, Unsupported
from attnbench._records.case import Case
from attnbench._records.messages import Assignment
from attnbench._records.result import Check, Result, Status
from attnbench._records.toolchain import Platform
from attnbench._triton import offline, recorder
from attnbench._worker import checks, stages
from attnbench._worker.device import Cpu
from attnbench._worker.trial import Trial

# Two blocks of the largest usual tile, so that a kernel's loop comes round.
_TILE = 128
_LONGEST = 2 * _TILE

_interpreted: dict[Case, Result] = {}


def start(role: str, target: str) -> None:
    if role == "interpret":
        offline.start_interpreter(target)
    elif reason := offline.target_refusal(target):
        raise Unavailable(reason)
    elif role == "inductor":
        offline.start_inductor(target)
    else:
        offline.start_compiler(target)


def compiled(assignment: Assignment, backend: Backend, case: Case, ir_folder: Path | None) -> Result | None:
    stages.enter(f"compiling for {assignment.target}")
    device = offline.INDUCTOR_DEVICE if assignment.role == "inductor" else offline.COMPILE_DEVICE
    trial = Trial(backend, case, device, fill_bias=False)
    started = time.perf_counter()
    try:
        with recorder.recording(ir_folder) as recording:
            trial.timed_call()()
    except Exception as error:
        if limit := offline.interpreter_limit(error):
            return Result(assignment.backend, case, Status.OK, notes=[f"not compiled: {limit}"])
        raise
    if not recording.launches:
        return None
    result = Result(assignment.backend, case, Status.OK, checks=[Check.COMPILED], evidence=recording.evidence())
    result.first_call_s = round(time.perf_counter() - started, 3)
    return result


def interpreted(name: str, backend: Backend, case: Case, platform: Platform) -> Result:
    if reason := offline.interpreter_distrust():
        raise Unsupported(reason)
    small = reduced(case)
    if reason := backend.refusal(small, platform):
        raise Unsupported(f"the backend refuses the smaller case {small}: {reason}")
    if small not in _interpreted:
        _interpreted[small] = _examine(name, backend, small)
    return dataclasses.replace(_interpreted[small], case=case, checked_case=small if small != case else None)


def _examine(name: str, backend: Backend, case: Case) -> Result:
    device = Cpu()
    result = Result(name, case, Status.OK, checks=[Check.INTERPRETED])
    examination = checks.Examination(Trial(backend, case, device.torch), device, result)
    with checks.recorded_in(result):
        try:
            examination.first_call()
            examination.second_call()
        except Exception as error:
            if limit := offline.interpreter_limit(error):
                raise Unsupported(limit) from error
            raise
        examination.judge(repeat=False)
    return result


def reduced(case: Case) -> Case:
    """Keeps what kernels get wrong: more than one batch, head and block, the ragged last block, the mask's shape."""
    group = min(case.heads // case.kv_heads, 2)
    kv_heads = min(case.kv_heads, 2)
    changes: dict[str, Any] = {
        "heads": kv_heads * group,
        "kv_heads": kv_heads,
        "window": case.window and _shorter(case.window, _TILE),
    }
    if not case.varlen:
        q_len, kv_len = _shorter_pair(case.seq_len, case.kv_len)
        return dataclasses.replace(case, batch=min(case.batch, 2), seq_len=q_len, kv_len=kv_len, **changes)
    q_lens, kv_lens = zip(*map(_shorter_pair, case.q_lens, case.kv_lens), strict=True)
    lengths: dict[str, Any] = {"seq_len": max(q_lens), "kv_len": max(kv_lens), "q_lens": q_lens, "kv_lens": kv_lens}
    return dataclasses.replace(case, **lengths, **changes)


def _shorter(length: int, longest: int = _LONGEST) -> int:
    return length if length <= longest else longest - -length % (longest // 2)


def _shorter_pair(q_len: int, kv_len: int) -> tuple[int, int]:
    """The longer one stays the longer."""
    q_short, kv_short = _shorter(q_len), _shorter(kv_len)
    if q_len < kv_len and q_short >= kv_short:
        kv_short += _TILE
    if q_len > kv_len and q_short <= kv_short:
        q_short += _TILE
    return q_short, kv_short
