"""What `triton.testing.do_bench` gives a program that has no GPU."""

from __future__ import annotations

from typing import Any

from attnbench._triton.fake_cuda import autotuner
from attnbench._worker.programs.journal import journal


class _Time(float):
    """It counts as read once it is compared. A benchmark that only prints its times keeps its later assertions."""


def _compared(name: str) -> Any:
    def compare(time: float, other: object) -> Any:
        journal().note_made_up()
        return getattr(float, name)(time, other)

    return compare


def _computed(name: str) -> Any:
    def compute(time: float, *others: object) -> Any:
        result = getattr(float, name)(time, *others)
        return _Time(result) if type(result) is float else result

    return compute


for _name in ("lt", "le", "gt", "ge"):
    setattr(_Time, f"__{_name}__", _compared(f"__{_name}__"))
for _name in ("add", "radd", "sub", "rsub", "mul", "rmul", "truediv", "rtruediv", "abs", "round"):
    setattr(_Time, f"__{_name}__", _computed(f"__{_name}__"))


def do_bench(*args: Any, **kwargs: Any) -> Any:
    times = autotuner.call_once(*args, **kwargs)
    return list(map(_Time, times)) if isinstance(times, list) else _Time(times)
