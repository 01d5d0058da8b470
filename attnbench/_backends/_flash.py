"""What the backends that run FlashAttention 2, 3 and 4 share."""

from __future__ import annotations

import abc
import functools
import importlib
import importlib.metadata
import runpy
from collections.abc import Callable, Collection, Container
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from attnbench._backends._base import MOST_DECODE_QUERIES, Backend, Call, Inputs, Output
from attnbench._model.case import Case
from attnbench._model.toolchain import Platform
from attnbench._model.wording import Reason

if TYPE_CHECKING:
    from torch import Tensor

_HEAD_DIMS = (64, 96, 128, 192, 256)
_HOPPER = 90
_MLA_SIZES = (576, 512)
# The recipe's default build leaves these out.
_SERVING_SWITCHES = {"PAGEDKV", "SOFTCAP", "HDIMDIFF64", "HDIMDIFF192"}


class Flash(Backend):
    min_sm = 80
    layout = "bshd"
    # Its masks are aligned bottom right only.
    features: Collection[str] = ("gqa", "cross", "bottom_right", "window", "varlen", "strided")
    head_dims: Container[int] = (*range(8, 257, 8), _MLA_SIZES[0])

    interface: Any  # the module with flash_attn_func and flash_attn_varlen_func, set by `load`

    @abc.abstractmethod
    def own_options(self, case: Case, inputs: Inputs, *, lse: bool) -> dict[str, Any]:
        """The keywords that differ between the generations."""

    def refusal(self, case: Case, platform: Platform) -> str:
        if reason := super().refusal(case, platform):
            return reason
        if case.mla and (case.head_dim, case.v_dim) != _MLA_SIZES:
            return "MLA needs the head sizes {} and {}".format(*_MLA_SIZES)
        if case.mla and case.dtype == "fp8":
            return "MLA takes no fp8"
        if not case.mla and (size := max(case.head_dim, case.v_dim)) > _HEAD_DIMS[-1]:
            return Reason.NO_HEAD_DIM(head_dim=size)
        return Reason.NO_HEAD_DIM(head_dim=case.v_dim) if case.v_dim not in self.head_dims and not case.mla else ""

    def function(self, case: Case, inputs: Inputs) -> Callable[..., Any]:
        """It takes q, k and v, and has been told where each sequence lies in them."""
        if not case.varlen:
            return functools.partial(self.interface.flash_attn_func)
        offsets = {"cu_seqlens_q": inputs.cu_seqlens_q, "cu_seqlens_k": inputs.cu_seqlens_k}
        longest = {"max_seqlen_q": case.seq_len, "max_seqlen_k": case.kv_len}
        return functools.partial(self.interface.flash_attn_varlen_func, **offsets, **longest)

    def bind(self, case: Case, inputs: Inputs) -> Call:
        # Asking for the LSE would change what is timed: autograd fills a gradient for it with zeros, and with dropout
        # FlashAttention-2 also writes out every score.
        options = self.own_options(case, inputs, lse=not case.backward and not case.dropout)
        options |= {"softmax_scale": case.softmax_scale, "causal": case.causal}
        if case.window:
            options["window_size"] = (case.window - 1, 0 if case.causal else case.window - 1)
        if case.softcap:
            options["softcap"] = case.softcap
        function = self.function(case, inputs)

        def call() -> Output:
            q, k, v = (tensor.transpose(1, 2) for tensor in (inputs.q, inputs.k, inputs.v))
            if case.varlen:  # squeeze, since the gradient of indexing is a copy
                q, k, v = (q.squeeze(0), k, v) if case.page else (each.squeeze(0) for each in (q, k, v))
            if case.mla:  # the columns that are also V have a product of their own
                result = function(q[..., case.v_dim :], k[..., case.v_dim :], v, qv=q[..., : case.v_dim], **options)
            else:
                result = function(q, k, v, **options)
            out, lse = result[:2] if isinstance(result, tuple) else (result, None)
            return Output((out.unsqueeze(0) if case.varlen else out).transpose(1, 2), lse)

        return call

    def natural_lse(self, case: Case, lse: Any) -> Tensor:
        return lse.unsqueeze(0) if case.varlen else lse


def split_options(case: Case) -> dict[str, Any]:
    """Lets a decode be split over the keys where its own heuristic says so. By default most of its calls never are."""
    return {"num_splits": 0} if case.page or (case.seq_len <= MOST_DECODE_QUERIES and not case.backward) else {}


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
        width = case.head_dim - case.v_dim if case.mla else case.head_dim
        sizes = [size for size in _HEAD_DIMS if size >= width]
        # Where V has a width of its own, no larger kernel can stand in.
        return next((size for size in sizes[: 1 if case.head_dim_v else None] if f"HDIM{size}" not in self.left_out), 0)

    def refusal(self, case: Case, platform: Platform) -> str:
        if platform.sm > _HOPPER:
            return f"has no kernels for {platform.arch}"
        if case.dtype == "fp8" and (platform.sm != _HOPPER or case.head_dim % 16):
            return "fp8 needs sm90, and a head size that is a multiple of 16"
        narrow, small = 128 < case.head_dim <= 192 and 96 < case.v_dim <= 128, case.head_dim <= 64 or case.mla
        if case.head_dim_v and not (platform.sm == _HOPPER and (narrow or (small and case.dtype != "fp8"))):
            return f"no head sizes {case.head_dim} and {case.v_dim} on {platform.arch}"
        needs = {
            case.dtype.upper(): case.dtype,
            "BACKWARD": "the backward pass" if case.backward else "",
            "VARLEN": "packed sequences" if case.varlen or case.page else "",
            "LOCAL": "windows" if case.window or case.chunk else "",
            "PAGEDKV": "pages" if case.page else "",
            "SOFTCAP": "soft caps" if case.softcap else "",
            "HDIMDIFF192": "a narrower V" if narrow else "",
            "HDIMDIFF64": "a wider V" if small and case.v_dim > 64 else "",
            "SM80": platform.arch if platform.sm < _HOPPER else "",
        }
        missing = {switch: what for switch, what in needs.items() if what and switch in self.left_out}
        if not self.head_dim_for(case):
            missing["HDIM"] = f"head size {case.head_dim}"
        fix = ": set ATTNBENCH_OPTIONS_FA3=kernels=serving" if _SERVING_SWITCHES & missing.keys() else ""
        return f"this FlashAttention-3 was built without {', '.join(missing.values())}{fix}" if missing else ""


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
