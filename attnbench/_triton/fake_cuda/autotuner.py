"""Autotuning with nothing to time. Imports Triton.

The pick is the first config that works, unless `tuning` asks for another, whatever case ran before. Above all it is
never written to disk, where a run on a GPU could take it for a measured one.
"""

from __future__ import annotations

import importlib
from typing import Any

from attnbench._triton import limits
from attnbench._triton.fake_cuda.driver import call_once
from attnbench._triton.interpreter import tuning
from attnbench._triton.patches import wrap, wrap_internal

_module: Any = importlib.import_module("triton.runtime.autotuner")


def compile_every_config() -> None:
    """Triton's own rules then decide which failures skip a config and which fail the launch."""
    _module.do_bench = call_once  # 3.1 calls it by this name
    wrap_internal(_module.Autotuner, "run", _run_afresh)


def interpret_one_config() -> None:
    _module.do_bench = call_once
    wrap(_module.Autotuner, "__init__", _enrol)
    wrap_internal(_module.Autotuner, "prune_configs", _pick)
    wrap_internal(_module.Autotuner, "_bench", _rank)
    wrap_internal(_module.Autotuner, "run", _run_first_accepted)


def _run_afresh(run: Any, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
    tuner.cache.clear()
    return _run_untimed(run, tuner, *args, **kwargs)


def _run_untimed(run: Any, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
    tuner.cache_results = tuner.use_cuda_graph = False
    tuner.do_bench = call_once
    return run(tuner, *args, **kwargs)


def _enrol(create: Any, tuner: Any, /, *args: Any, **kwargs: Any) -> None:
    create(tuner, *args, **kwargs)
    if len(tuner.configs) > 1:
        tuning.untried.add(tuner)


def _pick(prune: Any, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
    configs = list(prune(tuner, *args, **kwargs))
    accepted = [each for each in configs if str(each) not in tuner.rejected_configs] or configs
    others = [each for each in accepted if _values(tuner, each) != _values(tuner, accepted[0])]
    tuner.picked = others[-1] if others and tuning.plan.last else next(iter(accepted), None)
    if others:
        tuning.plan.others[tuner.base_fn.__name__] = _values(tuner, others[-1])
    return configs


def _values(tuner: Any, config: Any) -> str:
    """Warps, stages and other launch options mean nothing to the interpreter."""
    return ", ".join(f"{name}={value}" for name, value in config.kwargs.items() if name in tuner.arg_names)


def _rank(bench: Any, tuner: Any, /, *args: Any, config: Any, **kwargs: Any) -> list[float]:
    """A trial shows a kernel that adds to its output, or works in place, and does not have the autotuner undo that."""
    plan = tuning.plan
    if config is tuner.picked and plan.trials and tuner not in plan.tried | tuning.settled:
        bench(tuner, *args, config=config, **kwargs)
        plan.tried.add(tuner)
    return [float(config is not tuner.picked)] * 3


def _run_first_accepted(run: Any, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A kernel may turn a config down with `tl.static_assert`. The real autotuner then tries the next."""
    tuner.rejected_configs, tuner.picked = set(), None
    # Within an examination it tunes once, as on a GPU, where later launches get no `reset_to_zero`.
    if tuner not in tuning.plan.tuned:
        tuning.plan.tuned.add(tuner)
        tuner.cache.clear()
    while True:
        try:
            return _run_untimed(run, tuner, *args, **kwargs)
        except Exception as error:
            if not limits.is_static_assertion(error) or str(tuner.picked) in tuner.rejected_configs:
                raise
            tuner.rejected_configs.add(str(tuner.picked))
            tuner.cache.clear()
