"""Our Hopper kernels in Triton's Gluon dialect: producer and consumer warps, and asynchronous wgmma."""

from __future__ import annotations

from attnbench._backends.triton_tma import TritonTma
from attnbench._kernels import support
from attnbench._model.case import Case
from attnbench._model.toolchain import Platform


class Gluon(TritonTma):
    default_on = ()
    features = support.FEATURES["gluon"]

    family = "gluon"
    passes_module = "attnbench._kernels.hopper.passes"
    min_triton = (3, 6)

    def refusal(self, case: Case, platform: Platform) -> str:
        if platform.sm != 90:
            return "needs Hopper (sm90)"
        return super().refusal(case, platform)


BACKEND = Gluon
