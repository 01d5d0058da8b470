"""FlashAttention-4, which the CuTe DSL compiles at the first call."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from attnbench._backends._base import Inputs, Unavailable
from attnbench._backends._flash import Flash, installed_version, passes, split_options
from attnbench._model.case import Case
from attnbench._model.toolchain import Platform
from attnbench._model.wording import Reason

if TYPE_CHECKING:
    from torch import Tensor

_HOPPER = 90
_LARGE_BLACKWELL_SIZES = ((192, 128), (256, 256))  # of K and V


class FlashAttention4(Flash):
    dtypes = ("fp16", "bf16", "fp8")
    features = (*Flash.features, "paged", "softcap", "sinks", "head_dim_v", "mla")
    package = "flash_attn.cute"
    compile_seconds = 5.0

    def load(self, platform: Platform) -> str:
        version = installed_version("flash-attn-4")
        if not version:  # FlashAttention-2 ships an early draft at the same path
            raise Unavailable(Reason.NOT_INSTALLED(package="flash-attn-4"))
        self.interface = importlib.import_module("flash_attn.cute")
        if "return_lse" not in inspect.signature(self.interface.flash_attn_func).parameters:
            raise ImportError(
                f"{self.interface.__file__} hides flash-attn-4. Put FlashAttention-2 in another environment."
            )
        self._arch = platform.arch
        return version

    def refusal(self, case: Case, platform: Platform) -> str:
        generation, sizes = platform.sm // 10, (case.head_dim, case.v_dim)
        blackwell, on = generation in (10, 11), f"on {platform.arch}"
        limits = (
            (
                case.dtype == "fp8" and (generation != 10 or case.head_dim % 16),
                "fp8 needs sm100, and a head size that is a multiple of 16",
            ),
            (case.backward and platform.sm < _HOPPER, f"no backward pass {on}"),
            # With 64 and 32, its Hopper kernel does not compile.
            (
                case.backward and case.head_dim_v and sizes != (192, 128),
                "no backward pass with these unequal head sizes",
            ),
            (case.mla and not blackwell, f"no MLA {on}"),
            (case.mla and (case.window or case.softcap), "MLA takes no window and no soft cap"),
            (
                blackwell and not case.mla and max(sizes) > 128 and sizes not in _LARGE_BLACKWELL_SIZES,
                f"no head size {max(sizes)} {on}",
            ),
            (
                not blackwell and platform.sm != _HOPPER and (case.page or case.softcap or case.sinks),
                f"no pages, soft caps or sinks {on}",
            ),
            (case.page and any(size % 16 for size in sizes), "pages need head sizes that are multiples of 16"),
        )
        return next((limit for broken, limit in limits if broken), "") or super().refusal(case, platform)

    def function(self, case: Case, inputs: Inputs) -> Callable[..., Any]:
        if not case.page:
            return super().function(case, inputs)
        pages = {"page_table": inputs.of_variants["page_table"], "seqused_k": inputs.of_variants["kv_lens"]}
        queries = {"cu_seqlens_q": inputs.cu_seqlens_q, "max_seqlen_q": case.seq_len}
        return functools.partial(self.interface.flash_attn_varlen_func, **pages, **queries, max_seqlen_k=case.kv_len)

    def own_options(self, case: Case, inputs: Inputs, *, lse: bool) -> dict[str, Any]:
        sinks = {"learnable_sink": inputs.of_variants["sinks"]} if case.sinks else {}
        return {"return_lse": lse, **split_options(case), **sinks}

    def natural_lse(self, case: Case, lse: Any) -> Tensor:
        return super().natural_lse(case, lse.mT if case.mla else lse)

    def kernel_name(self, case: Case) -> str:
        return " + ".join(f"cute flash_{name} for {self._arch}" for name in passes(case))


BACKEND = FlashAttention4
