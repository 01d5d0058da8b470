"""Which launches of different sides are one cell, and how one side's launch is made on another's inputs."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from attnbench._grouping import grouped
from attnbench._model.launch import Launch, Value
from attnbench._model.program_case import tensors_of, without_decisions
from attnbench._runner.programs.observations import Key, Seen

Row = list[Seen | None]  # by side

# The rest of such a name lists the ops that were fused, and changes with torch.
_INDUCTORS = re.compile(r"triton_(tem|poi|red|per|for)_")
_SEED = re.compile(r"seed|philox|(\b|_)rng(\b|_)", re.IGNORECASE)


def matched(sides: Sequence[Mapping[Key, Seen]]) -> dict[Key, Row]:
    """A cell bears the name and the id of the first side that has it."""
    rows: dict[Key, Row] = {}
    for index, launches in enumerate(sides):
        left = dict(launches)
        for identity in (_signature, _as_called, _generated_code, _kernel_and_tensors):
            _pair(rows, left, index, identity)
        for key, seen in left.items():
            rows.setdefault(key, [None] * len(sides))[index] = seen
    return rows


def _pair(rows: dict[Key, Row], left: dict[Key, Seen], index: int, identity: Callable[[Seen], Hashable]) -> None:
    """Several of one identity are paired in their order, if each side has as many."""
    waiting = grouped((row for row in rows.values() if not row[index]), lambda row: identity(first_of(row)))
    for name, keys in grouped(list(left), lambda key: identity(left[key])).items():
        if len(waiting.get(name, ())) == len(keys):
            for row, key in zip(waiting[name], keys, strict=True):
                if not _switches_differ(first_of(row).launch, left[key].launch):
                    row[index] = left.pop(key)


def first_of(row: Row) -> Seen:
    return next(filter(None, row))


def _signature(seen: Seen) -> Hashable:
    return seen.launch.kernel, seen.launch.case


def _as_called(seen: Seen) -> Hashable:
    """A kernel's heuristics may decide otherwise on another Triton or after an edit."""
    return seen.launch.kernel, without_decisions(seen.launch.case)


def _generated_code(seen: Seen) -> Hashable:
    """The id of Inductor's launch covers its source, and not its name."""
    return seen.launch.case if _INDUCTORS.match(seen.launch.kernel) else _signature(seen)


def _kernel_and_tensors(seen: Seen) -> Hashable:
    """Host code may tile differently on another Triton or after an edit, and Inductor may write other code."""
    kernel = "triton_tem" if seen.launch.kernel.startswith("triton_tem_") else seen.launch.kernel
    return kernel, tensors_of(seen.launch.case), seen.test


def _switches_differ(one: Launch, other: Launch) -> bool:
    """Such as CAUSAL. An autotuner's switches only tune, but then the signatures are equal."""
    shared = ((value, other.constants.get(name, value)) for name, value in one.constants.items())
    called_alike = without_decisions(one.case) == without_decisions(other.case)
    return not called_alike and any(isinstance(old, (bool, str)) and old != new for old, new in shared)


@dataclass(frozen=True)
class Transplant:
    launch: Launch
    places: list[int | None]  # for each of its storages, the one of the source whose content it got

    def translated(self, outputs: Sequence[str], own: Sequence[str]) -> list[str]:
        """The source's outputs in this launch's order. A storage that the source lacks is not compared."""
        return [mine if place is None else outputs[place] for place, mine in zip(self.places, own, strict=True)]


def on_inputs_of(source: Launch, own: Launch, *, edited: bool) -> Transplant | None:
    """The side's own code and config on the source's inputs, if they fit. With `edited`, its own scalars too."""
    same_code = (own.case, own.code) == (source.case, source.code) and not edited
    if own is source or (same_code and own.config == source.config):
        return Transplant(replace(source, functions=own.functions), list(range(len(source.memory))))
    if same_code and own.arguments != source.arguments:  # its grid is for other values
        return None
    places = _places(source, own)
    if any(memory.after and index not in places for index, memory in enumerate(source.memory)):
        return None
    memory = [mine if place is None else source.memory[place] for place, mine in zip(places, own.memory, strict=True)]
    return Transplant(replace(own, memory=memory), places) if any(place is not None for place in places) else None


def with_scalars_of(source: Launch, own: Launch) -> Launch | None:
    """For launches that two different tests made, each with its own scale or length. None if they do not fit."""
    if (own.case, own.code, own.config) == (source.case, source.code, source.config):
        return replace(source, functions=own.functions)
    if own.arguments == source.arguments:
        return own
    fits = own.config == source.config and list(own.tensors()) == list(source.tensors())
    fits = fits and own.arguments.keys() == source.arguments.keys()
    return replace(own, arguments=source.arguments, grid=source.grid) if fits else None


def with_seeds_of(source: Launch, own: Launch) -> Launch:
    """Host code draws them from the clock, or from a generator that an added test has moved on."""
    seeds = {name: source.arguments[name] for name in other_scalars(source, own) if _SEED.search(name)}
    return replace(own, arguments=own.arguments | seeds) if seeds else own


def other_scalars(source: Launch, own: Launch) -> dict[str, tuple[object, object]]:
    """By name, the numbers that both launches pass, and that differ."""
    pairs = {name: (_number(source.arguments.get(name)), _number(value)) for name, value in own.arguments.items()}
    return {name: (old, new) for name, (old, new) in pairs.items() if None not in (old, new) and old != new}


def _number(value: Value) -> object:
    if isinstance(value, dict):
        return value["value"] if value["kind"] in ("int", "float") else None
    return value


def _places(source: Launch, own: Launch) -> list[int | None]:
    """Tensors correspond by position if all are laid out alike, and else by name."""
    theirs, ours = list(source.tensors()), list(own.tensors())
    if [each for _, each in theirs] == [each for _, each in ours] and _named_apart(theirs, ours):
        partners = [each for _, each in theirs]
    else:
        by_name = grouped(theirs, lambda pair: pair[0])
        partners = [by_name[name].pop(0)[1] if by_name.get(name) else {} for name, _ in ours]
    found: list[set[int | None]] = [set() for _ in own.memory]
    for (_, tensor), partner in zip(ours, partners, strict=True):
        alike = {**partner, "memory": tensor["memory"]} == tensor
        fits = alike and source.memory[partner["memory"]].size == own.memory[tensor["memory"]].size
        found[tensor["memory"]].add(partner["memory"] if fits else None)
    return [each.pop() if len(each) == 1 else None for each in found]


def _named_apart(theirs: list[tuple[str, Any]], ours: list[tuple[str, Any]]) -> bool:
    """Whether no parameter has merely moved."""
    names = [name for name, _ in theirs]
    return all(name not in names or names[index] == name for index, (name, _) in enumerate(ours))
