"""Finds the argument for which a kernel is compiled or tuned again at each new length. Standard library only."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

from attnbench._triton import configs, hooks

HOOK = "the watch for recompilation"


class Key(NamedTuple):
    """The numbers by which a launch finds its config, or its compiled code."""

    kernel: str
    tunes: bool
    values: tuple[tuple[str, Any], ...]


class _NewKey(BaseException):
    """Ends a call before it compiles or tunes. Host code may catch every Exception."""


@contextlib.contextmanager
def watching(known: Collection[Key] | None = None) -> Iterator[list[Key]]:
    """Yields the keys of the launches inside. If some are `known`, the block ends at the first other one."""
    import triton

    seen: list[Key] = []

    def note(kernel: str, tunes: bool, names: Collection[str], arguments: dict[str, Any]) -> None:
        values = {name: getattr(arguments.get(name), "value", arguments.get(name)) for name in names}
        seen.append(
            Key(
                kernel,
                tunes,
                tuple(item for item in values.items() if type(item[1]) in (int, float) and item[1] == item[1]),
            )
        )
        if known is not None and seen[-1] not in known:
            raise _NewKey

    def on_tuner(run: Any, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        with hooks.ours(HOOK):
            names = tuner.keys if hasattr(tuner, "keys") else [tuner.arg_names[index] for index in tuner.key_idx]
            if len(tuner.configs) > 1:
                note(configs.name_of(tuner), True, names, dict(zip(tuner.arg_names, args, strict=False)) | kwargs)
        return run(tuner, *args, **kwargs)

    def on_launch(run: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        with hooks.ours(HOOK):
            names = [each.name for each in function.params if each.is_constexpr]
            note(function.fn.__name__, False, names, dict(zip(function.arg_names, args, strict=False)) | kwargs)
        return run(function, *args, **kwargs)

    with contextlib.ExitStack() as undo, contextlib.suppress(_NewKey):
        undo.callback(hooks.wrap(triton.runtime.Autotuner, "run", on_tuner))
        undo.callback(hooks.wrap(triton.runtime.JITFunction, "run", on_launch))
        yield seen


def following_the_length(
    known: Collection[Key], calls: Collection[Callable[[], object]]
) -> tuple[Key, list[str]] | None:
    """Each call has another length. Returns a launch, and its arguments that have a new value in every call."""
    new: list[Key] = []
    for call in calls:
        with watching(known) as seen:
            call()
        if not seen or seen[-1] in known or (new and seen[-1][:2] != new[0][:2]):
            return None
        new.append(seen[-1])
    before = {item for key in known if key[:2] == new[0][:2] for item in key.values}
    values = [dict(set(key.values) - before) for key in new]
    names = [name for name, _ in new[0].values if len({each[name] for each in values if name in each}) == len(calls)]
    return (new[0], names) if names else None
