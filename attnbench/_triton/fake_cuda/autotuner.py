"""Autotuning with nothing to time.

The pick is the first config that works, unless the plan asks for another, whatever case ran before. Above all it is
never written to disk, where a run on a GPU could take it for a measured one.
"""

from __future__ import annotations

import importlib
from dataclasses import dataclass, field
from typing import Any

from attnbench._triton import limits
from attnbench._triton.hooks import wrap, wrap_internal


@dataclass
class Plan:
    """What one examination of a case in the interpreter asks of each autotuner, and what they did."""

    trials: bool = False  # an autotuner runs its kernel once more before its first launch, as it would to time it
    last: bool = False  # it picks the last config that sets other values than its first
    tried: set[Any] = field(default_factory=set)  # the autotuners that ran a trial
    tuned: set[Any] = field(default_factory=set)  # those that have forgotten their picks from earlier examinations
    others: dict[str, str] = field(default_factory=dict)  # by kernel, those other values


plan = Plan()
# Autotuners whose trials were harmless. A GPU tunes only once, so host code may rightly guard just its first launch.
settled: set[Any] = set()
untried: set[Any] = set()  # autotuners with a choice to make, and no harmless trial so far


def begin(*, trials: bool = False, last: bool = False) -> Plan:
    global plan
    plan = Plan(trials, last)
    return plan


def compile_every_config() -> None:
    """Triton's own rules then decide which failures skip a config and which fail the launch."""
    wrap_internal(_untimed_autotuner(), "run", _run_afresh)


def tune_untimed() -> None:
    """As `compile_every_config`, but an autotuner keeps its picks, as it does on a GPU."""
    wrap_internal(_untimed_autotuner(), "run", _run_untimed)


def interpret_one_config() -> None:
    autotuner = _untimed_autotuner()
    wrap(autotuner, "__init__", _register)
    wrap_internal(autotuner, "prune_configs", _pick)
    wrap_internal(autotuner, "_bench", _rank)
    wrap_internal(autotuner, "run", _run_first_accepted)


def call_once(call: Any, *args: Any, quantiles: Any = None, **kwargs: Any) -> Any:
    """Stands in for `do_bench`. Every config ties, so the autotuner keeps the first that compiles and fits."""
    call()
    return [1.0] * len(quantiles) if quantiles else 1.0


def _untimed_autotuner() -> Any:
    module: Any = importlib.import_module("triton.runtime.autotuner")
    module.do_bench = call_once  # 3.1 calls it by this name
    return module.Autotuner


def _run_afresh(run: Any, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
    tuner.cache.clear()
    return _run_untimed(run, tuner, *args, **kwargs)


def _run_untimed(run: Any, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
    tuner.cache_results = tuner.use_cuda_graph = False
    tuner.do_bench = call_once
    return run(tuner, *args, **kwargs)


def _register(create: Any, tuner: Any, /, *args: Any, **kwargs: Any) -> None:
    create(tuner, *args, **kwargs)
    if len(tuner.configs) > 1:
        untried.add(tuner)


def _pick(prune: Any, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
    configs = list(prune(tuner, *args, **kwargs))
    accepted = [each for each in configs if str(each) not in tuner.rejected_configs] or configs
    others = [each for each in accepted if _values(tuner, each) != _values(tuner, accepted[0])]
    tuner.picked = others[-1] if others and plan.last else next(iter(accepted), None)
    if others:
        plan.others[tuner.base_fn.__name__] = _values(tuner, others[-1])
    return configs


def _values(tuner: Any, config: Any) -> str:
    """Warps, stages and other launch options mean nothing to the interpreter."""
    return ", ".join(f"{name}={value}" for name, value in config.kwargs.items() if name in tuner.arg_names)


def _rank(bench: Any, tuner: Any, /, *args: Any, config: Any, **kwargs: Any) -> list[float]:
    """A trial shows a kernel that adds to its output, or works in place, and does not have the autotuner undo that."""
    if config is tuner.picked and plan.trials and tuner not in plan.tried | settled:
        bench(tuner, *args, config=config, **kwargs)
        plan.tried.add(tuner)
    return [float(config is not tuner.picked)] * 3


def _run_first_accepted(run: Any, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A kernel may turn a config down with `tl.static_assert`. The real autotuner then tries the next."""
    tuner.rejected_configs, tuner.picked = set(), None
    # Within an examination it tunes once, as on a GPU, where later launches get no `reset_to_zero`.
    if tuner not in plan.tuned:
        plan.tuned.add(tuner)
        tuner.cache.clear()
    while True:
        try:
            return _run_untimed(run, tuner, *args, **kwargs)
        except Exception as error:
            if not limits.is_static_assertion(error) or str(tuner.picked) in tuner.rejected_configs:
                raise
            tuner.rejected_configs.add(str(tuner.picked))
            tuner.cache.clear()
