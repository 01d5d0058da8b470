"""Descriptors and launches for the Gluon kernels."""

from __future__ import annotations

from typing import Any

import torch
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from attnbench._kernels.hopper.primitives import ROWS
from attnbench._kernels.launch import Launch
from attnbench._kernels.tilings import Tiling

_TILE_LAYOUTS = {size: gl.NVMMASharedLayout(128, 8 * size, rank=4) for size in (2, 4)}
_VECTOR_LAYOUT = gl.NVMMASharedLayout(0, 32, rank=1)


def describe(x: torch.Tensor, rows: int, columns: int) -> Any:
    """`columns` must span at least the 128 bytes of the swizzle."""
    return TensorDescriptor(x, list(x.shape), list(x.stride()), [1, 1, rows, columns], _TILE_LAYOUTS[x.element_size()])


def describe_vector(x: torch.Tensor, length: int) -> Any:
    return TensorDescriptor(x, [x.numel()], [1], [length], _VECTOR_LAYOUT)


def dq_columns(queries: int, width: int) -> int:
    """Each of two consumers adds half of a block of dQ, in 64 rows."""
    return queries * width // (2 * int(ROWS.value))


class HopperLaunch(Launch):
    @staticmethod
    def keywords(tiling: Tiling) -> dict[str, int]:
        return {"BLOCK_M": tiling.block_m, "BLOCK_N": tiling.block_n, "STAGES": tiling.stages, "num_warps": 4}

    @staticmethod
    def prepare_trial(arguments: dict[str, Any]) -> None:
        """Fits the descriptors to the tiling on trial, and in the backward pass starts the sum of dQ anew."""
        queries, keys = arguments["BLOCK_M"], arguments["BLOCK_N"]
        if "DQSum" not in arguments:
            arguments["K"].block_shape[2] = arguments["V"].block_shape[2] = keys
            return
        arguments["Q"].block_shape[2] = arguments["DOut"].block_shape[2] = queries
        arguments["Shift"].block_shape[0] = arguments["Delta"].block_shape[0] = queries
        arguments["DQSum"].block_shape[3] = dq_columns(queries, arguments["Q"].block_shape[3])
        arguments["DQSum"].base.zero_()
