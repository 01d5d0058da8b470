"""Autotuning with nothing to time.

The pick is the first config that works, unless the plan asks for another, whatever case ran before. Above all it is
never written to disk, where a run on a GPU could take it for a measured one.
"""

from __future__ import annotations

import importlib
import math
import os
import tempfile
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from attnbench._triton import configs, limits
from attnbench._triton.hooks import wrap, wrap_internal


@dataclass
class Plan(configs.Choices):
    """What one examination of a case in the interpreter asks of each autotuner, and what they did."""

    trials: bool = False  # an autotuner runs its kernel once more before its first launch, as it would to time it
    unfit: Collection[str] = ()  # configs that the target's autotuner would skip
    tried: set[Any] = field(default_factory=set)  # the autotuners that ran a trial
    tuned: set[Any] = field(default_factory=set)  # those that have forgotten their picks from earlier examinations


plan = Plan()
# Autotuners whose trials were harmless. A GPU tunes only once, so host code may rightly guard just its first launch.
settled: set[Any] = set()
untried: set[Any] = set()  # autotuners with a choice to make, and no harmless trial so far
# By id. A library's launcher keeps the kernel that the autotuner first gave it, and must forget it to get another.
_launchers: dict[int, Any] = {}
skipped: list[str] = []  # in compiling: the configs that did not compile or fit


def begin(*, trials: bool = False, wanted: configs.Picks | None = None, unfit: Collection[str] = ()) -> Plan:
    global plan
    plan = Plan(wanted or {}, trials=trials, unfit=unfit)
    for launcher in _launchers.values():
        caches = [value for name, value in vars(launcher).items() if "cache" in name]
        for cache in (each for value in caches for each in (value if isinstance(value, tuple | list) else [value])):
            if isinstance(cache, dict):
                cache.clear()
    return plan


def compile_every_config() -> None:
    """Triton's own rules then decide which failures skip a config and which fail the launch."""
    wrap_internal(_untimed_autotuner(), "run", _run_afresh)
    wrap_internal(_untimed_autotuner(), "_bench", _note_skipped)


def tune_untimed() -> None:
    """As `compile_every_config`, but an autotuner keeps its picks, as it does on a GPU."""
    wrap_internal(_untimed_autotuner(), "run", _run_untimed)


def interpret_one_config() -> None:
    autotuner = _untimed_autotuner()
    wrap(autotuner, "__init__", _register)
    wrap_internal(autotuner, "_bench", _rank)
    wrap_internal(autotuner, "run", _run_picked)
    _kernel_interface().__init_subclass__ = classmethod(_adopt)


def call_once(call: Any, *args: Any, quantiles: Any = None, **kwargs: Any) -> Any:
    """Stands in for `do_bench`. Every config ties, so the autotuner keeps the first that compiles and fits."""
    call()
    return [1.0] * len(quantiles) if quantiles else 1.0


def _untimed_autotuner() -> Any:
    module: Any = importlib.import_module("triton.runtime.autotuner")
    module.do_bench = call_once  # 3.1 calls it by this name
    # FlagGems's autotuner keeps its times on disk, whatever Triton's is told.
    os.environ["FLAGGEMS_CACHE_DIR"] = f"{tempfile.gettempdir()}/flaggems-{os.getpid()}"
    return module.Autotuner


def _note_skipped(bench: Any, tuner: Any, /, *args: Any, config: Any, **kwargs: Any) -> Any:
    times = bench(tuner, *args, config=config, **kwargs)
    if math.inf in (times if isinstance(times, list) else [times]):
        skipped.append(_full_name(tuner, config))
    return times


def _full_name(tuner: Any, config: Any) -> str:
    return configs.named({configs.name_of(tuner): configs.described(config)})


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


def _kernel_interface() -> Any:
    return importlib.import_module("triton.runtime.jit").KernelInterface


def _adopt(subclass: Any, /, **options: Any) -> None:
    """A library's own autotuner may tune in any way, so it is left no choice."""
    super(_kernel_interface(), subclass).__init_subclass__(**options)
    if "run" in vars(subclass) and not subclass.__module__.startswith("triton."):
        wrap(subclass, "run", _run_picked if hasattr(subclass, "prune_configs") else _run_launcher)


def _run_launcher(run: Any, launcher: Any, /, *args: Any, **kwargs: Any) -> Any:
    _launchers[id(launcher)] = launcher
    return run(launcher, *args, **kwargs)


def _values(tuner: Any, config: Any) -> str:
    """Warps, stages and other launch options mean nothing to the interpreter, unless the kernel asks for them."""
    asks = {"num_warps", "num_threads"} & set(tuner.base_fn.__code__.co_names)
    read = [*tuner.arg_names, *(["num_warps"] if asks else [])]
    return ", ".join(f"{name}={value}" for name, value in config.all_kwargs().items() if name in read)


def _rank(bench: Any, tuner: Any, /, *args: Any, config: Any, **kwargs: Any) -> list[float]:
    """A trial shows a kernel that adds to its output, or works in place, and does not have the autotuner undo that."""
    picked = configs.described(config) == configs.described(tuner.picked)  # pruning may make them anew
    if picked and plan.trials and tuner not in plan.tried | settled:
        bench(tuner, *args, config=config, **kwargs)
        plan.tried.add(tuner)
    return [float(not picked)] * 3


def _run_picked(run: Any, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The wanted config, or else the first that no `tl.static_assert` turns down."""
    if len(tuner.configs) == 1:
        return run(tuner, *args, **kwargs)
    name, offered = configs.name_of(tuner), configs.offered(tuner, args, kwargs)
    choices: dict[str, Any] = {}
    labelled = list(zip(configs.labels(offered, lambda config: _values(tuner, config)), offered, strict=True))
    for label, config in [each for each in labelled if _full_name(tuner, each[1]) not in plan.unfit] or labelled:
        choices.setdefault(label, config)
    if plan.wanted.get(name) in choices:
        plan.used[name] = plan.wanted[name]
        return configs.run_with(choices[plan.wanted[name]], run, tuner, *args, **kwargs)
    plan.note(name, choices)
    while True:
        plan.used[name], tuner.picked = next(iter(choices.items()), ("", None))
        try:
            return _run_first(run, tuner, *args, **kwargs)
        except Exception as error:
            if not limits.is_static_assertion(error) or len(choices) <= 1:
                raise
            del choices[plan.used[name]]
            plan.tuned.discard(tuner)
            plan.unfit = [*plan.unfit, _full_name(tuner, tuner.picked)]
            plan.offered[name].remove(plan.used[name])


def _run_first(run: Any, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not run.__module__.startswith("triton."):
        return configs.run_with(tuner.picked, run, tuner, *args, **kwargs)
    # Within an examination it tunes once, as on a GPU, where later launches get no `reset_to_zero`.
    if tuner not in plan.tuned:
        plan.tuned.add(tuner)
        tuner.cache.clear()
    return _run_untimed(run, tuner, *args, **kwargs)
