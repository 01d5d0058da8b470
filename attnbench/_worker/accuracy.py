"""Measures results against the reference, and bounds their error by that of plain low-precision code."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import torch

from attnbench._model.message import Message
from attnbench._model.result import Accuracy
from attnbench._model.wording import Reason
from attnbench._worker import reference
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
) -> list[dict[str, Accuracy]]:
    """The errors of each call's results, for the inputs that `trial` now holds. One reference serves them all."""
    ours: list[dict[str, _Tally]] = [defaultdict(_Tally) for _ in calls]
    plains: dict[str, _Tally] = defaultdict(_Tally)
    for piece in pieces:
        problem = _problem(trial, piece, kept.get(piece), device)
        exact, terms = reference.exact(problem)
        # Short sequences round less, so each packed one has its say.
        plain = reference.plain(problem) if plains["out"].rows < _PLAIN_ROWS or trial.case.varlen else {}
        for name in (name for name in calls[0] if exact[name].numel()):
            size = exact[name].new_ones(()) if name == "lse" else _row_sizes(exact[name], terms[name])
            for tallies, results in zip(ours, calls, strict=True):
                tallies[name].add(piece, name, piece.of(name, results[name]), exact[name], size)
            if plain:
                # An LSE may be returned in the input type, and is then allowed that rounding.
                stored = plain[name].to(calls[0][name].dtype) if name == "lse" else plain[name]
                plains[name].add(piece, name, stored, exact[name], size)
    case = trial.case
    # A score's rounding error grows with the score, and passes into the result.
    roundoff = _ROUNDOFF[case.dtype] * max(q_gain * case.softmax_scale * math.sqrt(case.head_dim), 1.0)
    return [{name: _bounded(tally, plains[name], roundoff) for name, tally in each.items()} for each in ours]


def violation(errors: Mapping[str, Accuracy]) -> Message | None:
    for name, error in errors.items():
        for reason, found, bound in (
            (Reason.INACCURATE, error.overall, error.overall_bound),
            (Reason.INACCURATE_ROWS, error.worst_row, error.worst_row_bound),
        ):
            if found > bound:
                return reason(tensor=name, error=f"{found:.2g}", bound=f"{bound:.2g}", where=error.where)
    return None


def _problem(trial: Trial, piece: Piece, kept: torch.Tensor | None, device: Cpu) -> reference.Problem:
    q, k, v, *dout = (piece.of(name, tensor) for name, tensor in trial.tensors.items())
    heads = slice(piece.heads("q").start, piece.heads("q").stop)
    variants = trial.inputs.of_variants
    return reference.Problem(
        trial.case, q, k, v, dout[0] if dout else None, heads, variants, kept, device.chunk_elements
    )


def _row_sizes(exact: torch.Tensor, terms: torch.Tensor) -> torch.Tensor:
    sizes = torch.hypot(exact.norm(dim=-1), terms)
    usual = sizes.square().mean().sqrt()
    # Where every row should be zero, the error is absolute.
    return sizes.maximum(torch.where(usual > 0, _SMALLEST_ROW * usual, 1.0))


def _bounded(ours: _Tally, plain: _Tally, roundoff: float) -> Accuracy:
    return Accuracy(
        overall=ours.overall,
        overall_bound=PLAIN_ERRORS_ALLOWED * plain.overall + roundoff,
        worst_row=ours.worst,
        worst_row_bound=PLAIN_ERRORS_ALLOWED * plain.worst + _WORST_ROW_ROUNDOFFS * roundoff,
        where=ours.where,
        max_abs=ours.max_abs,
        elements=ours.elements,
    )
