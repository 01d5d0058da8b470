"""Checks a case that is too large for the interpreter: a few programs of each launch run, and their rows are compared.

Imports NumPy.
"""

from __future__ import annotations

import bisect
import functools
import itertools
import math
import mmap
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import torch

from attnbench._backends._base import Backend
from attnbench._model.case import Case
from attnbench._model.protocol import Interpreted
from attnbench._model.wording import Reason
from attnbench._triton import limits
from attnbench._triton.fake_cuda import sparse
from attnbench._worker import accuracy, process, reference
from attnbench._worker.device import Cpu
from attnbench._worker.making import TORCH_DTYPES, TensorMaker
from attnbench._worker.reference import Piece
from attnbench._worker.trial import Trial, wrong

# An input repeats after so many pages. They are primes, so that no wrong index lands on an equal value.
_PERIODS = {"q": 251, "k": 1021, "v": 1019, "dout": 241}
# One program may make an access to memory for every two keys: eight for each block of 16.
_KEYS_PER_ACCESS, _FEWEST_ACCESSES = 2, 2048
# Each costs the reference a pass over a head's keys.
_MOST_PIECES = 16
# Their rows depend on one query each.
_BY_QUERY = ("out", "dq")


class _Maker(TensorMaker):
    def memory(self, name: str, shape: tuple[int, ...], *, padded: bool) -> torch.Tensor:
        with torch._C._DisableTorchDispatch():
            return sparse.repeating(_values(name, self._case.dtype_of(name), self._case.factor_of(name)), shape)


@functools.lru_cache(maxsize=8)
def _values(name: str, dtype: str, factor: float) -> torch.Tensor:
    count = _PERIODS[name] * mmap.PAGESIZE // TORCH_DTYPES[dtype].itemsize
    return (torch.randn(count, generator=torch.Generator().manual_seed(_PERIODS[name])) / factor).to(
        TORCH_DTYPES[dtype]
    )


def examine(backend: Backend, attempt: Interpreted) -> None:
    """Raises `Failed` if a row is wrong."""
    result, case, device = attempt.result, attempt.result.case, Cpu()
    process.enter_stage("a sample of the programs at the true shape")
    limits.state.sample_work = max(max(case.seq_len, case.kv_len) // _KEYS_PER_ACCESS, _FEWEST_ACCESSES)
    try:
        with sparse.SparseMode():
            trial = Trial(backend, case, device.torch, maker=_Maker(case, device.torch))
            results = trial.evaluate()
    finally:
        limits.state.sample_work = 0
    attempt.wants_heads = limits.state.cut_off
    # A mask of dropout is known only from many calls, and a kernel's own reference computes every row.
    if case.dropout or backend.has_reference or not all(map(sparse.is_whole, trial.inputs.of_variants.values())):
        return
    for name in (name for name in _BY_QUERY if name in results):
        pieces = list(_pieces(case, results[name]))
        if not pieces:
            continue
        _note_gaps(attempt, results[name])
        pieces = pieces[: -1 : math.ceil(len(pieces) / _MOST_PIECES)] + pieces[-1:]
        for piece in pieces:
            if bad := (~piece.of(name, results[name]).isfinite().all(-1)).flatten().nonzero().flatten().tolist():
                raise wrong(Reason.UNWRITTEN(tensor=name, rows=len(bad), where=piece.place(name, bad[0])))
        (errors,) = accuracy.measure(trial, [{name: results[name]}], pieces, device, 1.0, {})
        if reason := accuracy.violation(errors):
            result.accuracy = errors
            raise wrong(reason)
        result.sampled_rows += errors[name].elements // results[name].shape[3] if name == "out" and errors else 0


def _note_gaps(attempt: Interpreted, tensor: torch.Tensor) -> None:
    """The grid's corners nearly always write the far ends. If not, the grid may be too small, or an index may wrap."""
    if sparse.is_whole(tensor):
        return
    case, (batches, heads, rows) = attempt.result.case, map(set, zip(*_known_rows(tensor), strict=True))
    ends = [queries.stop for queries, _ in reference.sequences(case) if queries.stop - queries.start == case.seq_len]
    attempt.wants_length |= not any(end - 1 in rows for end in ends)
    shows_last_head = tensor.shape[0] - 1 in batches and tensor.shape[1] - 1 in heads
    attempt.wants_heads |= not (shows_last_head or limits.state.leapt)


def _pieces(case: Case, tensor: torch.Tensor) -> Iterator[Piece]:
    if sparse.is_whole(tensor):
        yield from reference.all_pieces(case, Cpu.chunk_elements)
        return
    group, sequences = case.heads // case.kv_heads, reference.sequences(case)
    starts = [queries.start for queries, _ in sequences]
    rows: dict[tuple[int, int], list[int]] = defaultdict(list)  # by sequence and head
    for batch, head, row in _known_rows(tensor):
        sequence = bisect.bisect_right(starts, row) - 1 if case.varlen else batch
        rows[sequence, head].append(row - starts[sequence])
    # A kernel may put a group's heads into one block.
    members: dict[tuple[int, int, range], list[int]] = defaultdict(list)
    for (sequence, head), numbers in rows.items():
        for run in _runs(numbers):
            members[sequence, head // group, run].append(head % group)
    for (sequence, kv_head, run), numbers in members.items():
        yield from (
            Piece(case, sequence, range(kv_head, kv_head + 1), *sequences[sequence], each, run)
            for each in _runs(numbers)
        )


def _known_rows(tensor: torch.Tensor) -> list[list[int]]:
    """The batch, head and row of each that is known in full."""
    flat = np.ravel_multi_index(sparse.known_indices(tensor)[:3], tensor.shape[:3])
    rows, counts = np.unique(flat, return_counts=True)
    return list(np.stack(np.unravel_index(rows[counts == tensor.shape[3]], tensor.shape[:3]), 1).tolist())


def _runs(numbers: list[int]) -> Iterator[range]:
    for _, pairs in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        run = [number for _, number in pairs]
        yield range(run[0], run[-1] + 1)
