"""The passes of `triton` and `triton_tma`."""

from __future__ import annotations

import torch

from attnbench._kernels import backward, decode, forward
from attnbench._kernels.autograd import Passes
from attnbench._kernels.problem import Problem, Results


def _forward(problem: Problem, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, results: Results) -> None:
    for part in problem.parts:
        (decode.forward if decode.suits(part) else forward.forward)(part, q, k, v, results)


PASSES = Passes(_forward, backward.backward)
