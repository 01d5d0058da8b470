"""Says what a wrong result is, where it is what a usual mistake would give."""

from __future__ import annotations

import math
from collections.abc import Iterator

from attnbench._model.case import Case
from attnbench._model.message import Message
from attnbench._model.result import Accuracy
from attnbench._model.wording import Reason
from attnbench._variants._base import Mistake
from attnbench._worker import accuracy
from attnbench._worker.device import Cpu
from attnbench._worker.reference import Piece, all_pieces, corner_pieces
from attnbench._worker.trial import Tensors, Trial

# A result that is barely out of bounds is brought within them by any mistake that changes next to nothing.
_TIMES_CLOSER = 3
# Beyond so many scores, only the corners are compared.
_MOST_SCORES = 1 << 21


def explained(reason: Message, trial: Trial, results: Tensors, device: Cpu, gain: float) -> Message:
    """The reason, and what the results match if anything does. `trial` must still hold their inputs."""
    case, tensor = trial.case, reason.value("tensor")
    if case.dropout or trial.backend.has_reference or tensor not in ("out", "lse"):
        return reason
    small = case.heads * sum(q_len * kv_len for q_len, kv_len in case.lengths) <= _MOST_SCORES
    pieces = all_pieces(case, device.chunk_elements) if small else corner_pieces(case)
    pieces = [piece for piece in pieces if piece.queries and piece.keys]

    def error(result: Tensors, within: list[Piece], mistake: Mistake | None = None) -> Accuracy:
        return accuracy.measure(trial, [result], within, device, gain, {}, mistake)[0][tensor]

    ours = {tensor: results[tensor]}
    errors = {piece: error(ours, [piece]) for piece in pieces}
    if max(map(_excess, errors.values()), default=0) <= 1:
        return reason
    if tensor == "lse":
        in_base_2 = _excess(error({"lse": results["lse"] * math.log(2)}, pieces)) <= 1
        return Reason.MATCHES(reason=reason, mistake="logs in base 2") if in_base_2 else reason
    worst = max(errors, key=lambda piece: _excess(errors[piece]))
    # In order, since two mistakes may come to the same thing, and the simpler stands first.
    for mistake in _mistakes(case, trial.inputs.of_variants):
        closer = _excess(error(ours, [worst], mistake), errors[worst]) * _TIMES_CLOSER <= _excess(errors[worst])
        if closer and _excess(error(ours, pieces, mistake)) <= 1:
            return Reason.MATCHES(reason=reason, mistake=mistake.words)
    return reason


def _excess(error: Accuracy, bounds: Accuracy | None = None) -> float:
    bounds = bounds or error
    return max(error.overall / bounds.overall_bound, error.worst_row / bounds.worst_row_bound)


def _mistakes(case: Case, inputs: Tensors) -> Iterator[Mistake]:
    if "bottom_right" in case.features:
        yield Mistake("the top-left mask" if case.masked else "a top-left diagonal", {"align": "top_left"})
    if "top_left" in case.features:
        yield Mistake("the bottom-right mask" if case.masked else "a bottom-right diagonal", {"align": "bottom_right"})
    yield Mistake("no causal mask" if case.causal else "a causal mask", {"causal": not case.causal})
    for variant in case.variants.values():
        yield from variant.mistakes(case, inputs)
    yield Mistake("the last key dropped", dropped_keys=1)
    if case.masked:
        yield Mistake("a diagonal one key too far left", shift=-1)
        yield Mistake("a diagonal one key too far right", shift=1)
    scales = {
        "no scale": 1.0,
        "scale 1/D": 1 / case.head_dim,
        "scale 1/sqrt(D), not the one that was passed": case.head_dim**-0.5,
        "the scale applied twice": case.softmax_scale**2,
        "exp2 with no factor of log2(e) in the scale": case.softmax_scale * math.log(2),
        "a factor of log2(e) too many in the scale": case.softmax_scale / math.log(2),
    }
    yield from (Mistake(words, {"scale": scale}) for words, scale in scales.items() if 0 < scale < math.inf)
    if 1 < case.kv_heads < case.heads:
        yield Mistake("query head h reading KV head h % kv_heads", interleaved_heads=True)


def reads_unused_slots(reason: Message, trial: Trial, device: Cpu) -> Message:
    """For an output that is not finite: whether the NaN came from the cache. Overwrites the inputs."""
    if not trial.case.page or reason.value("tensor") != "out":
        return reason
    for name in "kv":
        cache = trial.tensors[name].data
        cache.copy_(cache.float().nan_to_num_(0.0))
    trial.inputs_changed()
    with device.poisoned(0):
        out = {"out": trial.evaluate()["out"]}
    if not out["out"].float().isfinite().all():
        return reason
    errors = accuracy.measure(trial, [out], all_pieces(trial.case, device.chunk_elements), device, 1.0, {})[0]
    return (Reason.USES_UNUSED_SLOTS if accuracy.violation(errors) else Reason.READS_UNUSED_SLOTS)(reason=reason)
