"""On a GPU, the only hooks are the launch recorder's, into Triton and into Inductor. Imports torch."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import torch

from attnbench._triton.inspection import recorder
from attnbench._triton.proofs import Proof, Unprovable, inductor


def proofs(device: str) -> Iterator[Proof]:
    yield Proof("a launch without hooks", functools.partial(_plain_launches, device), precondition=True)
    from attnbench._triton.proofs import compiler

    yield from compiler.recorder_proofs(device)


def _select(device: str) -> None:
    getattr(torch, torch.device(device).type).set_device(torch.device(device).index or 0)


def _plain_launches(device: str) -> None:
    """All that the proofs will ask of the GPU, so that they can fail only by our hooks."""
    import triton

    from attnbench._triton.proofs import kernels

    _select(device)
    tuned = triton.autotune([triton.Config({"VALUE": value}) for value in (1, 3)], key=[])(kernels.fill)
    out = torch.zeros(32, device=device)
    kernels.fill[(1,)](out, 1)
    tuned[(1,)](out)
    out.cpu()


def inductor_proofs(device: str) -> Iterator[Proof]:
    function = inductor.Doubling(device)

    def plain_call() -> None:
        from torch._inductor import config, metrics

        _select(device)
        config.compile_threads = 1  # a pool takes seconds to start
        if config.cpp_wrapper or config.triton.cudagraphs:
            raise Unprovable("Inductor is set to launch its kernels without Python")
        function().cpu()
        if not metrics.generated_kernel_count or torch._dynamo.config.suppress_errors:
            raise Unprovable("torch.compile may run its functions eagerly here")

    yield Proof("torch.compile without hooks", plain_call, precondition=True)
    yield Proof(recorder.INDUCTOR_HOOK, function.prove_recorded)
