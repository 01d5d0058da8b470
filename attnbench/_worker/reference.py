"""Attention and its gradients by the formulas, so that memory is linear in the length.

A case is cut into pieces, each some heads of one sequence, and a piece is solved a block of rows at a time.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch

from attnbench._backends._masks import visible
from attnbench._model.case import Case
from attnbench._variants._base import Mistake, Place, Variant
from attnbench._worker import process
from attnbench._worker.trial import Tensors

KEY_SIDE = ("k", "v", "dk", "dv")
NO_MISTAKE = Mistake("")


@dataclass(frozen=True)
class Piece:
    case: Case
    sequence: int
    kv_heads: range
    queries: range  # positions along the tensor, which in a packed case holds all sequences
    keys: range
    # Only these of each group's query heads, and of the sequence's queries. dK and dV are then partial sums.
    members: range | None = None
    rows: range | None = None

    @property
    def _group(self) -> int:
        return self.case.heads // self.case.kv_heads

    def heads(self, name: str) -> range:
        group = 1 if name in KEY_SIDE else self._group
        return range(self.kv_heads.start * group, self.kv_heads.stop * group)

    def of(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        """Shaped (KV heads, query heads for each, length, size). It is a view, unless the keys lie in pages."""
        heads, rows = self.heads(name), self.keys if name in KEY_SIDE else self.queries
        for variant in self.case.variants.values() if name in KEY_SIDE else ():
            if (keys := variant.gather(self.case, tensor[:, heads.start : heads.stop], self.sequence)) is not None:
                return keys[:, None]
        batch = 0 if self.case.varlen else self.sequence
        view = tensor.detach()[batch, heads.start : heads.stop, rows.start : rows.stop]
        view = (view[..., None] if name == "lse" else view).unflatten(0, (len(self.kv_heads), -1))
        return view if name in KEY_SIDE else view[:, _slice(self.members), _slice(self.rows)]

    def place(self, name: str, flat_row: int) -> str:
        rows = range(len(self.keys)) if name in KEY_SIDE else self.rows or range(len(self.queries))
        head, row = divmod(flat_row, len(rows))
        return f"batch {self.sequence}, head {self.heads(name)[_slice(self.members)][head]}, row {rows[row]}"


def _slice(part: range | None) -> slice:
    return slice(part.start, part.stop) if part else slice(None)


def all_pieces(case: Case, chunk_elements: int) -> list[Piece]:
    pieces = []
    for sequence, (queries, keys) in enumerate(sequences(case)):
        per_head = max(len(queries) * len(keys), (len(queries) + len(keys)) * case.head_dim * 4, 1)
        step = max(chunk_elements // (per_head * (case.heads // case.kv_heads)), 1)
        for first in range(0, case.kv_heads, step):
            pieces.append(Piece(case, sequence, range(first, min(first + step, case.kv_heads)), queries, keys))
    return pieces


def end_pieces(case: Case) -> list[Piece]:
    """The first and the last head, where indexing goes wrong first."""
    used = [(index, *ranges) for index, ranges in enumerate(sequences(case)) if all(ranges)]
    ends = zip(used[:1] + used[-1:], (0, case.kv_heads - 1), strict=False)
    pieces = (Piece(case, index, range(head, head + 1), queries, keys) for (index, queries, keys), head in ends)
    return list(dict.fromkeys(pieces))


def corner_pieces(case: Case) -> list[Piece]:
    """The first and the last head of both the first and the last sequence."""
    heads = (range(head, head + 1) for head in (0, case.kv_heads - 1))
    corners = itertools.product(end_pieces(case), heads)
    return list(dict.fromkeys(replace(piece, kv_heads=head) for piece, head in corners))


def sequences(case: Case) -> list[tuple[range, range]]:
    if not case.varlen:
        return [(range(q_len), range(kv_len)) for q_len, kv_len in case.lengths]
    queries, keys = (
        list(itertools.starmap(range, itertools.pairwise([0, *itertools.accumulate(lengths)])))
        for lengths in (case.q_lens, case.kv_lens)
    )
    return list(zip(queries, keys, strict=True))


@dataclass
class Problem:
    """Some heads of one sequence. Tensors are (KV heads, query heads for each, length, size)."""

    case: Case
    q: torch.Tensor
    k: torch.Tensor
    v: torch.Tensor
    dout: torch.Tensor | None
    heads: torch.Tensor  # of the queries, shaped (KV heads, query heads for each)
    of_variants: Tensors
    kept: torch.Tensor | None  # the dropout mask
    chunk_elements: int
    mistake: Mistake = NO_MISTAKE
    # The sequence's queries that q leaves out.
    rows_before: int = 0
    rows_after: int = 0

    def with_mistake(self, mistake: Mistake) -> Problem:
        """The forward pass that a kernel with this mistake computes."""
        alone = {"batch": 1, "seq_len": self.q.shape[2], "kv_len": self.k.shape[2], "q_lens": (), "kv_lens": ()}
        case = replace(self.case, **{**alone, "page": 0, "mode": "fwd", **mistake.fields})
        return replace(self, case=case, dout=None, of_variants={**self.of_variants, **mistake.inputs}, mistake=mistake)


def exact(problem: Problem) -> tuple[Tensors, Tensors]:
    """The float64 answers, and for each of their rows the size of the terms that sum to it.

    Rounding errors scale with those terms, not with the sum, which may cancel to nothing.
    """
    solver = _Solver(problem, torch.float64, ())
    answers = solver.solve()
    return answers, {name: squares.squeeze(-1).sqrt() for name, squares in solver.term_squares.items()}


def plain(problem: Problem) -> Tensors:
    """What unfused code gives: products accumulate in float32, and every intermediate is stored in the input type."""
    dtype = problem.q.dtype
    stored = torch.bfloat16 if problem.case.dtype == "fp8" else dtype
    return _Solver(problem, torch.float32, (stored, dtype)).solve()


class _Solver:
    def __init__(self, problem: Problem, compute: torch.dtype, storage: tuple[torch.dtype, ...]) -> None:
        self._problem, self._case, self._storage = problem, problem.case, storage
        self._q = problem.q.to(compute)
        self._first_row, self._q_len = (
            problem.rows_before,
            problem.rows_before + problem.q.shape[2] + problem.rows_after,
        )
        self._k, self._v = self._scaled("k", problem.k.to(compute)), self._scaled("v", problem.v.to(compute))
        self._dout = None if problem.dout is None else problem.dout.to(compute)
        out = self._q[..., :1].expand(-1, -1, -1, self._v.shape[3])
        shapes = {"out": out} | ({} if self._dout is None else {"dq": self._q, "dk": self._k, "dv": self._v})
        self._answers = {name: like.new_zeros(like.shape) for name, like in shapes.items()}
        self.term_squares = {name: like.new_zeros((*like.shape[:-1], 1)) for name, like in shapes.items()}
        self._answers["lse"] = self._q.new_full((*self._q.shape[:-1], 1), -math.inf)
        self._q2, self._k2, self._v2 = map(_squares, (self._q, self._k, self._v))
        sinks = (variant.sink(problem.of_variants) for variant in self._case.variants.values())
        self._sink = next(
            (each[problem.heads][..., None, None].to(compute) for each in sinks if each is not None), None
        )
        if self._sink is not None:
            self._answers["lse"].copy_(self._sink)

    def _scaled(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        factor = self._case.factor_of(name) * self._problem.mistake.factors.get(name, 1.0)
        return tensor if factor == 1 else self._stored(tensor * factor)

    def solve(self) -> Tensors:
        units, group, q_len, _ = self._q.shape
        kv_len = self._k.shape[2]
        step = max(self._problem.chunk_elements // max(units * group * kv_len, 1), 1)
        for start in range(0, q_len, step):
            rows = range(start, min(start + step, q_len))
            first, last = (
                self._case.key_range(self._first_row + row, self._q_len, kv_len) for row in (rows[0], rows[-1])
            )
            if self._problem.mistake.shift or self._problem.mistake.masked_score > -math.inf:
                first = last = range(kv_len)
            if first.start < last.stop:
                process.enter_stage("computing the reference")
                self._block(slice(rows.start, rows.stop), slice(first.start, last.stop))
        return {name: tensor if name == "lse" else self._stored(tensor) for name, tensor in self._answers.items()}

    def _stored(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(self._storage[0]).to(tensor.dtype) if self._storage else tensor

    def _scores(self, rows: slice, keys: slice, variants: Iterable[Variant]) -> torch.Tensor:
        case, q, k = self._case, self._q[:, :, rows], self._k[:, :, keys].mT
        if self._storage:
            scores = self._stored(_product(q, k)).mul_(case.softmax_scale)
        else:  # the passes over the scores are what a reference costs
            scores = _product(q * case.softmax_scale, k)
        for variant in variants:
            scores = variant.scores(case, scores)
        return scores

    def _through_variants(self, gradients: torch.Tensor, rows: slice, keys: slice) -> torch.Tensor:
        variants = list(self._case.variants.values())
        while variants:
            given = functools.partial(self._scores, rows, keys, variants[:-1])
            gradients = variants.pop().score_gradients(self._case, gradients, given)
        return gradients

    def _probabilities(self, rows: slice, keys: slice) -> torch.Tensor:
        case, mistake, kv_len = self._case, self._problem.mistake, self._k.shape[2]
        scores = self._scores(rows, keys, case.variants.values())
        row, key = (torch.arange(each.start, each.stop, device=scores.device) for each in (rows, keys))
        row += self._first_row
        diagonal = row[:, None] + (case.shift(self._q_len, kv_len) + mistake.shift)
        place = Place(self._problem.heads[..., None, None], row[:, None], diagonal, key)
        for variant in case.variants.values():
            if (bias := variant.bias(place, self._problem.of_variants)) is not None:
                scores.add_(bias)
        scores = self._stored(scores)
        if case.masked:
            scores.masked_fill_(~visible(case, diagonal, key), mistake.masked_score)
        if mistake.dropped_keys:
            scores.masked_fill_(key >= kv_len - mistake.dropped_keys, -math.inf)
        weights, largest, of_keys = _softmax(scores)
        lse = self._answers["lse"][:, :, rows] = of_keys if self._sink is None else of_keys.logaddexp(self._sink)
        if self._storage and case.dtype == "fp8":  # rounded before they are normalised, or most would vanish
            weights = weights.div_(largest).to(self._storage[1]).to(weights.dtype).mul_(largest)
        return self._stored(weights if self._sink is None else weights.mul_((of_keys - lse).exp()))

    def _dropped(self, tensor: torch.Tensor, rows: slice, keys: slice) -> torch.Tensor:
        kept = self._problem.kept
        return tensor if kept is None else self._stored(tensor * kept[:, :, rows, keys] / (1 - self._case.dropout))

    def _block(self, rows: slice, keys: slice) -> None:
        p = self._probabilities(rows, keys)
        used = self._dropped(p, rows, keys)
        out = self._answers["out"][:, :, rows] = self._stored(_product(used, self._v[:, :, keys]))
        if self._dout is not None:
            dout = self._dout[:, :, rows]
            dp = self._dropped(self._stored(_product(dout, self._v[:, :, keys].mT)), rows, keys)
            ds = self._through_variants(dp.sub_((dout * out).sum(-1, keepdim=True)).mul_(p), rows, keys)
            ds = self._stored(ds.mul_(self._case.softmax_scale))
            self._answers["dq"][:, :, rows] = _product(ds, self._k[:, :, keys])
            self._answers["dk"][:, :, keys] += _summed_over_queries(ds, self._q[:, :, rows])
            self._answers["dv"][:, :, keys] += _summed_over_queries(used, dout)
        if not self._storage:
            self._add_terms(p.square_(), rows, keys)

    def _add_terms(self, p2: torch.Tensor, rows: slice, keys: slice) -> None:
        v2, squares = self._v2[:, :, keys], self.term_squares
        squares["out"][:, :, rows] = _product(p2, v2)
        if self._dout is None:
            return
        dout2 = _squares(self._dout[:, :, rows])
        # A score's gradient is about scale * p * |dout| * |v| / sqrt(D).
        ds2 = dout2 * self._case.softmax_scale**2 / self._case.v_dim
        squares["dq"][:, :, rows] = ds2 * _product(p2, v2 * self._k2[:, :, keys])
        squares["dk"][:, :, keys] += v2 * _summed_over_queries(p2, ds2 * self._q2[:, :, rows])
        squares["dv"][:, :, keys] += _summed_over_queries(p2, dout2)


def _softmax(scores: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The weights, and each row's largest weight and LSE. A row with no keys has weights of 0. Spoils `scores`."""
    top, place = scores.max(-1, keepdim=True)
    empty = top.isneginf()
    scores[..., :1].masked_fill_(empty, 0.0)  # one key for now, or the whole row would be NaN
    weights = scores.softmax(-1)
    largest = weights.gather(-1, place).masked_fill_(empty, 1.0)
    weights[..., :1].masked_fill_(empty, 0.0)
    return weights, largest, top - largest.log()


def _squares(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.square().sum(-1, keepdim=True)


def _product(per_query_head: torch.Tensor, shared: torch.Tensor) -> torch.Tensor:
    """Folds the query heads into the rows, since broadcasting would copy the shared side for each."""
    return (per_query_head.flatten(1, 2) @ shared[:, 0]).unflatten(1, per_query_head.shape[1:3])


def _summed_over_queries(weights: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    return (weights.flatten(1, 2).mT @ values.flatten(1, 2)).unsqueeze(1)
