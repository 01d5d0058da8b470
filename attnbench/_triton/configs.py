"""An autotuner's configs, and launches with a chosen one: on a GPU, and in the interpreter. Standard library only."""

from __future__ import annotations

import contextlib
import functools
import itertools
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from attnbench._triton import hooks

HOOK = "the choice of an autotune config"
# What makes an autotuner skip a config.
_SKIPPED_FOR = ("OutOfResources", "CompileTimeAssertionFailure", "PTXASError")
_LAUNCH_OPTIONS = ("num_warps", "num_stages")

Picks = dict[str, str]  # by kernel, a config's description


@dataclass
class Choices:
    """What the autotuners are to pick in some calls, and what they had and did."""

    wanted: Picks = field(default_factory=dict)
    offered: dict[str, list[str]] = field(default_factory=dict)
    used: Picks = field(default_factory=dict)

    def note(self, kernel: str, configs: dict[str, Any]) -> None:
        self.offered[kernel] = list(dict.fromkeys([*self.offered.get(kernel, ()), *configs]))

    def others(self) -> Iterator[Picks]:
        """Each config that was not used, once. The kernels of a call go through theirs side by side."""
        left = {name: [each for each in all_ if each != self.used.get(name)] for name, all_ in self.offered.items()}
        for row in itertools.zip_longest(*left.values()):
            yield {name: config for name, config in zip(left, row, strict=True) if config is not None}


def named(picks: Picks) -> str:
    return "; ".join(f"{kernel} at {config}" for kernel, config in picks.items())


def name_of(tuner: Any) -> str:
    return str(tuner.base_fn.__name__)


def described(config: Any) -> str:
    options = {name: getattr(config, name) for name in _LAUNCH_OPTIONS}
    options |= {"num_ctas": config.num_ctas} if config.num_ctas > 1 else {}
    options |= {"maxnreg": config.maxnreg} if getattr(config, "maxnreg", None) else {}
    return ", ".join(f"{name}={value}" for name, value in {**config.kwargs, **options}.items())


def labels(configs: Sequence[Any], describe: Callable[[Any], str] = described) -> list[str]:
    """Each one's description, with its `pre_hook` where nothing else tells it from another."""
    descriptions = [describe(each) for each in configs]
    rivals: dict[str, dict[object, str]] = {}  # by description, the names of the different hooks
    for description, config in zip(descriptions, configs, strict=True):
        names, hook = rivals.setdefault(description, {}), getattr(config.pre_hook, "func", config.pre_hook)
        name = getattr(hook, "__name__", type(hook).__name__) if hook else "None"
        names.setdefault(_identity(config.pre_hook), f"{name} #{len(names) + 1}" if name in names.values() else name)
    return [
        ", ".join(filter(None, (description, f"pre_hook={rivals[description][_identity(config.pre_hook)]}")))
        if len(rivals[description]) > 1
        else description
        for description, config in zip(descriptions, configs, strict=True)
    ]


def _identity(hook: Any) -> object:
    """A loop over configs may make the same `partial`, method or lambda anew for each."""
    if isinstance(hook, functools.partial):
        return _identity(hook.func), tuple(hook.keywords), *map(id, (*hook.args, *hook.keywords.values()))
    if isinstance(hook, types.MethodType):
        return _identity(hook.__func__), id(hook.__self__)
    if isinstance(hook, types.FunctionType):
        bound = (*(hook.__defaults__ or ()), *(hook.__kwdefaults__ or {}).values(), *(hook.__closure__ or ()))
        return id(hook.__code__), *map(id, bound)
    return id(hook)


def offered(tuner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    """Those that its own pruning leaves for this launch."""
    tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    return list(tuner.prune_configs(dict(kwargs)))


def run_with(config: Any, run: Callable[..., Any], tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
    """An autotuner with one config neither times it nor remembers it."""
    every, tuner.configs = tuner.configs, [config]
    try:
        return run(tuner, *args, **kwargs)
    finally:
        tuner.configs = every


@contextlib.contextmanager
def choosing(wanted: Picks) -> Iterator[Choices]:
    """For compiled kernels. A config that does not compile or fit gives way to the autotuner's own pick."""
    import triton

    choices = Choices(wanted)

    def run_wanted(run: Any, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        if len(tuner.configs) == 1:
            return run(tuner, *args, **kwargs)
        name, every = name_of(tuner), offered(tuner, args, kwargs)
        configs = dict(zip(labels(every), every, strict=True))
        choices.note(name, configs)
        try:
            if wanted.get(name) in configs:
                returned = run_with(configs[wanted[name]], run, tuner, *args, **kwargs)
                choices.used[name] = wanted[name]
                return returned
        except Exception as error:
            if type(error).__name__ not in _SKIPPED_FOR:
                raise
        returned = run(tuner, *args, **kwargs)
        with hooks.ours(HOOK):
            best = (label for label, config in configs.items() if config is tuner.best_config)
            choices.used[name] = next(best, described(tuner.best_config))
        return returned

    undo = hooks.wrap(triton.runtime.Autotuner, "run", run_wanted)
    try:
        yield choices
    finally:
        undo()
