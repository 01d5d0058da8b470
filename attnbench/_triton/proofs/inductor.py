"""The hooks by which Inductor compiles with no GPU. Imports torch."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import torch

from attnbench._triton import modes, sources
from attnbench._triton.inspection import recorder
from attnbench._triton.proofs import OutOfReach, Proof, Unprovable, expect

OLDEST_TORCH = "2.11"  # that the hooks were made for; an older one is tried all the same


class Doubling:
    def __init__(self, device: str) -> None:
        self._device = device

    @functools.cached_property
    def _compiled(self) -> Any:
        return torch.compile(lambda x: x + x, dynamic=False, fullgraph=True)

    def __call__(self) -> Any:
        return self._compiled(torch.empty(32, device=self._device))

    def prove_recorded(self) -> None:
        with recorder.recording() as recording:
            self()
        evidence = recording.evidence()
        expect("a launch is seen, with its evidence", bool(recording.launches and evidence))
        if self._device.startswith("cuda"):
            expect("its code and its registers", all(each.code_hash and each.registers for each in evidence))


def proofs(target: str) -> Iterator[Proof]:
    function = Doubling(modes.INDUCTOR_DEVICE)
    yield Proof("Inductor's fake GPU", functools.partial(_compile, function, target))
    yield Proof(recorder.INDUCTOR_HOOK, function.prove_recorded)
    yield Proof("the fake autograd engine", _backward)


class _Widening(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, rows: int, x: Any) -> Any:
        return x.repeat(rows, 1)

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        return None, gradient.sum(0)


def _backward() -> None:
    x, y = (torch.empty(size, device=modes.INDUCTOR_DEVICE, requires_grad=True) for size in (4, 1))
    out = _Widening.apply(3, x * x) + y
    gradients = torch.autograd.grad(out, (x, y), torch.empty_like(out))
    expect("the gradients' shapes", [list(each.shape) for each in gradients], [[4], [1]])


def _compile(function: Doubling, target: str) -> None:
    try:
        modes.start_inductor(target)
        function()
    except Exception as error:
        if not torch.backends.cuda.is_built():
            raise OutOfReach("Inductor compiles for a GPU only in a build of torch for one") from error
        if torch.__version__ < OLDEST_TORCH:
            raise OutOfReach(f"Inductor compiles without a GPU only from torch {OLDEST_TORCH}") from error
        if _triton_lacks_a_name(error):
            raise Unprovable("this Inductor cannot use this Triton, on a GPU either") from error
        raise
    from torch._inductor import metrics

    if not metrics.generated_kernel_count:
        raise Unprovable("torch.compile runs its functions eagerly here")


def _triton_lacks_a_name(error: BaseException) -> bool:
    missing = (link.name or "" for link in sources.chain(error, handled=True) if isinstance(link, ImportError))
    return any(name.partition(".")[0] == "triton" for name in missing)
