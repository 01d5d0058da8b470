"""A chunked mask, as in Llama 4: the keys are cut into runs of `chunk`, and a query sees the run of its diagonal."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from attnbench._variants._base import Mistake, Variant

if TYPE_CHECKING:
    from torch import Tensor

    from attnbench._model.case import Case


class Chunk(Variant):
    unused = 0
    other_names = ("attention_chunk", "attention_chunk_size")
    test_value = 96
    is_length = True

    def problem(self, case: Case) -> str:
        return f"chunk is {case.chunk}, and must be a number of keys, or 0 for none." if case.chunk < 0 else ""

    def mask(self, case: Case, seen: Tensor, diagonal: Tensor, key: Tensor) -> Tensor:
        return seen & (diagonal // case.chunk == key // case.chunk)

    def key_range(self, case: Case, keys: range, diagonal: int) -> range:
        first = diagonal - diagonal % case.chunk
        return range(max(keys.start, first), max(min(keys.stop, first + case.chunk), 0))

    def visible_pairs(self, case: Case, in_band: int, q_len: int, kv_len: int) -> int:
        size, shift = case.chunk, case.shift(q_len, kv_len)

        def pairs_in(index: int) -> int:
            start, stop = max(index * size, shift), min((index + 1) * size, shift + q_len)
            return case.pairs_in_band(stop - start, min(size, kv_len - index * size), start - index * size)

        chunks = range(max(shift, 0) // size, (min(shift + q_len, kv_len) - 1) // size + 1)
        # Only the first and the last can lack queries or keys.
        return sum(map(pairs_in, {*chunks[:1], *chunks[-1:]})) + len(chunks[1:-1]) * case.pairs_in_band(size, size, 0)

    def mistakes(self, case: Case, inputs: Mapping[str, Tensor]) -> Iterator[Mistake]:
        yield Mistake("no chunks", {"chunk": 0})
        yield Mistake("a sliding window in place of chunks", {"chunk": 0, "window": case.chunk})
        for size in filter(None, (case.chunk - 1, case.chunk + 1)):
            yield Mistake(f"chunks of {size}", {"chunk": size})


VARIANT = Chunk()
