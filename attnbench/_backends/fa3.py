"""FlashAttention-3."""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Callable
from typing import Any

from attnbench._backends._base import Inputs
from attnbench._backends._flash import Flash, installed_version, load_fa3, passes, split_options
from attnbench._model.case import Case
from attnbench._model.toolchain import Platform


class FlashAttention3(Flash):
    dtypes = ("fp16", "bf16", "fp8")
    features = (*Flash.features, "paged", "softcap", "chunk", "head_dim_v", "mla")
    package = "flash_attn_3"

    def load(self, platform: Platform) -> str:
        self._build = load_fa3()
        self._generation = "sm90" if platform.sm == 90 else "sm80"
        inner = "flash_attn_3.flash_attn_interface"  # a module of its own in older builds
        self.interface = importlib.import_module(inner if importlib.util.find_spec(inner) else "flash_attn_interface")
        return installed_version("flash_attn_3")

    def refusal(self, case: Case, platform: Platform) -> str:
        if case.chunk and case.backward:
            return "chunks have no backward pass"
        return super().refusal(case, platform) or self._build.refusal(case, platform)

    def function(self, case: Case, inputs: Inputs) -> Callable[..., Any]:
        if not case.page:
            return super().function(case, inputs)
        pages = {"page_table": inputs.of_variants["page_table"], "cache_seqlens": inputs.of_variants["kv_lens"]}
        packed = {"cu_seqlens_q": inputs.cu_seqlens_q, "max_seqlen_q": case.seq_len} if case.varlen else {}
        return functools.partial(self.interface.flash_attn_with_kvcache, **pages, **packed)

    def own_options(self, case: Case, inputs: Inputs, *, lse: bool) -> dict[str, Any]:
        options = {"return_softmax_lse" if case.page else "return_attn_probs": lse, **split_options(case)}
        return options | ({"attention_chunk": case.chunk} if case.chunk else {})

    def kernel_name(self, case: Case) -> str:
        """In a trimmed build, a larger kernel may stand in for the case's head size."""
        sizes = f"{self._build.head_dim_for(case)}" + (f"_{case.v_dim}" if case.head_dim_v else "")
        variant = f"hdim{sizes}_{case.dtype}_{self._generation}"
        return " + ".join(f"flash_{name}_{variant}" for name in passes(case))


BACKEND = FlashAttention3
