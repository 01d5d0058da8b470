"""Launches a kernel with its tiling from the table, or with the one that Triton's autotuner picks."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
import triton

from attnbench._kernels import tilings
from attnbench._kernels.problem import Problem
from attnbench._kernels.tilings import Tiling

Grid = Callable[[dict[str, Any]], tuple[int, ...]]
# The operands that are tiled by keys. The others are tiled by queries.
_KEY_OPERANDS = ("K", "V", "DK", "DV")


class Launch:
    def __init__(self, kernel: Any, name: str, problem: Problem) -> None:
        self.kernel = kernel
        self.name = name
        self.problem = problem
        self.tiling = problem.tilings.get(name) or tilings.choose(problem.family, name, problem.arch, problem.case)

    def by_queries(self, x: torch.Tensor) -> tuple[Any, ...]:
        """The four arguments that stand for one tensor: a pointer and three strides, or a descriptor and three 0s."""
        return self._described(x, self.tiling.block_m) if self.problem.tma else (x, *self.problem.strides(x))

    def by_keys(self, x: torch.Tensor) -> tuple[Any, ...]:
        return self._described(x, self.tiling.block_n) if self.problem.tma else (x, *self.problem.key_strides(x))

    def keys_and_values(self, k: torch.Tensor, v: torch.Tensor) -> tuple[Any, ...]:
        """For the forward kernels, which do not load values that came with the keys."""
        return *self.by_keys(k), *((None,) * 4 if self.problem.v_in_k else self.by_keys(v))

    def _described(self, x: torch.Tensor, rows: int) -> tuple[Any, ...]:
        from triton.tools.tensor_descriptor import TensorDescriptor  # from Triton 3.4

        block = [1, 1, rows, tilings.padded(x.shape[3], self.problem.case)]
        return TensorDescriptor(x, list(x.shape), list(x.stride()), block), 0, 0, 0

    def __call__(self, grid: Grid, *args: Any, **constants: Any) -> None:
        if self.problem.autotune:
            tuner = _autotuned(self.kernel, self.name, self.problem, self.keywords, self.prepare_trial)
            tuner[grid](*args, **constants)
        else:
            self.kernel[grid](*args, **constants, **self.keywords(self.tiling))

    @staticmethod
    def keywords(tiling: Tiling) -> dict[str, int]:
        limit = {"maxnreg": tiling.registers} if tiling.registers else {}
        blocks = {"BLOCK_M": tiling.block_m, "BLOCK_N": tiling.block_n}
        return {**blocks, "num_warps": tiling.warps, "num_stages": tiling.stages, **limit}

    @classmethod
    def prepare_trial(cls, problem: Problem, arguments: dict[str, Any]) -> None:
        """A descriptor carries its block shape, which has to follow the tiling on trial."""
        for name, operand in arguments.items():
            if hasattr(operand, "block_shape"):
                operand.block_shape[2] = arguments["BLOCK_N" if name in _KEY_OPERANDS else "BLOCK_M"]


@functools.lru_cache(maxsize=16)
def _autotuned(
    kernel: Any, name: str, problem: Problem, keywords_of: Callable[[Tiling], dict[str, int]], hook: Callable[..., None]
) -> Any:
    """One autotuner for each problem, so it needs no key."""
    chosen = tilings.choose(problem.family, name, problem.arch, problem.case)
    configs = []
    for tiling in dict.fromkeys([chosen, *tilings.candidates(problem.family, name, problem.arch, problem.case)]):
        keywords = keywords_of(tiling)
        options = {word: keywords.pop(word) for word in list(keywords) if word.islower()}
        configs.append(triton.Config(keywords, **options, pre_hook=functools.partial(hook, problem)))
    return triton.autotune(configs, key=[])(kernel)
