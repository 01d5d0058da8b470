"""Autotuning with nothing to time. Imports Triton.

The pick is the first config that works, whatever ran before: it is never remembered, and above all never written to
disk, where a run on a GPU could take it for a measured one.
"""

from __future__ import annotations

import importlib
from typing import Any

from attnbench._triton import limits
from attnbench._triton.driver import call_once
from attnbench._triton.patches import wrap

_module: Any = importlib.import_module("triton.runtime.autotuner")


def compile_every_config() -> None:
    """Triton's own rules then decide which failures skip a config and which fail the launch."""
    _module.do_bench = call_once  # 3.1 calls it by this name
    wrap(_module.Autotuner, "run", _run_afresh)


def interpret_one_config() -> None:
    _module.Autotuner._bench = _rank
    wrap(_module.Autotuner, "run", _run_first_accepted)


def _run_afresh(run: Any, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
    tuner.cache.clear()
    tuner.cache_results = tuner.use_cuda_graph = False
    tuner.do_bench = call_once
    return run(tuner, *args, **kwargs)


def _rank(tuner: Any, /, *args: Any, config: Any, **kwargs: Any) -> list[float]:
    return [float(str(config) in tuner.rejected_configs)] * 3


def _run_first_accepted(run: Any, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A kernel may turn a config down with `tl.static_assert`. The real autotuner then tries the next."""
    tuner.rejected_configs = set()
    while True:
        try:
            return _run_afresh(run, tuner, *args, **kwargs)
        except Exception as error:
            if not limits.is_static_assertion(error) or str(tuner.best_config) in tuner.rejected_configs:
                raise
            tuner.rejected_configs.add(str(tuner.best_config))
