"""Decides whether a backend's results are right. docs/correctness.md gives the procedure."""

from __future__ import annotations

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterator

import torch

from attnbench._backends._user import UserKernel
from attnbench._model.message import Message
from attnbench._model.protocol import Failed
from attnbench._model.result import Accuracy, Result
from attnbench._model.wording import Call, Note, Reason
from attnbench._triton import configs
from attnbench._worker import accuracy, dropout, mistakes, process
from attnbench._worker.device import Cpu
from attnbench._worker.reference import Piece, all_pieces, corner_pieces, end_pieces
from attnbench._worker.trial import Tensors, Trial, digest, same_bits, wrong

SEED = 1
_LARGE_LOGITS_SEED = 2
# Scores then have this standard deviation: one in 17 is above 100, and exp overflows float32 at 89.
_LARGE_LOGITS = 64
_LOW_LOGITS_SEED = 3
_FRESH_SEED = 4  # of values that no other call has seen
# Every score is then about this far below 0, and exp underflows float32 at -104.
_LOW_LOGITS = 128
# Whatever the scale, its square must fit fp16, in which unfused code stores the scores before it scales them.
_LARGEST_SHIFT_FACTOR = 64
# Q must stay finite, and so must dK, which grows with it.
_LARGEST_GAIN = {"fp8": 64.0, "fp16": 2048.0}
# A recovered dropout mask takes a byte for each score; beyond this only the end heads are compared.
_MASK_BYTES = 1 << 29


class Examination:
    """Makes the calls that the checks share, and fills in a result. Raises `Failed` at the first fault."""

    def __init__(self, trial: Trial, device: Cpu, result: Result) -> None:
        self.trial, self.device, self.result = trial, device, result
        case = self.case = trial.case
        gain = _LARGE_LOGITS / (case.softmax_scale * math.sqrt(case.head_dim))
        self.large_gain = min(gain, _LARGEST_GAIN.get(case.dtype, math.inf))
        # The results of the calls.
        self.large: Tensors = {}
        self.usual: Tensors = {}
        self.tuned: Tensors = {}
        self.masks: dropout.Masks = {}
        self.thorough = True
        self.configs = configs.Choices()  # on a GPU, what the first call's autotuners chose from

    def tuning_call(self) -> None:
        """Optional, before the others. Large logits make dQ and dK vanish, and so hide what trials added to them."""
        self.trial.fill(SEED)
        process.enter_stage("the first call")
        self.tuned = self.trial.evaluate()

    def first_call(self) -> None:
        """Compiles. Its inputs have large logits, and its results are the ones that a stale second call would give."""
        self.trial.fill(_LARGE_LOGITS_SEED, self.large_gain)
        process.enter_stage("the first call")
        started = time.perf_counter()
        self.large = self.trial.evaluate()
        self.device.synchronize()
        self.result.first_call_s = round(time.perf_counter() - started, 3)

    def second_call(self) -> None:
        """New values in the same memory, with uninitialised memory poisoned."""
        trial = self.trial
        trial.fill(SEED)
        self.result.inputs_hash = digest(trial.tensors[name] for name in "qkv")
        process.enter_stage("the second call")
        with self.device.poisoned(2 * sum(tensor.nbytes for tensor in self.large.values())):
            self.usual = trial.evaluate()
        self.device.synchronize()
        self.result.outputs_hash = digest(self.usual.values())
        self.result.notes += trial.backend.notes()

    def judge(self, *, thorough: bool) -> None:
        """Fewer calls are made unless `thorough`, for the interpreter, where each takes seconds."""
        self.thorough = thorough
        for check in CHECKS:
            check(self)

    def judge_one_call(self) -> None:
        """In place of all the others, where only a size or a config differs from what they have passed."""
        self.thorough = False
        self.second_call()
        _inputs_intact(self)
        _accurate(self)

    def differs(self, results: Tensors) -> bool:
        return not all(same_bits(tensor, self.usual[name]) for name, tensor in results.items())

    def errors(self, results: Tensors, gain: float = 1.0) -> dict[str, Accuracy]:
        """On the first and last head, or with dropout wherever the mask is known."""
        pieces = list(self.masks) or end_pieces(self.case)
        return accuracy.measure(self.trial, [results], pieces, self.device, gain, self.masks)[0]

    def require_right_on(self, call: Call, results: Tensors, gain: float, not_finite: Reason) -> None:
        """For a call with logits of another size, whose inputs the trial holds."""
        try:
            reason = accuracy.violation(self.errors(results, gain))
        except accuracy.NoAnswer:
            self.result.notes.append(Note.REFERENCE_SKIPPED(call=call()))
            return
        _require_finite(results, not_finite)
        if reason:
            reason = mistakes.explained(reason, self.trial, results, self.device, gain)
            raise wrong(Reason.ON_CALL(call=call(), reason=reason))


def _inputs_intact(exam: Examination) -> None:
    if name := exam.trial.overwritten(SEED):
        raise wrong(Reason.OVERWRITTEN(tensor=name))


def _accurate(exam: Examination) -> None:
    """On every head. So are other calls on the same inputs, if their bits differ."""
    trial, result = exam.trial, exam.result
    _require_finite(
        exam.usual, lambda **place: mistakes.reads_unused_slots(Reason.UNWRITTEN(**place), trial, exam.device)
    )
    others = {Call.REPEATED: trial.evaluate() if exam.thorough else {}, Call.FIRST: exam.tuned}
    others = {call: results for call, results in others.items() if exam.differs(results)}
    result.deterministic = Call.REPEATED not in others if exam.thorough else None
    pieces = all_pieces(exam.case, exam.device.chunk_elements)
    if exam.case.dropout:
        pieces = _recover_masks(exam, pieces)
    calls = [exam.usual, *others.values()]
    result.accuracy, *errors = accuracy.measure(trial, calls, pieces, exam.device, 1.0, exam.masks)
    for name, error in result.accuracy.items():
        if name in exam.large and same_bits(exam.usual[name], exam.large[name]) and accuracy.violation({name: error}):
            raise wrong(Reason.STALE(tensor=name, changed="the inputs"))
    if reason := accuracy.violation(result.accuracy):
        raise wrong(mistakes.explained(reason, trial, exam.usual, exam.device, 1.0))
    for (call, results), own in zip(others.items(), errors, strict=True):
        _require_finite(results, functools.partial(Reason.NOT_FINITE_IN_CALL, call=call()))
        _require_accurate(own, Reason.ON_CALL, call)


def _recover_masks(exam: Examination, pieces: list[Piece]) -> list[Piece]:
    case = exam.case
    if case.batch * case.heads * case.seq_len * case.kv_len > _MASK_BYTES:
        pieces = corner_pieces(case)
        exam.result.notes.append(Note.DROPOUT_SAMPLED())
    exam.masks = dropout.recover(exam.trial, pieces)
    exam.result.notes += dropout.require_random(exam.masks, case.dropout)
    dropout.require_fresh(exam.trial, exam.masks)
    exam.trial.fill(SEED)
    return pieces


def _right_with_every_config(exam: Examination) -> None:
    """Tomorrow another may win."""
    for picks in exam.configs.others():
        if reason := _fault_with(exam, picks):
            alone = ({kernel: config} for kernel, config in picks.items() if len(picks) > 1)
            named = configs.named(next((each for each in alone if _fault_with(exam, each)), picks))
            raise wrong(Reason.ON_OTHER_CONFIG(configs=named, reason=reason))


def _fault_with(exam: Examination, picks: configs.Picks) -> Message | None:
    process.enter_stage(f"the call with {configs.named(picks)}")
    with configs.choosing(picks), exam.device.poisoned(2 * sum(tensor.nbytes for tensor in exam.usual.values())):
        results = exam.trial.evaluate()
    if not exam.differs(results):
        return None
    try:
        _require_finite(results, Reason.UNWRITTEN)
    except Failed as error:
        return error.failure.reason
    # A kernel may draw its dropout mask by the block.
    return None if exam.case.dropout else accuracy.violation(exam.errors(results))


def _right_as_in_a_model(exam: Examination) -> None:
    """Backward passes that a model makes, and a benchmark does not."""
    trial, calls = exam.trial, {}
    if not exam.case.backward:
        return
    process.enter_stage("the backward passes that a model makes")
    if exam.case.strided:
        calls[Call.STRIDED_DOUT] = trial.evaluate_with_strided_dout
    # A Backend is bound to one layer, and may keep a workspace for it. A user's function serves every layer.
    if exam.thorough and isinstance(trial.backend, UserKernel):
        calls[Call.OTHER_LAYER] = trial.evaluate_around_another_layer
    for call, evaluate in calls.items():
        if exam.differs(results := evaluate()):
            _require_finite(results, functools.partial(Reason.NOT_FINITE_WHEN, call=call()))
            _require_accurate(exam.errors(results), Reason.WHEN, call)


def _computed_in_the_prepared_call(exam: Examination) -> None:
    """What `prepare` computes or clears is there for the first run of its call, and is not timed."""
    trial = exam.trial
    if not trial.backend.copies_inputs:
        return
    process.enter_stage("the prepared call's second run")
    out = trial.forward().out.data
    # With one key for each query, the output is rightly a copy of V.
    mixes = exam.case.visible_pairs > sum(q_len for q_len, _ in exam.case.lengths)
    held = trial.held_copies(out) if mixes and isinstance(trial.backend, UserKernel) else []
    inputs = {each.untyped_storage().data_ptr() for each in trial.tensors.values()}
    with torch.inference_mode():  # in which they may have been made
        for tensor in (out, *held):
            if tensor.untyped_storage().data_ptr() not in inputs:
                tensor.fill_(math.nan)
    if exam.differs(results := trial.evaluate()):
        _require_finite(results, functools.partial(Reason.NOT_FINITE_IN_CALL, call=Call.PREPARED_AGAIN()))
        _require_accurate(exam.errors(results), Reason.IN_CALL, Call.PREPARED_AGAIN)


def _not_stale(exam: Examination) -> None:
    """Finds results that are cached by some of the inputs, which calls that change all of them at once do not show."""
    trial = exam.trial

    def change(*names: str) -> None:
        for name in names:
            trial.tensors[name].data.copy_(trial.values(name, _FRESH_SEED))
        trial.inputs_changed()
        trial.reseed()

    def require_moved(before: Tensors, after: Tensors, changed: str) -> None:
        # A result may rightly stay, as the output does when Q changes and there is one key, so the reference decides.
        for name, tensor in after.items():
            if same_bits(tensor, before[name]) and accuracy.violation(exam.errors({name: tensor})):
                raise wrong(Reason.STALE(tensor=name, changed=changed))

    process.enter_stage("the calls with one input changed")
    if exam.thorough and exam.case.backward:
        call = trial.timed_call()  # which for `bwd` goes over one graph again and again
        before = trial.results(call())
        change("dout")
        gradients = {name: tensor for name, tensor in trial.results(call()).items() if name not in ("out", "lse")}
        require_moved(before, gradients, "dout")
    before = exam.usual
    for names in ("v", "k", "q") if exam.thorough else ("kv",):
        change(*names)
        after = {"out": trial.forward().out.detach().clone()}
        require_moved(before, after, " and ".join(names))
        before = after


def _right_on_large_logits(exam: Examination) -> None:
    exam.trial.fill(_LARGE_LOGITS_SEED, exam.large_gain)
    exam.require_right_on(Call.LARGE_LOGITS, exam.large, exam.large_gain, Reason.OVERFLOWS)


def _right_on_low_logits(exam: Examination) -> None:
    """Softmax ignores a shift of all its logits. A maximum that starts at 0 does not, nor does a padding key."""
    trial, case = exam.trial, exam.case
    if case.backward and not exam.thorough:
        return
    size = min(math.sqrt(_LOW_LOGITS / case.softmax_scale), _LARGEST_SHIFT_FACTOR)
    trial.fill(_LOW_LOGITS_SEED)
    for name, value in (("q", -size), ("k", size)):
        trial.tensors[name].data[..., 0].copy_(torch.tensor(value / case.factor_of(name), device=trial.device))
    process.enter_stage("the call with low logits")
    results = trial.evaluate()
    # Twice, since a kernel may round both the scale and the scaled Q.
    gain = max(2 * size**2 / math.sqrt(case.head_dim), 1.0)
    exam.require_right_on(Call.LOW_LOGITS, results, gain, Reason.UNDERFLOWS)


# In order. The first five need the second call's inputs, and the others overwrite them.
CHECKS = (
    _inputs_intact,
    _accurate,
    _right_with_every_config,
    _right_as_in_a_model,
    _computed_in_the_prepared_call,
    _not_stale,
    _right_on_large_logits,
    _right_on_low_logits,
)


def recheck(trial: Trial, results: Tensors, device: Cpu, checked_hash: str) -> None:
    """Checks what was just timed: a new process may tune itself differently, and a kernel may decay as it is called."""
    if digest(results.values()) == checked_hash:
        return
    _require_finite(results, functools.partial(Reason.NOT_FINITE_IN_CALL, call=Call.TIMED()))
    pieces = end_pieces(trial.case)
    masks = dropout.recover(trial, pieces) if trial.case.dropout else {}
    trial.fill(SEED)
    _require_accurate(accuracy.measure(trial, [results], pieces, device, 1.0, masks)[0], Reason.IN_CALL, Call.TIMED)


@contextlib.contextmanager
def recorded_in(result: Result) -> Iterator[None]:
    """A wrong result keeps its errors and its evidence."""
    try:
        yield
    except Failed as error:
        result.status, result.reason = error.failure.status, error.failure.reason


def _require_accurate(errors: dict[str, Accuracy], occasion: Reason, call: Call) -> None:
    if reason := accuracy.violation(errors):
        raise wrong(occasion(call=call(), reason=reason))


def _require_finite(results: Tensors, reason: Callable[..., Message]) -> None:
    for name, tensor in results.items():
        values = tensor.float() if tensor.element_size() == 1 else tensor
        # The LSE of a row with no keys is infinite.
        bad = values.isnan() if name == "lse" else ~values.isfinite().all(-1)
        if bad.any():
            batch, head, row = bad.nonzero()[0].tolist()
            raise wrong(reason(tensor=name, rows=int(bad.sum()), where=f"batch {batch}, head {head}, row {row}"))
