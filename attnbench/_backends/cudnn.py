"""cuDNN's attention, through the graph API of its frontend."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from attnbench._backends._base import Backend, Call, Inputs
from attnbench._records.case import FEATURES, Case
from attnbench._records.toolchain import Platform

if TYPE_CHECKING:
    from torch import Tensor

    from attnbench._backends._cudnn_attention import Attention


class Cudnn(Backend):
    min_sm = 80
    features = FEATURES  # cuDNN is asked about each case
    head_dims = range(8, 257, 8)
    layout = "bshd"
    package = "cudnn"
    compile_seconds = 0.7

    def load(self, platform: Platform) -> str:
        import torch

        torch.backends.cudnn.version()  # loads torch's cuDNN, so that the frontend finds that one
        import cudnn

        self._handle = cudnn.create_handle()
        self._built: dict[Case, Attention] = {}
        return f"{cudnn.__version__} on cuDNN {cudnn.backend_version_string()}"

    def refusal(self, case: Case, platform: Platform) -> str:
        # cuDNN 9.19 accepts both of these, and gives wrong results.
        if any(queries and not keys for queries, keys in zip(case.q_lens, case.kv_lens, strict=True)):
            return "it writes no output for a packed sequence without keys"
        if case.varlen and case.strided and case.backward:
            return "no backward pass for packed sequences with gaps between their rows"
        return super().refusal(case, platform)

    def bind(self, case: Case, inputs: Inputs) -> Call:
        from attnbench._backends._cudnn_attention import Attention

        if case not in self._built:
            self._built[case] = Attention(case, inputs, self._handle)
        return functools.partial(self._built[case], inputs)

    def natural_lse(self, case: Case, lse: Any) -> Tensor:
        return lse.squeeze(-1)

    def kernel_name(self, case: Case) -> str:
        return " + ".join(f"{name} {self._built[case].graphs[name].engine}" for name in case.mode.split("_"))


BACKEND = Cudnn
