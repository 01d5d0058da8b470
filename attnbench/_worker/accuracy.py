"""Measures results against the reference, and bounds their error by that of plain low-precision code."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import torch

from attnbench._model.message import Message
from attnbench._model.protocol import Failed, Failure
from attnbench._model.result import Accuracy, Status
from attnbench._model.wording import Reason
from attnbench._variants._base import Mistake
from attnbench._worker import own_reference, reference
from attnbench._worker.device import Cpu
from attnbench._worker.reference import Piece
from attnbench._worker.trial import Tensors, Trial

# torch's CPU kernel reaches 2.7 times the plain error on bf16 dV.
PLAIN_ERRORS_ALLOWED = 4
# The unit roundoff of each type's results, allowed on top: with one key the plain error is 0. Matrix units multiply
# float32 as tf32, truncated, unless told otherwise.
_ROUNDOFF = {"fp16": 2.0**-11, "bf16": 2.0**-8, "fp8": 2.0**-8, "fp32": 2.0**-10}
# One row may be unluckier than the mean.
_WORST_ROW_ROUNDOFFS = 2
# Rows far smaller than their neighbours are judged as if they had this share of the usual size: their terms underflow.
_SMALLEST_ROW = 0.02
# The plain error is the same from head to head, so it is measured on no more rows than this.
_PLAIN_ROWS = 1 << 14
# Rounding to few bits has heavy tails: among 100,000 rows, the worst has some four times the usual error.
_WORST_ROW_TOLERANCES = 5
# Rows below this are 0 in float32 arithmetic, as when a sink takes all the weight.
_UNDERFLOW = 1e-30


class NoAnswer(Failed):
    """A kernel file's own reference is not finite on these inputs."""


@dataclass
class _Tally:
    rows: int = 0
    elements: int = 0
    squares: float = 0.0
    worst: float = 0.0
    where: str = ""
    max_abs: float = 0.0

    def add(self, piece: Piece, name: str, got: torch.Tensor, exact: torch.Tensor, size: torch.Tensor) -> None:
        difference = got.to(exact.dtype) - exact
        if name == "lse":
            difference.masked_fill_(exact.isinf() & got.isinf(), 0.0)
        difference.nan_to_num_(nan=1e30, posinf=1e30, neginf=-1e30)
        errors = (difference.norm(dim=-1) / size).flatten()
        figures = (errors.square().sum(), errors.max(), errors.argmax().to(errors.dtype), difference.abs().max())
        squares, worst, row, max_abs = torch.stack(figures).tolist()
        self.rows += errors.numel()
        self.elements += difference.numel()
        self.squares += squares
        self.max_abs = max(self.max_abs, max_abs)
        if worst >= self.worst:
            self.worst, self.where = worst, piece.place(name, int(row))

    @property
    def overall(self) -> float:
        return math.sqrt(self.squares / max(self.rows, 1))


def measure(
    trial: Trial,
    calls: list[Tensors],
    pieces: list[Piece],
    device: Cpu,
    q_gain: float,
    kept: Mapping[Piece, torch.Tensor],
    mistake: Mistake | None = None,
) -> list[dict[str, Accuracy]]:
    """The errors of each call's results, for the inputs that `trial` now holds. One reference serves them all."""
    case, dtype = trial.case, trial.inputs.q.dtype
    q = trial.tensors["q"]
    heads = torch.arange(case.heads, device=q.device).view(case.kv_heads, -1)
    if mistake and mistake.interleaved_heads:
        heads = heads.view(-1, case.kv_heads).T
        q, calls = q[:, heads.flatten()], [{"out": results["out"][:, heads.flatten()]} for results in calls]
    own = _own_answers(trial)
    names = [name for name in calls[0] if not own or name in own]
    ours: list[dict[str, _Tally]] = [defaultdict(_Tally) for _ in calls]
    plains: dict[str, _Tally] = defaultdict(_Tally)
    for piece in pieces:
        problem = _problem(trial, q, heads, piece, kept.get(piece), device)
        problem = problem.with_mistake(mistake) if mistake else problem
        exact, terms = reference.exact(problem)
        theirs = {name: piece.of(name, tensor).double() for name, tensor in own.items()}
        # Short sequences round less, so where lengths differ each has its say.
        plain = reference.plain(problem) if plains["out"].rows < _PLAIN_ROWS or case.kv_lens else {}
        for name in (name for name in names if exact[name].numel()):
            wanted = (theirs or exact)[name]
            size = wanted_size = exact[name].new_ones(()) if name == "lse" else _row_sizes(exact[name], terms[name])
            if theirs and name != "lse":
                wanted_size = _row_sizes(wanted, own_reference.terms(name, theirs, exact, terms[name], dtype))
            for tallies, results in zip(ours, calls, strict=True):
                tallies[name].add(piece, name, piece.of(name, results[name]), wanted, wanted_size)
            if plain:
                # An LSE may be returned in the input type, and is then allowed that rounding.
                stored = plain[name].to(calls[0][name].dtype) if name == "lse" else plain[name]
                plains[name].add(piece, name, stored, exact[name], size)
    # A score's rounding error grows with the score, and passes into the result.
    computed = mistake.fields if mistake else {}
    scale = computed.get("scale", case.softmax_scale)
    # Through a soft cap c, an error of e times the score comes out as at most 0.45 e c.
    most_gain = computed.get("softcap", case.softcap) / 2 or math.inf
    gain = max(min(q_gain * scale * math.sqrt(case.head_dim), most_gain), 1.0)
    # A tolerance is stated for the usual call, whatever the size of its logits.
    tolerance = trial.backend.tolerance * max(min(q_gain, most_gain), 1.0)
    return [
        {name: _bounded(tally, plains[name], _ROUNDOFF[case.dtype] * gain, tolerance) for name, tally in each.items()}
        for each in ours
    ]


def _own_answers(trial: Trial) -> Tensors:
    if not trial.backend.has_reference:
        return {}
    answers = own_reference.answers(trial)
    if name := own_reference.first_not_finite(answers, trial.inputs.q.dtype):
        raise NoAnswer(Failure(Status.ERROR, Reason.REFERENCE_NOT_FINITE(tensor=name)))
    return answers


def violation(errors: Mapping[str, Accuracy]) -> Message | None:
    for name, error in errors.items():
        for reason, found, bound in (
            (Reason.INACCURATE, error.overall, error.overall_bound),
            (Reason.INACCURATE_ROWS, error.worst_row, error.worst_row_bound),
        ):
            if found > bound:
                return reason(tensor=name, error=f"{found:.2g}", bound=f"{bound:.2g}", where=error.where)
    return None


def _problem(
    trial: Trial, q: torch.Tensor, heads: torch.Tensor, piece: Piece, kept: torch.Tensor | None, device: Cpu
) -> reference.Problem:
    q, k, v, *dout = (piece.of(name, tensor) for name, tensor in (trial.tensors | {"q": q}).items())
    heads, variants = heads[piece.kv_heads.start : piece.kv_heads.stop], trial.inputs.of_variants
    members, rows = piece.members or range(heads.shape[1]), piece.rows or range(len(piece.queries))
    heads = heads[:, members.start : members.stop]
    return reference.Problem(
        trial.case,
        q,
        k,
        v,
        dout[0] if dout else None,
        heads,
        variants,
        kept,
        device.chunk_elements,
        rows_before=rows.start,
        rows_after=len(piece.queries) - rows.stop,
    )


def _row_sizes(exact: torch.Tensor, terms: torch.Tensor) -> torch.Tensor:
    sizes = torch.hypot(exact.norm(dim=-1), terms)
    usual = sizes.square().mean().sqrt()
    # Where every row should be zero, the error is absolute.
    return sizes.maximum(torch.where(usual > _UNDERFLOW, _SMALLEST_ROW * usual, 1.0))


def _bounded(ours: _Tally, plain: _Tally, roundoff: float, tolerance: float) -> Accuracy:
    return Accuracy(
        overall=ours.overall,
        overall_bound=max(PLAIN_ERRORS_ALLOWED * plain.overall + roundoff, tolerance),
        worst_row=ours.worst,
        worst_row_bound=max(
            PLAIN_ERRORS_ALLOWED * plain.worst + _WORST_ROW_ROUNDOFFS * roundoff, _WORST_ROW_TOLERANCES * tolerance
        ),
        where=ours.where,
        max_abs=ours.max_abs,
        elements=ours.elements,
    )
