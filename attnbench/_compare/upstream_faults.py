"""The known failures that attnbench ships: wrong results of other projects' kernels, which still run in every suite."""

from __future__ import annotations

from attnbench._model.result import Result, Status


def excuse(result: Result) -> str:
    """Why this failure is expected, or an empty string."""
    case = result.case
    if result.backend != "cudnn" or result.status is not Status.WRONG:
        return ""
    if any(queries and not keys for queries, keys in zip(case.q_lens, case.kv_lens, strict=True)):
        return "cuDNN writes no output for a packed sequence without keys (seen in 9.19)"
    if case.varlen and case.strided and case.backward:
        return "cuDNN's gradients are wrong for packed sequences with gaps between their rows (seen in 9.19)"
    return ""
