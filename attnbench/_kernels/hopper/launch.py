"""Descriptors and launches for the Gluon kernels."""

from __future__ import annotations

import abc
from typing import Any

import torch
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from attnbench._kernels.hopper.primitives import ROWS
from attnbench._kernels.launch import Launch
from attnbench._kernels.problem import Problem
from attnbench._kernels.schedule import band
from attnbench._kernels.tilings import Tiling

_TILE_LAYOUTS = {size: gl.NVMMASharedLayout(128, 8 * size, rank=4) for size in (2, 4)}
_VECTOR_LAYOUT = gl.NVMMASharedLayout(0, 32, rank=1)
_ROWS = int(ROWS.value)
# The 128 bytes of the swizzle.
_LEAST_WIDTH = 64


class HopperLaunch(Launch):
    # The descriptors whose blocks follow the tiling. The others are 64 rows in any tiling.
    by_blocks: tuple[str, ...] = ("K", "V")

    def describe(self, x: torch.Tensor, rows: int = _ROWS, columns: int = 0) -> Any:
        block = [1, 1, rows, columns or max(self.problem.block_d, _LEAST_WIDTH)]
        return TensorDescriptor(x, list(x.shape), list(x.stride()), block, _TILE_LAYOUTS[x.element_size()])

    def describe_vector(self, x: torch.Tensor) -> Any:
        return TensorDescriptor(x, [x.numel()], [1], [_ROWS], _VECTOR_LAYOUT)

    @staticmethod
    def keywords(tiling: Tiling) -> dict[str, int]:
        return {"BLOCK_M": tiling.block_m, "BLOCK_N": tiling.block_n, "STAGES": tiling.stages, "num_warps": 4}

    @classmethod
    def prepare_trial(cls, problem: Problem, arguments: dict[str, Any]) -> None:
        for name in cls.by_blocks:
            arguments[name].block_shape[2] = arguments["BLOCK_N"]


class PersistentLaunch(HopperLaunch):
    """Of a kernel whose programs take their tiles from a plan."""

    @staticmethod
    @abc.abstractmethod
    def deal(problem: Problem, queries: int, keys: int) -> torch.Tensor:
        """The plan for tiles of that size."""

    def persistent(self, *operands: Any) -> None:
        problem = self.problem
        # An alias, which `prepare_trial` may point at another plan.
        plan = self.deal(problem, self.tiling.block_m, self.tiling.block_n).detach()
        sizes = problem.heads, problem.heads // problem.kv_heads, problem.q_len, problem.kv_len, *band(problem.case)
        self(lambda meta: (plan.shape[1],), *operands, plan, *sizes, problem.case.softmax_scale)

    @classmethod
    def prepare_trial(cls, problem: Problem, arguments: dict[str, Any]) -> None:
        super().prepare_trial(problem, arguments)
        arguments["Plan"].data = cls.deal(problem, arguments["BLOCK_M"], arguments["BLOCK_N"])
