"""Finds results that are cached by some of the inputs, which calls that change all of them at once do not show."""

from __future__ import annotations

from collections.abc import Callable

import torch

from attnbench._records.result import Accuracy
from attnbench._worker import accuracy, stages
from attnbench._worker.digest import same_bits
from attnbench._worker.trial import Tensors, Trial, wrong

Measure = Callable[[Tensors], dict[str, Accuracy]]

_SEED = 4  # of values that no other call has seen


def require_inputs_heeded(trial: Trial, out: torch.Tensor, measure: Measure, *, one_by_one: bool) -> None:
    """`out` is for the inputs that `trial` holds, which this overwrites."""
    stages.enter("the calls with one input changed")
    if one_by_one and trial.case.backward:
        _require_dout_heeded(trial, measure)
    before = {"out": out}
    for names in ("v", "k", "q") if one_by_one else ("kv",):
        _change(trial, *names)
        after = {"out": trial.forward().out.detach().clone()}
        _require_moved(before, after, " and ".join(names), measure)
        before = after


def _require_dout_heeded(trial: Trial, measure: Measure) -> None:
    """In the very call that is timed, which for `bwd` goes over one graph again and again."""
    call = trial.timed_call()
    before = trial.results(call())
    _change(trial, "dout")
    after = {name: tensor for name, tensor in trial.results(call()).items() if name not in ("out", "lse")}
    _require_moved(before, after, "dout", measure)


def _change(trial: Trial, *names: str) -> None:
    for name in names:
        trial.tensors[name].data.copy_(trial.values(name, _SEED))
    trial.reseed()


def _require_moved(before: Tensors, after: Tensors, changed: str, measure: Measure) -> None:
    """A result may rightly stay, as the output does when Q changes and there is one key, so the reference decides."""
    for name, tensor in after.items():
        if same_bits(tensor, before[name]) and accuracy.violation(measure({name: tensor})):
            raise wrong(f"{name} is stale: it did not change when {changed} did")
