"""The passes of `gluon`."""

from __future__ import annotations

import torch

from attnbench._kernels.autograd import Passes
from attnbench._kernels.decode import suits
from attnbench._kernels.hopper import backward, decode, forward, mla
from attnbench._kernels.problem import Problem, Results


def _forward(problem: Problem, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, results: Results) -> None:
    if problem.case.mla:
        mla.forward(problem, q, k, results)
    else:
        (decode.forward if suits(problem) else forward.forward)(problem, q, k, v, results)


PASSES = Passes(_forward, backward.backward)
