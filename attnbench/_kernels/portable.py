"""The passes of `triton` and `triton_tma`."""

from __future__ import annotations

import torch

from attnbench._kernels import backward, decode, forward
from attnbench._kernels.autograd import Passes
from attnbench._kernels.problem import Problem


def _forward(problem: Problem, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return (decode.forward if decode.suits(problem) and not problem.tma else forward.forward)(problem, q, k, v)


PASSES = Passes(_forward, backward.backward)
