"""The passes of `gluon`."""

from __future__ import annotations

import torch

from attnbench._kernels.autograd import Passes
from attnbench._kernels.decode import suits
from attnbench._kernels.hopper import backward, decode, forward
from attnbench._kernels.problem import Problem


def _forward(problem: Problem, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return (decode.forward if suits(problem) else forward.forward)(problem, q, k, v)


PASSES = Passes(_forward, backward.backward)
