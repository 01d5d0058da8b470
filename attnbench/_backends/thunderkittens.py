"""ThunderKittens' attention kernel for Hopper."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, Any

from attnbench._backends._base import Backend, Call, Inputs, Output
from attnbench._model.case import Case
from attnbench._model.toolchain import Platform

if TYPE_CHECKING:
    from torch import Tensor

# Its grids round down and it checks nothing, so at other lengths it returns garbage, in too short a time.
FORWARD_STEP = math.lcm(192, 128)  # queries in a block, and keys in a step
BACKWARD_STEP = math.lcm(FORWARD_STEP, 256)  # rows in a block of the backward pass's first kernel
_KERNELS = {"fwd": "fwd_attend_ker", "bwd": "bwd_attend_ker"}


class ThunderKittens(Backend):
    min_sm = 90
    dtypes = ("bf16",)
    features = ("gqa",)
    head_dims = (64, 128)
    package = "thunderkittens"

    def load(self, platform: Platform) -> str:
        _attention()
        return ""

    def refusal(self, case: Case, platform: Platform) -> str:
        step = BACKWARD_STEP if case.backward else FORWARD_STEP
        limits = (
            (platform.sm == 90, f"has no kernels for {platform.arch}"),
            (case.seq_len % step == 0, f"the length must be a multiple of {step}: it returns garbage on others"),
            (math.isclose(case.softmax_scale, case.head_dim**-0.5), "its scale is fixed at 1 / sqrt(head size)"),
        )
        return super().refusal(case, platform) or next((limit for holds, limit in limits if not holds), "")

    def bind(self, case: Case, inputs: Inputs) -> Call:
        attention = _attention()
        return lambda: Output(*attention(inputs.q, inputs.k, inputs.v, case.causal))

    def natural_lse(self, case: Case, lse: Any) -> Tensor:
        return lse.squeeze(-1) / -math.sqrt(case.head_dim)

    def kernel_name(self, case: Case) -> str:
        variant = f"<{case.head_dim}, {str(case.causal).lower()}>"
        return " + ".join(_KERNELS[name] + variant for name in case.mode.split("_"))


@functools.cache
def _attention() -> Any:
    import torch  # first: upstream's own build of the extension finds torch's libraries only once they are loaded

    # isort: split
    from thunderkittens import mha_backward, mha_forward

    class Attention(torch.autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(context: Any, q: Tensor, k: Tensor, v: Tensor, causal: bool) -> tuple[Tensor, Tensor]:
            out, lse = mha_forward(q, k, v, causal)
            context.save_for_backward(q, k, v, out, lse)
            context.mark_non_differentiable(lse)
            context.set_materialize_grads(False)
            context.causal = causal
            return out, lse

        @staticmethod
        def backward(context: Any, dout: Tensor, _: None) -> tuple[Tensor | None, ...]:
            # The gradients are fp32. autograd rounds them to bf16, which other kernels do for themselves.
            return (*mha_backward(*context.saved_tensors, dout.contiguous(), context.causal), None)

    return Attention.apply


BACKEND = ThunderKittens
