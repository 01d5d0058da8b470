"""Finds the argument for which a kernel is compiled or tuned again at each new length. Standard library only."""

from __future__ import annotations

import contextlib
import numbers
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

from attnbench._triton import configs, hooks

HOOK = "the watch for recompilation"


class Key(NamedTuple):
    """The values by which a launch finds its config, or its compiled code."""

    kernel: str
    tunes: bool
    values: tuple[tuple[str, str], ...]


class _NewKey(BaseException):
    """Ends a call before it compiles or tunes. Host code may catch every Exception."""


Launches = dict[Key, Any]  # with the compiled kernel that each returned


@contextlib.contextmanager
def watching(known: Launches | None = None) -> Iterator[Launches]:
    """Yields the launches inside. If some are `known`, none is made, and the block ends at the first other one."""
    import triton

    seen: Launches = {}

    def note(kernel: str, tunes: bool, names: Collection[str], arguments: dict[str, Any]) -> Key:
        values = {name: getattr(arguments.get(name), "value", arguments.get(name)) for name in names}
        key = Key(kernel, tunes, tuple((name, repr(each)) for name, each in values.items() if _may_follow(each)))
        seen.setdefault(key)
        if known is not None and key not in known:
            raise _NewKey
        return key

    def on_tuner(run: Any, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        with hooks.ours(HOOK):
            names = tuner.keys if hasattr(tuner, "keys") else [tuner.arg_names[index] for index in tuner.key_idx]
            if len(tuner.configs) > 1:
                note(configs.name_of(tuner), True, names, dict(zip(tuner.arg_names, args, strict=False)) | kwargs)
        return run(tuner, *args, **kwargs)

    def on_launch(run: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        with hooks.ours(HOOK):
            names = [each.name for each in function.params if each.is_constexpr]
            key = note(function.fn.__name__, False, names, dict(zip(function.arg_names, args, strict=False)) | kwargs)
        # A kernel may rightly count on its lengths, and at another one fault the GPU.
        seen[key] = run(function, *args, **kwargs) if known is None else known[key]
        return seen[key]

    with contextlib.ExitStack() as undo, contextlib.suppress(_NewKey):
        undo.callback(hooks.wrap(triton.runtime.Autotuner, "run", on_tuner))
        undo.callback(hooks.wrap(triton.runtime.JITFunction, "run", on_launch))
        yield seen


def _may_follow(value: Any) -> bool:
    """Whether it could have a new value at each length. A flag cannot, and would end the call for nothing."""
    return _is_plain(value) and not isinstance(value, bool | None)


def _is_plain(value: Any) -> bool:
    """Whether equal values print alike. A tuple may be a shape, or strides."""
    value = getattr(value, "value", value)
    return all(map(_is_plain, value)) if isinstance(value, tuple) else isinstance(value, numbers.Real | str | None)


def following_the_length(known: Launches, calls: Collection[Callable[[], object]]) -> tuple[Key, list[str]] | None:
    """Each call has another length. Returns a launch, and its arguments that have a new value in every call.

    With no such argument, every call ended at some new launch, and those after it were not seen.
    """
    new: list[Key] = []
    for call in calls:
        with watching(known) as seen:
            call()
        key = next((key for key in seen if key not in known), None)
        if not key:
            return None
        if new and key[:2] != new[0][:2]:
            return key, []
        new.append(key)
    before = {item for key in known if key[:2] == new[0][:2] for item in key.values}
    values = [dict(set(key.values) - before) for key in new]
    names = [name for name, _ in new[0].values if len({each[name] for each in values if name in each}) == len(calls)]
    return new[0], names
