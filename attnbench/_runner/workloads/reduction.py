"""The smaller cases that stand in for one that is too large for Triton's interpreter."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace
from typing import Any

from attnbench._model.case import Case

# The largest usual tile. Two of them make a kernel's loop come round.
_TILE = 128
_SHORT = 2 * _TILE
# For a second look at a case whose true length is out of reach, the better one first.
_LONGER = (1024, 512)
_LONGEST = (32768, 8192, 2048, *_LONGER)
# Every usual block size divides this, so such a length keeps the divisors that a kernel may rely on.
_BLOCK_MULTIPLE = 3 * 512
# Scores of a forward pass that the interpreter gets through in a few seconds.
_AFFORDABLE_SCORES = 1 << 23
_BACKWARD_COST = 3
# So many times as many, where one call is made and not all of them.
_ONE_CALL = 2
# A case that is at most so many times the reduced one costs no more than that and a sample of the true shape.
_NEARLY = 1.5
# Enough to make the batch, the heads and their groups all differ, even where each must stay even.
_LARGEST_COUNT = 6

_Counts = tuple[int, int, int]  # batch, KV heads, and query heads for each of those


def reduced(case: Case) -> Case:
    """Keeps what kernels get wrong: more than one batch, head and block, the ragged last block, the mask's shape."""
    smaller = _shortened(_with_few_heads(case, keep_even=False), _SHORT)
    return case if _scores(case) <= _NEARLY * _scores(smaller) else smaller


def widest(case: Case, smaller: Case) -> Case:
    """`smaller` with the true number of query heads for each KV head."""
    return _with_counts(smaller, (smaller.batch if smaller.kv_lens else 1, smaller.kv_heads, _counts(case)[2]))


def with_most_heads(case: Case, smaller: Case) -> Case | None:
    """The true batch and heads, as long as one call affords. Or else `smaller` with one of the two."""
    (batch, *heads), (few, *few_heads) = _counts(case), _counts(smaller)
    batch = few if case.kv_lens else batch
    counts: list[Any] = [(batch, *heads), (few, *heads), (batch, *few_heads)]
    choices = [*(_shortened(case, length) for length in _LONGER), *(_with_counts(smaller, each) for each in counts)]
    return next((each for each in choices if each != smaller and _affordable(each, _ONE_CALL)), None)


def longest(case: Case) -> list[Case]:
    """As long as one call affords: with the fewest heads, and then with enough to confirm a failure."""
    few = _with_few_heads(case, keep_even=True)
    choices = [few, *(_shortened(few, length) for length in _LONGEST)]
    chosen = next((each for each in choices if _affordable(_with_fewest_heads(each), _ONE_CALL)), choices[-1])
    return [_with_fewest_heads(chosen), chosen]


def confirming(case: Case) -> Case:
    """For a failure at the reduced case: one that the kernel has no excuse to fail, with heads enough to show it."""
    few = _with_few_heads(case, keep_even=True)
    choices = [case, few, *(_shortened(few, length) for length in _LONGER)]
    return next(filter(_affordable, choices), choices[-1])


def faithful(case: Case) -> Case:
    """For host code that chooses its path by the shape: the true length, where any number of heads affords it."""
    choices = (case, _with_few_heads(case, keep_even=True), _with_fewest_heads(case))
    return next(filter(_affordable, choices), confirming(case))


def _with_fewest_heads(case: Case) -> Case:
    few = _with_few_sequences(case)
    batch, _, group = _counts(few)
    return _with_counts(few, (batch if case.kv_lens else 1, 1, min(group, 2)))


def _scores(case: Case) -> int:
    return case.heads * sum(max(q_len, _TILE) * max(kv_len, _TILE) for q_len, kv_len in case.lengths)


def _affordable(case: Case, times: int = 1) -> bool:
    return _scores(case) * (_BACKWARD_COST if case.backward else 1) <= times * _AFFORDABLE_SCORES


def _counts(case: Case) -> _Counts:
    return case.batch, case.kv_heads, case.heads // case.kv_heads


def _with_counts(case: Case, counts: _Counts) -> Case:
    batch, kv_heads, group = counts
    return replace(case, batch=batch, heads=kv_heads * group, kv_heads=kv_heads)


def _with_few_heads(case: Case, *, keep_even: bool) -> Case:
    """The fewest that keep unequal counts unequal: an index that takes one for another is right where they agree."""
    case = _with_few_sequences(case)
    true = _counts(case)

    def options(count: int) -> range:
        return range(min(count, 2), min(count, _LARGEST_COUNT) + 1, 2 if keep_even and count % 2 == 0 else 1)

    def demerits(counts: _Counts) -> tuple[int, int]:
        hidden = sum(now and not was for now, was in zip(_ties(counts), _ties(true), strict=True))
        return hidden, math.prod(counts)

    batches = [case.batch] if case.kv_lens else options(case.batch)
    return _with_counts(case, min(itertools.product(batches, options(true[1]), options(true[2])), key=demerits))


def _with_few_sequences(case: Case) -> Case:
    """Of a served batch, which has hundreds: the longest, the ends, and some of each number of queries."""
    if not case.page or not case.kv_lens or case.batch <= _LARGEST_COUNT:
        return case
    q_lens, kv_lens = zip(*case.lengths, strict=True)
    wanted = [q_lens.index(case.seq_len), kv_lens.index(case.kv_len), 0, case.batch - 1]
    wanted += [*map(q_lens.index, sorted(set(q_lens))), *range(case.batch)]
    return _with_lengths(case, [case.lengths[index] for index in sorted(list(dict.fromkeys(wanted))[:_LARGEST_COUNT])])


def _with_lengths(case: Case, lengths: list[tuple[int, int]], **fields: Any) -> Case:
    q_lens, kv_lens = zip(*lengths, strict=True)
    sizes: dict[str, Any] = {"batch": len(lengths), "seq_len": max(q_lens), "kv_len": max(kv_lens)}
    return replace(case, q_lens=q_lens if case.varlen else (), kv_lens=kv_lens, **sizes, **fields)


def _ties(counts: _Counts) -> tuple[bool, ...]:
    batch, kv_heads, group = counts
    return batch == kv_heads * group, batch == kv_heads, kv_heads == group


def _shortened(case: Case, about: int) -> Case:
    names = [name for name, variant in case.variants.items() if variant.is_length]
    fields: dict[str, Any] = {name: _shorter(getattr(case, name), about // 2) for name in names}
    if not case.kv_lens:
        q_len, kv_len = _shorter_pair(case.seq_len, case.kv_len, about)
        return replace(case, seq_len=q_len, kv_len=kv_len, **fields)
    return _with_lengths(case, [_shorter_pair(q_len, kv_len, about) for q_len, kv_len in case.lengths], **fields)


def _shorter(length: int, about: int) -> int:
    """It leaves the same ragged last block."""
    if length <= about:
        return length
    if about <= _SHORT:
        return about - -length % (about // 2)
    return about + (length - about) % _stride(length, about)


def _stride(length: int, about: int) -> int:
    """By how much a shortened length may change, and still stand for the true one."""
    return _TILE if about <= _SHORT else math.lcm(math.gcd(length, _BLOCK_MULTIPLE), _TILE)


def _shorter_pair(q_len: int, kv_len: int, about: int) -> tuple[int, int]:
    """The longer one stays the longer."""
    q_short, kv_short = _shorter(q_len, about), _shorter(kv_len, about)
    while q_len < kv_len and q_short >= kv_short:
        kv_short += _stride(kv_len, about)
    while q_len > kv_len and q_short <= kv_short:
        q_short += _stride(q_len, about)
    return q_short, kv_short
