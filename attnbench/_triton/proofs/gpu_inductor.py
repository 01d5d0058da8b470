"""The recorder's hook into Inductor, on a GPU. Imports torch."""

from __future__ import annotations

from collections.abc import Iterator

import torch

from attnbench._triton.inspection import recorder
from attnbench._triton.proofs import Proof, Unprovable, gpu, inductor


def proofs(device: str) -> Iterator[Proof]:
    function = inductor.Doubling(device)

    def plain_call() -> None:
        from torch._inductor import config, metrics

        gpu.select(device)
        config.compile_threads = 1  # a pool takes seconds to start
        if config.cpp_wrapper or config.triton.cudagraphs:
            raise Unprovable("Inductor is set to launch its kernels without Python")
        function().cpu()
        if not metrics.generated_kernel_count or torch._dynamo.config.suppress_errors:
            raise Unprovable("torch.compile may run its functions eagerly here")

    yield Proof("torch.compile without hooks", plain_call, precondition=True)
    yield Proof(recorder.INDUCTOR_HOOK, function.prove_recorded)
