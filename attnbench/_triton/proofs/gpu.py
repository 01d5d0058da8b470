"""On a GPU, the only hooks are the launch recorder's. Imports torch."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import torch

from attnbench._triton.proofs import Proof


def proofs(device: str) -> Iterator[Proof]:
    yield Proof("a launch without hooks", functools.partial(_plain_launches, device), precondition=True)
    from attnbench._triton.proofs import recording

    yield from recording.proofs(device)


def select(device: str) -> None:
    getattr(torch, torch.device(device).type).set_device(torch.device(device).index or 0)


def _plain_launches(device: str) -> None:
    """All that the proofs will ask of the GPU, so that they can fail only by our hooks."""
    import triton

    from attnbench._triton.proofs import kernels

    select(device)
    tuned = triton.autotune([triton.Config({"VALUE": value}) for value in (1, 3)], key=[])(kernels.fill)
    out = torch.zeros(32, device=device)
    kernels.fill[(1,)](out, 1)
    tuned[(1,)](out)
    out.cpu()
