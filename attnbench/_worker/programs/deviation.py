"""Whether two sets of a launch's outputs differ by more than rounding and the kernel's own nondeterminism explain."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from attnbench._model.launch import Launch
from attnbench._model.programs import Deviation

Outputs = Sequence[str]  # for each storage, the name of its content, or "" if that is as before the launch

# Where terms cancel, an element's error is set by their size and not by its own, and its neighbours show that size.
_NEIGHBOURS = 64
# Two tilings of one attention kernel differ by up to about 3 roundings of that size.
_ROUNDINGS = 8
# Long sums, and a GPU's approximate exp and division, put float32 results this far apart.
_FINEST_ROUNDING = 2.0**-17
_NOISE_MARGIN = 4
# Rounding a float the other way changes a quantised value or an argmax, in a few places.
_FEW_INTEGERS = 0.01
_CHUNK_ELEMENTS = 1 << 22


def deviation(
    launch: Launch,
    expected: Outputs,
    found: Outputs,
    repeats: Sequence[Outputs],
    load: Callable[[str], Any],
    sampled: Sequence[bool] = (False, False),
) -> Deviation:
    """`repeats` are further outputs of the kernel that gave `expected`. `load` gives a content as a tensor of bytes.

    `sampled` says of `expected` and of `found` whether it is from a few programs, so that only what they wrote counts.
    """
    worst, elements = Deviation(), 0
    for index, name, view in _views(launch):
        before = launch.memory[index].before
        if expected[index] or found[index]:
            names = [before, *(each[index] or before for each in (expected, found, *repeats))]
            one = _of_tensor([view(load(each)) for each in names], launch.rounding, sampled)
            one.tensor, elements = name, elements + one.elements
            worst = max(worst, one, key=lambda each: (each.excess > 1 and not each.few_integers, each.excess))
    worst.elements = elements
    return worst


def _views(launch: Launch) -> Iterator[tuple[int, str, Callable[[Any], Any]]]:
    """A whole storage, since a kernel may write beyond its view. Or else the views, if their types differ."""
    for index in range(len(launch.memory)):
        views = [(name, each) for name, each in launch.tensors() if each["memory"] == index]
        whole = len({each["dtype"] for _, each in views}) == 1
        for name, tensor in views[:1] if whole else views:

            def view(content: Any, tensor: dict[str, Any] = tensor, whole: bool = whole) -> Any:
                dtype = getattr(torch, tensor["dtype"])
                typed = content[: len(content) - len(content) % dtype.itemsize].view(dtype)
                return (
                    typed if whole else typed.as_strided(tensor["shape"], tensor["strides"], tensor["offset"]).flatten()
                )

            yield index, name, view


def _of_tensor(versions: list[Any], rounding: float, sampled: Sequence[bool]) -> Deviation:
    worst, elements, differing = Deviation(), 0, 0
    dtype = versions[0].dtype
    unit = max(rounding, torch.finfo(dtype).eps / 2, _FINEST_ROUNDING) if dtype.is_floating_point else 0.0
    for start in range(0, len(versions[0]), _CHUNK_ELEMENTS):
        before, expected, found, *repeats = (each[start : start + _CHUNK_ELEMENTS] for each in versions)
        changes = _differs(expected, before), _differs(found, before)
        written = functools.reduce(operator.and_, itertools.compress(changes, sampled), changes[0] | changes[1])
        excess = _excess(expected, found, repeats, written, unit)
        elements, differing = elements + int(written.sum()), differing + int((excess > 1).sum())
        if float(excess.max()) > worst.excess:
            at = int(excess.argmax())
            was, now = (f"{float(_numbers(each[at : at + 1])):.6g}" for each in (expected, found))
            worst = Deviation("", float(excess[at]), 0, 0, start + at, was, now)
    worst.elements, worst.differing = elements, differing
    worst.few_integers = bool(rounding) and not unit and differing <= _FEW_INTEGERS * elements
    return worst


def _differs(one: Any, other: Any) -> Any:
    size = one.element_size()
    return (one.contiguous().view(torch.uint8) != other.contiguous().view(torch.uint8)).view(-1, size).any(1)


def _numbers(tensor: Any) -> Any:
    try:
        return tensor.double()
    except RuntimeError:  # a packed type, such as float4
        return tensor.view(torch.uint8).double()


def _excess(expected: Any, found: Any, repeats: list[Any], written: Any, unit: float) -> Any:
    """Each element's difference, over the largest that is explained."""
    left, right = _numbers(expected), _numbers(found)
    sizes = _largest_nearby(torch.where(written & left.isfinite(), left.abs(), 0))
    typical = sizes[sizes > 0].median() if sizes.any() else 0.0
    bound = _ROUNDINGS * unit * (sizes + typical)
    for repeat in repeats:
        bound = torch.maximum(bound, _NOISE_MARGIN * _largest_nearby(_distance(left, _numbers(repeat))))
    apart = written & _differs(expected, found)
    distance = _distance(left, right) if unit else _distance(left, right).clamp(min=1)  # a double holds 53 bits
    return torch.where(apart & (distance > 0), (distance / bound).nan_to_num(nan=0.0).clamp(max=1e9), 0)


def _distance(left: Any, right: Any) -> Any:
    same = (left == right) | (left.isnan() & right.isnan())
    return torch.where(same, 0, (left - right).abs().nan_to_num(nan=torch.inf, posinf=torch.inf))


def _largest_nearby(values: Any) -> Any:
    padded = torch.nn.functional.pad(values, (0, -len(values) % _NEIGHBOURS))
    return padded.view(-1, _NEIGHBOURS).amax(1).repeat_interleave(_NEIGHBOURS)[: len(values)]
