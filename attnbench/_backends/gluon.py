"""Our Hopper kernels in Triton's Gluon dialect: producer and consumer warps, and asynchronous wgmma."""

from __future__ import annotations

from attnbench._backends.triton_tma import TritonTma
from attnbench._model.case import Case
from attnbench._model.toolchain import Platform

# Beyond it, dK and dV no longer fit a consumer's registers.
_MAX_BACKWARD_HEAD_DIM = 128


class Gluon(TritonTma):
    default_on = ()

    family = "gluon"
    passes_module = "attnbench._kernels.hopper.passes"
    min_triton = (3, 6)

    def refusal(self, case: Case, platform: Platform) -> str:
        if platform.sm != 90:
            return "needs Hopper (sm90)"
        if case.backward and case.head_dim > _MAX_BACKWARD_HEAD_DIM:
            return f"no backward pass above head size {_MAX_BACKWARD_HEAD_DIM}"
        return super().refusal(case, platform)


BACKEND = Gluon
