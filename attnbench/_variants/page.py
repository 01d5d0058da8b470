"""A paged cache: key j of sequence b is slot j % `page` of the page `page_table[b, j // page]`.

The pages lie in no order, and neighbouring sequences share their first. Every slot that holds no key holds NaN.
"""

from __future__ import annotations

import functools
import math
import random
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from attnbench._variants._base import Maker, Shape, Variant

if TYPE_CHECKING:
    from torch import Tensor

    from attnbench._model.case import Case

_CACHES = ("k", "v")
_LARGEST_PAGE = 1 << 16
# There is one page to spare for each so many.
_PAGES_PER_SPARE = 16


class _Allocation(NamedTuple):
    pages: int
    table: list[list[int]]  # each sequence's pages
    unused: list[int]


@functools.lru_cache(maxsize=4)
def _allocation(size: int, kv_lens: tuple[int, ...]) -> _Allocation:
    counts = [-(-length // size) for length in kv_lens]
    # Mostly as many as the padded table has entries, so that a kernel that ignores it is wrong, and does not crash.
    needed = min(len(counts) * max(counts), 2 * sum(counts))
    pages = needed + needed // _PAGES_PER_SPARE + 2
    # Page 0 stays unused, and pads the table, as in vLLM.
    free = random.Random(0).sample(range(1, pages), pages - 1)
    table: list[list[int]] = []
    for index, count in enumerate(counts):
        shared = table[-1][:1] if index % 2 and min(count, counts[index - 1]) > 1 else []
        table.append(shared + [free.pop() for _ in range(count - len(shared))])
    return _Allocation(pages, table, [0, *free])


def _allocation_of(case: Case) -> _Allocation:
    return _allocation(case.page, tuple(kv_len for _, kv_len in case.lengths))


class Page(Variant):
    unused = 0
    other_names = ("page_size",)  # not block_size, which is also a kernel's tile
    feature = "paged"
    implies = ("cross", "bottom_right")
    has_backward = False
    test_value = 16

    def problem(self, case: Case) -> str:
        if not 0 < case.page <= _LARGEST_PAGE:
            return f"page is {case.page}, and must be a number of keys up to {_LARGEST_PAGE}, or 0 for none."
        if "top_left" in case.features:
            return "the masks of a paged case are aligned bottom right. Leave out top_left."
        return "page takes no dropout." if case.dropout else ""

    def shape(self, case: Case, name: str, shape: Shape) -> Shape:
        return (_allocation_of(case).pages, shape[1], case.page, shape[3]) if name in _CACHES else shape

    def heads_inside_rows(self, name: str) -> bool:
        return name in _CACHES

    def poison(self, case: Case, name: str, values: Tensor) -> None:
        if name not in _CACHES:
            return
        _, table, unused = _allocation_of(case)
        values[unused] = math.nan
        for pages, (_, kv_len) in zip(table, case.lengths, strict=True):
            if kv_len % case.page:
                values[pages[-1], :, kv_len % case.page :] = math.nan

    def gather(self, case: Case, stored: Tensor, sequence: int) -> Tensor:
        pages = stored[_allocation_of(case).table[sequence] or [0]]
        return pages.transpose(0, 1).flatten(1, 2)[:, : case.lengths[sequence][1]]

    def inputs(self, case: Case, make: Maker) -> dict[str, Tensor]:
        most = -(-case.kv_len // case.page)
        table = [pages + [0] * (most - len(pages)) for pages in _allocation_of(case).table]
        kv_lens = [kv_len for _, kv_len in case.lengths]
        return {"page_table": make.constant(table, "int32"), "kv_lens": make.constant(kv_lens, "int32")}

    def keywords(self, name: str, case: Case, inputs: Mapping[str, Tensor]) -> dict[str, Any]:
        return {"page_table": inputs["page_table"], "kv_lens": inputs["kv_lens"]}


VARIANT = Page()
