"""What replaces an API that a Triton release removed, by the words of its error. Standard library only."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from attnbench._model.launch import Function, Launch

_RENAMED = {
    "_experimental_make_tensor_descriptor": "make_tensor_descriptor",
    "async_copy_global_to_shared": "async_load",
    "async_copy_shared_to_global": "async_store",
}
_MISSING = re.compile(r"has no attribute '(\w+)'")
_GLOBAL = re.compile(r"Cannot access global variable (\w+)")
_ADVICE = {
    r"Block pointers have been removed|'make_block_ptr'": (
        "Replace tl.make_block_ptr with tl.make_tensor_descriptor, and load with its .load(offsets) in place of "
        "tl.advance and tl.load. That needs triton.set_allocator on the host. Plain pointers with a mask work too."
    ),
    r"_experimental_descriptor_(load|store)|experimental_descriptor\b|fill_[12]d_tma_descriptor": (
        "Make the descriptor with triton.tools.tensor_descriptor.TensorDescriptor on the host, or with "
        "tl.make_tensor_descriptor in the kernel, and use its .load(offsets) and .store(offsets, value)."
    ),
    r"attribute 'src'|_set_src\(": "Call kernel._unsafe_update_src(text) in place of assigning to kernel.src.",
    r"num_consumer_groups|num_buffers_warp_spec|reg_dec_producer|reg_inc_consumer|'async_task'": (
        "Leave out Triton 3.2's settings for warp specialisation, and loop with tl.range(..., warp_specialize=True)."
    ),
}


def advice(error: str) -> str:
    """For what takes more than a new name."""
    return next((text for pattern, text in _ADVICE.items() if re.search(pattern, error)), "")


def edits(launch: Launch, error: str) -> Iterator[tuple[str, Launch]]:
    """The launch with its source fixed, under a description of the edit. An upgrade may be in either direction."""
    for renamed in (_RENAMED, {new: old for old, new in _RENAMED.items()}):
        # All at once, since the siblings of the missing one went in the same release.
        used = {old: new for old, new in renamed.items() if _uses(launch, old)}
        if used.keys() & _MISSING.findall(error):
            functions = [replace(each, source=_with_names(each.source, used)) for each in launch.functions]
            yield (
                ", ".join(f"{new} in place of {old}" for old, new in used.items()),
                replace(launch, functions=functions),
            )
    if _GLOBAL.search(error):
        names = {*_GLOBAL.findall(error), *(name for each in launch.functions for name in each.annotated)}
        functions = [_with_constants(each, names) for each in launch.functions]
        yield ", ".join(f"{name} = tl.constexpr(...)" for name in sorted(names)), replace(launch, functions=functions)


def _uses(launch: Launch, attribute: str) -> bool:
    return any(re.search(rf"\.{attribute}\b", each.source) for each in launch.functions)


def _with_constants(function: Function, names: set[str]) -> Function:
    values = {name: _constant(value) if name in names else value for name, value in function.names.items()}
    return replace(function, names=values)


def _constant(value: object) -> object:
    return value if isinstance(value, dict) and value["kind"] == "constexpr" else {"kind": "constexpr", "value": value}


def _with_names(source: str, names: dict[str, str]) -> str:
    return re.sub(r"(?<=\.)\w+", lambda found: names.get(found[0], found[0]), source)
