"""Groups items by a key. itertools.groupby does that only for neighbours."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

_Item = TypeVar("_Item")
_Key = TypeVar("_Key")


def grouped(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    """Both the groups and their members keep their order."""
    groups: dict[_Key, list[_Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def side_by_side(runs: Iterable[Iterable[_Item]], key: Callable[[_Item], _Key]) -> dict[_Key, list[list[_Item]]]:
    """For each key, its items in each run."""
    by_run = [grouped(items, key) for items in runs]
    return {each: [groups.get(each, []) for groups in by_run] for groups in by_run for each in groups}
