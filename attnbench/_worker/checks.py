"""Decides whether a backend's results are right. docs/verdicts.md gives the procedure."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Iterator

import torch

from attnbench._backends._user import UserKernel
from attnbench._records.messages import Failed
from attnbench._records.result import Accuracy, Result
from attnbench._worker import accuracy, dropout, fairness, stages, staleness
from attnbench._worker.device import Cpu
from attnbench._worker.digest import digest, same_bits
from attnbench._worker.pieces import Piece, all_pieces, corner_pieces, end_pieces
from attnbench._worker.trial import Tensors, Trial, wrong

SEED = 1
_LARGE_LOGITS_SEED = 2
# Scores then have this standard deviation: one in 17 is above 100, and exp overflows float32 at 89.
_LARGE_LOGITS = 64
_LOW_LOGITS_SEED = 3
# Every score is then about this far below 0, and exp underflows float32 at -104.
_LOW_LOGITS = 128
# Whatever the scale, its square must fit fp16, in which unfused code stores the scores before it scales them.
_LARGEST_SHIFT_FACTOR = 64
# Q must stay finite, and so must dK, which grows with it.
_LARGEST_GAIN = {"fp8": 64.0, "fp16": 2048.0}
# A recovered dropout mask takes a byte for each score; beyond this only the end heads are compared.
_MASK_BYTES = 1 << 29


class Examination:
    """Fills in a result. Raises `Failed` at the first thing that is wrong."""

    def __init__(self, trial: Trial, device: Cpu, result: Result) -> None:
        self._trial, self._device, self._result = trial, device, result
        case = trial.case
        self._gain = _LARGE_LOGITS / (case.softmax_scale * math.sqrt(case.head_dim))
        self._gain = min(self._gain, _LARGEST_GAIN.get(case.dtype, math.inf))
        self._large: Tensors = {}
        self._usual: Tensors = {}
        self._tuned: Tensors = {}
        self._masks: dropout.Masks = {}

    def tuning_call(self) -> None:
        """Optional, before the others. Large logits make dQ and dK vanish, and so hide what trials added to them."""
        self._trial.fill(SEED)
        stages.enter("the first call")
        self._tuned = self._trial.evaluate()

    def first_call(self) -> None:
        """Compiles. Its inputs have large logits, and its results are the ones that a stale second call would give."""
        self._trial.fill(_LARGE_LOGITS_SEED, self._gain)
        stages.enter("the first call")
        started = time.perf_counter()
        self._large = self._trial.evaluate()
        self._device.synchronize()
        self._result.first_call_s = round(time.perf_counter() - started, 3)

    def second_call(self) -> None:
        """New values in the same memory, with uninitialised memory poisoned."""
        trial = self._trial
        trial.fill(SEED)
        self._result.inputs_hash = digest(trial.tensors[name] for name in "qkv")
        stages.enter("the second call")
        with self._device.poisoned(2 * sum(tensor.nbytes for tensor in self._large.values())):
            self._usual = trial.evaluate()
        self._device.synchronize()
        self._result.outputs_hash = digest(self._usual.values())

    def judge(self, *, thorough: bool) -> None:
        """Fewer calls are made unless `thorough`, for the interpreter, where each takes seconds."""
        trial, case = self._trial, self._trial.case
        if name := trial.overwritten(SEED):
            raise wrong(f"the input {name} was overwritten")
        _require_finite(self._usual, "is unwritten or not finite")
        others = {"a repeated call": trial.evaluate() if thorough else {}, "the first call": self._tuned}
        others = {which: results for which, results in others.items() if self._differs(results)}
        self._result.deterministic = "a repeated call" not in others if thorough else None

        pieces = all_pieces(case, self._device.chunk_elements)
        if case.dropout:
            pieces = self._recover_masks(pieces)
        calls = [self._usual, *others.values()]
        self._result.accuracy, *errors = accuracy.measure(trial, calls, pieces, self._device, 1.0, self._masks)
        self._require_within_bounds()
        for (which, results), error in zip(others.items(), errors, strict=True):
            _require_finite(results, f"of {which} is not finite")
            _require(error, f"on {which}, ")

        spots = pieces if case.dropout else end_pieces(case)
        for when, results in self._calls_as_in_a_model(thorough):
            if self._differs(results):
                _require_finite(results, f"is not finite, {when},")
                _require(self._measure(results, spots), f"{when}, ")
        staleness.require_inputs_heeded(
            trial, self._usual["out"], lambda results: self._measure(results, spots), one_by_one=thorough
        )
        trial.fill(_LARGE_LOGITS_SEED, self._gain)
        _require_finite(self._large, "overflows on logits above 100: it is not finite")
        _require(self._measure(self._large, spots, self._gain), "on logits above 100, ")
        if thorough or not case.backward:
            self._require_right_on_low_logits(spots)

    def _differs(self, results: Tensors) -> bool:
        return not all(same_bits(tensor, self._usual[name]) for name, tensor in results.items())

    def _calls_as_in_a_model(self, thorough: bool) -> Iterator[tuple[str, Tensors]]:
        """Backward passes that a model makes, and a benchmark does not."""
        trial = self._trial
        if not trial.case.backward:
            return
        stages.enter("the backward passes that a model makes")
        if trial.case.strided:
            yield "with a strided dout after a dense one", trial.evaluate_with_strided_dout()
        # A Backend is bound to one layer, and may keep a workspace for it. A user's function serves every layer.
        if thorough and isinstance(trial.backend, UserKernel):
            yield "with another layer's forward pass before the backward pass", trial.evaluate_around_another_layer()

    def _require_right_on_low_logits(self, spots: list[Piece]) -> None:
        """Softmax ignores a shift of all its logits. A maximum that starts at 0 does not, nor does a padding key."""
        trial, case = self._trial, self._trial.case
        size = min(math.sqrt(_LOW_LOGITS / case.softmax_scale), _LARGEST_SHIFT_FACTOR)
        trial.fill(_LOW_LOGITS_SEED)
        for name, value in (("q", -size), ("k", size)):
            trial.tensors[name].data[..., 0].copy_(torch.tensor(value, device=trial.device))
        stages.enter("the call with low logits")
        results = trial.evaluate()
        _require_finite(results, "is not finite on logits below -100")
        # Twice, since a kernel may round both the scale and the scaled Q.
        gain = max(2 * size**2 / math.sqrt(case.head_dim), 1.0)
        _require(self._measure(results, spots, gain), "on logits below -100, ")

    def _recover_masks(self, pieces: list[Piece]) -> list[Piece]:
        case = self._trial.case
        if case.batch * case.heads * case.seq_len * case.kv_len > _MASK_BYTES:
            pieces = corner_pieces(case)
            self._result.notes.append(
                "with dropout at this size, only the first and last head of the first and last sequence were compared"
            )
        self._masks = dropout.recover(self._trial, pieces)
        self._result.notes += fairness.require_fair(self._masks, case.dropout)
        dropout.require_fresh(self._trial, self._masks)
        self._trial.fill(SEED)
        return pieces

    def _measure(self, results: Tensors, pieces: list[Piece], gain: float = 1.0) -> dict[str, Accuracy]:
        return accuracy.measure(self._trial, [results], pieces, self._device, gain, self._masks)[0]

    def _require_within_bounds(self) -> None:
        for name, error in self._result.accuracy.items():
            repeated = name in self._large and same_bits(self._usual[name], self._large[name])
            if repeated and accuracy.violation({name: error}):
                raise wrong(f"{name} is stale: it did not change when the inputs did")
        _require(self._result.accuracy)


def recheck(trial: Trial, results: Tensors, device: Cpu, checked_hash: str) -> None:
    """Checks what was just timed: a new process may tune itself differently, and a kernel may decay as it is called."""
    if digest(results.values()) == checked_hash:
        return
    _require_finite(results, "of the timed call is not finite")
    pieces = end_pieces(trial.case)
    masks = dropout.recover(trial, pieces) if trial.case.dropout else {}
    trial.fill(SEED)
    _require(accuracy.measure(trial, [results], pieces, device, 1.0, masks)[0], "in the timed call, ")


@contextlib.contextmanager
def recorded_in(result: Result) -> Iterator[None]:
    """A wrong result keeps its errors and its evidence."""
    try:
        yield
    except Failed as error:
        result.status, result.reason = error.failure.status, error.failure.reason


def _require(errors: dict[str, Accuracy], when: str = "") -> None:
    if reason := accuracy.violation(errors):
        raise wrong(when + reason)


def _require_finite(results: Tensors, complaint: str) -> None:
    for name, tensor in results.items():
        values = tensor.float() if tensor.element_size() == 1 else tensor
        # The LSE of a row with no keys is infinite.
        bad = values.isnan() if name == "lse" else ~values.isfinite().all(-1)
        if bad.any():
            batch, head, row = bad.nonzero()[0].tolist()
            raise wrong(f"{name} {complaint} in {int(bad.sum())} rows, first at batch {batch}, head {head}, row {row}")
