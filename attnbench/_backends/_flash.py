"""What the backends that run FlashAttention 2, 3 and 4 share."""

from __future__ import annotations

import abc
import importlib
import importlib.metadata
import runpy
from collections.abc import Collection, Container
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from attnbench._backends._base import Backend, Call, Inputs, Output
from attnbench._model.case import Case
from attnbench._model.toolchain import Platform

if TYPE_CHECKING:
    from torch import Tensor

_HEAD_DIMS = (64, 96, 128, 192, 256)
_HOPPER = 90


class Flash(Backend):
    min_sm = 80
    layout = "bshd"
    # Its masks are aligned bottom right only.
    features: Collection[str] = ("gqa", "cross", "bottom_right", "window", "varlen", "strided")
    head_dims: Container[int] = range(8, 257, 8)

    interface: Any  # the module with flash_attn_func and flash_attn_varlen_func, set by `load`

    @abc.abstractmethod
    def own_options(self, case: Case, *, lse: bool) -> dict[str, Any]:
        """The keywords that differ between the generations."""

    def bind(self, case: Case, inputs: Inputs) -> Call:
        # Asking for the LSE would change what is timed: autograd fills a gradient for it with zeros, and with dropout
        # FlashAttention-2 also writes out every score.
        options = self.own_options(case, lse=not case.backward and not case.dropout)
        options |= {"softmax_scale": case.softmax_scale, "causal": case.causal}
        if case.window:
            options["window_size"] = (case.window - 1, 0 if case.causal else case.window - 1)
        if case.varlen:
            options |= {"cu_seqlens_q": inputs.cu_seqlens_q, "cu_seqlens_k": inputs.cu_seqlens_k}
            options |= {"max_seqlen_q": case.seq_len, "max_seqlen_k": case.kv_len}
        function = self.interface.flash_attn_varlen_func if case.varlen else self.interface.flash_attn_func

        def call() -> Output:
            views = [tensor.transpose(1, 2) for tensor in (inputs.q, inputs.k, inputs.v)]
            # squeeze, since the gradient of indexing is a copy.
            result = function(*([view.squeeze(0) for view in views] if case.varlen else views), **options)
            out, lse = result[:2] if isinstance(result, tuple) else (result, None)
            return Output((out.unsqueeze(0) if case.varlen else out).transpose(1, 2), lse)

        return call

    def natural_lse(self, case: Case, lse: Any) -> Tensor:
        return lse.unsqueeze(0) if case.varlen else lse


def passes(case: Case) -> list[str]:
    """The passes that the case's timed call runs, as kernels' names spell them."""
    return case.mode.split("_")


@dataclass(frozen=True)
class Fa3Build:
    """What a trimmed build of FlashAttention-3 holds."""

    left_out: frozenset[str]  # as its switches spell them: FP16, HDIM96, LOCAL

    @classmethod
    def beside(cls, library: Path) -> Fa3Build:
        """Reads the record that lies beside flash_attn_3/_C, and not one of another copy on the path."""
        site = library.parents[1]
        if (ours := site / "attnbench_fa3_build/__init__.py").exists():
            return cls(frozenset(runpy.run_path(str(ours))["LEFT_OUT"]))
        for theirs in (library.parent / "flash_attn_config.py", site / "flash_attn_config.py"):
            flags = runpy.run_path(str(theirs)).get("CONFIG", {}).get("build_flags") if theirs.exists() else None
            if flags:
                names = (name.partition("DISABLE_")[2] for name, chosen in flags.items() if chosen)
                return cls(frozenset(name.replace("SM8x", "SM80") for name in names if name))
        return cls(frozenset())

    def head_dim_for(self, case: Case) -> int:
        """The size of the kernel that takes the case, or 0."""
        return next((size for size in _HEAD_DIMS if size >= case.head_dim and f"HDIM{size}" not in self.left_out), 0)

    def refusal(self, case: Case, platform: Platform) -> str:
        if platform.sm > _HOPPER:
            return f"has no kernels for {platform.arch}"
        if case.dtype == "fp8" and (platform.sm != _HOPPER or case.head_dim % 16):
            return "fp8 needs sm90, and a head size that is a multiple of 16"
        needs = {
            case.dtype.upper(): case.dtype,
            "BACKWARD": "the backward pass" if case.backward else "",
            "VARLEN": "packed sequences" if case.varlen else "",
            "LOCAL": "windows" if case.window else "",
            "SM80": platform.arch if platform.sm < _HOPPER else "",
        }
        missing = [what for switch, what in needs.items() if what and switch in self.left_out]
        if not self.head_dim_for(case):
            missing.append(f"head size {case.head_dim}")
        return f"this FlashAttention-3 was built without {', '.join(missing)}" if missing else ""


def load_fa3() -> Fa3Build:
    import torch

    library = importlib.import_module("flash_attn_3._C")
    if not hasattr(torch.ops.flash_attn_3, "fwd"):
        raise ImportError(f"{library.__file__} loads, but registers no flash_attn_3::fwd")
    return Fa3Build.beside(Path(str(library.__file__)))


def installed_version(distribution: str) -> str:
    """Empty for a package that was put on the path without being installed."""
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return ""
