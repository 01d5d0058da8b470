"""Calls a user's kernel at a few more lengths, to see whether each would make a server stall."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from dataclasses import replace

from attnbench._errors import ExecutionError
from attnbench._model.case import Case
from attnbench._model.message import Message
from attnbench._model.protocol import Assignment
from attnbench._model.wording import Note
from attnbench._triton import stalls
from attnbench._triton.inspection import identity
from attnbench._worker import process
from attnbench._worker.trial import Trial

# Triton compiles again for a number that is no longer a multiple of 16. The others are for a kernel that refuses those
# lengths, or that comes after one which takes the length rounded up, or a remainder of it.
_STEPS = (16, -16, 256)
# So many new values are more than a flag, or a length that is rounded up, would have.
_LENGTHS = 3
# With no more queries than this, only the keys grow, as in decoding.
_FEW_QUERIES = 16


def watching(assignment: Assignment) -> contextlib.AbstractContextManager[stalls.Launches]:
    """Only a user's kernel is watched. Ours take every length as a plain argument."""
    return stalls.watching() if assignment.function and identity.is_installed() else contextlib.nullcontext({})


def notes(case: Case, known: stalls.Launches, make_trial: Callable[[Case], Trial]) -> list[Message]:
    """`known` has the launches at the case itself."""

    def call(more: int) -> None:
        make_trial(_longer(case, more)).timed_call()()

    innocent: set[tuple[str, bool]] = set()  # a wider step would give even a rounded length a new value each time
    for step in _STEPS if known else ():
        if -step * _LENGTHS >= min([case.kv_len, *case.kv_lens, *_growing(case)]):
            continue
        process.enter_stage("the calls at other lengths")
        calls = [functools.partial(call, step * count) for count in range(1, _LENGTHS + 1)]
        try:
            found = stalls.following_the_length(known, calls)
        except ExecutionError:
            raise
        except Exception:  # noqa: BLE001 (nobody asked for these lengths)
            continue
        if not found:
            break
        key, names = found
        if names and key[:2] not in innocent:
            return [(Note.RETUNES if key.tunes else Note.RECOMPILES)(kernel=key.kernel, arguments=" and ".join(names))]
        innocent.add(key[:2])
    return []


def _growing(case: Case) -> list[int]:
    return [each for each in (case.seq_len, *case.q_lens) if each > _FEW_QUERIES or case.seq_len == case.kv_len]


def _longer(case: Case, more: int) -> Case:
    def grown(length: int) -> int:
        return length + more if length in _growing(case) else length

    q_lens, kv_lens = tuple(map(grown, case.q_lens)), tuple(length + more for length in case.kv_lens)
    return replace(case, seq_len=grown(case.seq_len), kv_len=case.kv_len + more, q_lens=q_lens, kv_lens=kv_lens)
