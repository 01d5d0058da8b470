"""A suite in TOML: blocks whose lists are multiplied."""

from __future__ import annotations

import itertools
import math
from typing import Any

from attnbench._envs.user_text import parse_toml
from attnbench._errors import InputError
from attnbench._model.case import Case
from attnbench._suites import columns
from attnbench._suites.limits import require_few_enough
from attnbench._suites.values import read_value

FORMAT = 1

Axes = dict[str, list[Any]]


def cases_in(text: str) -> list[Case]:
    top = _document(text)
    blocks = top.pop("cases", [{}])
    if not isinstance(blocks, list) or not blocks or not all(isinstance(block, dict) for block in blocks):
        raise InputError("each block must start with the line [[cases]], in double brackets.")
    shared = _axes(top)
    placed_axes = {}
    for number, block in enumerate(blocks, 1):
        place = f"[[cases]] number {number}: " if block or len(blocks) > 1 else ""
        with columns.placed(place):
            placed_axes[place] = shared | _axes(block)
    require_few_enough(sum(math.prod(map(len, axes.values())) for axes in placed_axes.values()), "it")
    cases = []
    for place, axes in placed_axes.items():
        with columns.placed(place):
            cases += [columns.case_of(dict(zip(axes, row, strict=True))) for row in itertools.product(*axes.values())]
    return cases


def _document(text: str) -> dict[str, Any]:
    document = parse_toml(text, "it", 'Words need quotes, as in "bf16" and "4k".')
    version = document.pop("format", FORMAT)
    if type(version) is not int or version != FORMAT:
        fix = "Upgrade attnbench." if type(version) is int and version > FORMAT else f"Write format = {FORMAT}."
        raise InputError(f"it has format {version!r}, and this attnbench reads {FORMAT}. {fix}")
    return document


def _axes(table: dict[str, Any]) -> Axes:
    for key, value in table.items():
        if isinstance(value, dict) or (isinstance(value, list) and any(isinstance(item, dict) for item in value)):
            raise InputError(f"unknown table {key[:60]!r}. Each block starts with the line [[cases]].")
    fields = zip(columns.fields_named(table, "key"), table.values(), strict=True)
    return {field: _axis(field, value) for field, value in fields if field != columns.REMARK}


def _axis(field: str, value: object) -> list[Any]:
    if value == []:
        raise InputError(f"{field} is an empty list, which would leave no case. Give a value, or remove the line.")
    # One value of q_lens is a list already, so its axis is a list of lists.
    is_axis = isinstance(value, list) and (not field.endswith("_lens") or isinstance(value[0], list))
    items = value if is_axis and isinstance(value, list) else [value]
    require_few_enough(len(items), field)
    return list(dict.fromkeys(read_value(field, item) for item in items))
