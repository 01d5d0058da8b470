"""FlashInfer: ragged and paged prefill, paged decode, and MLA. It compiles its kernels with nvcc on first use."""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import itertools
import math
import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from attnbench._backends._base import MOST_DECODE_QUERIES, Backend, Call, Inputs, Output, Unavailable, has_keyless_rows
from attnbench._model.case import Case
from attnbench._model.toolchain import Platform

if TYPE_CHECKING:
    from torch import Tensor

_SIZES = ((64, 64), (128, 128), (256, 256), (192, 128))  # of K and V
_MLA_SIZES = (576, 512)
# The name of its compiled module for sinks leaves out the head size, so another size would load the wrong code.
_SINKS_HEAD_DIM = 64
_WORKSPACE_BYTES = 256 << 20
_HOPPER = 90
_CACHE = "FLASHINFER_WORKSPACE_BASE"

# Takes q, k and v as (rows, heads, width) or (pages, rows, heads, width), and gives the output and the LSE.
_Run = Callable[["Tensor", "Tensor", "Tensor"], tuple["Tensor", "Tensor"]]


class _Pages(NamedTuple):
    offsets: Tensor  # of each sequence in `indices`
    indices: Tensor
    last_lengths: Tensor
    size: int


class FlashInfer(Backend):
    min_sm = 80
    layout = "bshd"
    features = (
        *("gqa", "cross", "bottom_right", "window", "varlen", "strided"),
        *("paged", "fp8_kv", "softcap", "sinks", "alibi", "head_dim_v", "mla"),
    )
    has_backward = False
    package = "flashinfer"
    default_on = ()  # every vLLM has it, and a first run would compile for minutes
    # Its own build uses every core, so more processes would only multiply the compilers.
    compile_seconds = 0.2

    def load(self, platform: Platform) -> str:
        _require_compilers()
        # Two copies of one version would share a folder, and each would compile its kernels over the other's.
        origin = str(getattr(importlib.util.find_spec(self.package), "origin", ""))
        place = hashlib.sha256(origin.encode()).hexdigest()[:16]
        os.environ[_CACHE] = str(Path(os.environ.get(_CACHE) or Path.home() / ".cache", place))
        self._api = importlib.import_module(self.package)
        self._workspace: Tensor | None = None
        self._kernels: dict[Case, str] = {}
        return str(self._api.__version__)

    def refusal(self, case: Case, platform: Platform) -> str:
        sizes, looks_ahead = (case.head_dim, case.v_dim), not case.causal and case.seq_len > 1
        limits = (
            (sizes not in ((_MLA_SIZES,) if case.mla else _SIZES), "no head sizes {} and {}".format(*sizes)),
            (has_keyless_rows(case), "every query must see a key"),
            (looks_ahead and (case.window or case.alibi), "windows and ALiBi are causal"),
            (case.softcap and case.alibi, "it caps a score after ALiBi, not before"),
            (case.sinks and (case.softcap or case.alibi or case.kv_dtype), "sinks go with no cap, ALiBi or FP8"),
            (case.sinks and case.head_dim != _SINKS_HEAD_DIM, f"sinks need the head size {_SINKS_HEAD_DIM}"),
            (case.mla and case.kv_heads > 1, "MLA has one KV head"),
            (case.mla and (case.window or case.softcap or case.sinks or case.alibi), "MLA takes only a causal mask"),
            (
                case.mla and case.kv_dtype and (platform.sm, case.dtype) != (_HOPPER, "bf16"),
                "MLA with an FP8 cache needs sm90 and bf16",
            ),
        )
        return super().refusal(case, platform) or next((limit for broken, limit in limits if broken), "")

    def bind(self, case: Case, inputs: Inputs) -> Call:
        import torch

        if self._workspace is None:
            self._workspace = torch.zeros(_WORKSPACE_BYTES, dtype=torch.uint8, device=inputs.q.device)
        # These have no ragged form, and take a cache without pages as pages of one key.
        paged = case.page or case.mla or case.sinks or case.kv_dtype
        wrapper, run = (self._mla if case.mla else self._paged if paged else self._ragged)(case, inputs)
        self._kernels[case] = f"{type(wrapper).__name__} {getattr(wrapper, '_backend', '')}".strip()
        q, k, v = (tensor.transpose(1, 2) for tensor in (inputs.q, inputs.k, inputs.v))
        sequences, q = q.shape[:2], q.flatten(0, 1)
        if not case.page:
            k, v = (tensor.flatten(0, 1)[:, None] if paged else tensor.flatten(0, 1) for tensor in (k, v))

        def call() -> Output:
            out, lse = run(q, k, v)
            # Its ALiBi is off by a constant in each row, which only the LSE shows.
            return Output(out.unflatten(0, sequences).transpose(1, 2), None if case.alibi else lse)

        return call

    def _ragged(self, case: Case, inputs: Inputs) -> tuple[Any, _Run]:
        wrapper = self._api.BatchPrefillWithRaggedKVCacheWrapper(self._workspace, backend=_generation(case))
        offsets = map(_offsets, zip(*case.lengths, strict=True))
        wrapper.plan(*offsets, *_heads(case), head_dim_vo=case.v_dim, causal=case.causal, **_options(case, inputs))
        return wrapper, functools.partial(wrapper.run, return_lse=True)

    def _paged(self, case: Case, inputs: Inputs) -> tuple[Any, _Run]:
        *pages, size = _pages(case, inputs)
        options, extra = _options(case, inputs), []
        if case.seq_len == 1 and not (case.varlen or case.sinks or case.head_dim_v):
            wrapper = self._api.BatchDecodeWithPagedKVCacheWrapper(self._workspace, use_tensor_cores=True)
            wrapper.plan(*pages, *_heads(case), size, **options)
        else:
            make = self._api.BatchPrefillWithPagedKVCacheWrapper
            if case.sinks:  # the usual wrappers take `sinks=`, and before Blackwell ignore it
                fixed = {name: options[name] for name in ("q_data_type", "kv_data_type", "window_left")}
                fixed |= {"head_dim_qk": case.head_dim, "head_dim_vo": case.v_dim}
                make = functools.partial(self._api.BatchAttentionWithAttentionSinkWrapper, **fixed)
                extra = [inputs.of_variants["sinks"], case.softmax_scale]
            # Its paged Hopper kernels need K and V to have the same strides.
            wrapper = make(self._workspace, backend="fa2" if case.strided or case.head_dim_v else _generation(case))
            options |= {"head_dim_vo": case.v_dim, "causal": case.causal}
            wrapper.plan(_offsets(q_len for q_len, _ in case.lengths), *pages, *_heads(case), size, **options)
        scales = {f"{name}_scale": case.factor_of(name) for name in "kv" if case.kv_dtype}
        return wrapper, lambda q, k, v: wrapper.run(q, (k, v), *extra, return_lse=True, **scales)

    def _mla(self, case: Case, inputs: Inputs) -> tuple[Any, _Run]:
        pages, (q_lens, kv_lens), latent = _pages(case, inputs), zip(*case.lengths, strict=True), case.v_dim
        wrapper = self._api.mla.BatchMLAPagedAttentionWrapper(self._workspace)
        wrapper.plan(
            *(_offsets(q_lens), pages.offsets, pages.indices, _integers(kv_lens)),
            *(case.heads, latent, case.head_dim - latent, pages.size, case.causal, case.softmax_scale),
            *(inputs.q.dtype, inputs.k.dtype),
        )
        scales = dict.fromkeys(("ckv_scale", "kpe_scale") if case.kv_dtype else (), case.factor_of("k"))
        return wrapper, lambda q, k, v: wrapper.run(
            q[..., :latent], q[..., latent:], v[:, :, 0], k[:, :, 0, latent:], return_lse=True, **scales
        )

    def natural_lse(self, case: Case, lse: Any) -> Tensor:
        return (lse * math.log(2)).unflatten(0, (case.shape_of("q")[0], -1)).mT

    def kernel_name(self, case: Case) -> str:
        return self._kernels[case]


def _require_compilers() -> None:
    if importlib.util.find_spec("flashinfer_jit_cache"):
        return
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    if not (Path(home or "/usr/local/cuda", "bin/nvcc").exists() or (not home and shutil.which("nvcc"))):
        raise Unavailable("FlashInfer needs nvcc. Set CUDA_HOME to a CUDA toolkit, or install flashinfer-jit-cache")
    # It runs ninja by name, and an environment's programs are not on a worker's PATH.
    if not shutil.which("ninja"):
        os.environ["PATH"] += os.pathsep + importlib.import_module("ninja").BIN_DIR


def _generation(case: Case) -> str:
    """Its Hopper kernels take 128 queries of one head at a time. The others fill a tile with the heads of a group."""
    return "fa2" if case.seq_len <= MOST_DECODE_QUERIES else "auto"


def _heads(case: Case) -> tuple[int, int, int]:
    return case.heads, case.kv_heads, case.head_dim


def _options(case: Case, inputs: Inputs) -> dict[str, Any]:
    return {
        "sm_scale": case.softmax_scale,
        "window_left": case.window - 1,
        "logits_soft_cap": case.softcap,
        "pos_encoding_mode": "ALIBI" if case.alibi else "NONE",  # with slopes of its own making
        "q_data_type": inputs.q.dtype,
        "kv_data_type": inputs.k.dtype,
    }


def _pages(case: Case, inputs: Inputs) -> _Pages:
    size, lengths = case.page or 1, [kv_len for _, kv_len in case.lengths]
    counts = [-(-length // size) for length in lengths]
    indices: Iterable[int] = range(sum(lengths))
    if case.page:
        table = inputs.of_variants["page_table"].tolist()
        indices = (page for row, count in zip(table, counts, strict=True) for page in row[:count])
    last = (length - max(count - 1, 0) * size for length, count in zip(lengths, counts, strict=True))
    return _Pages(_offsets(counts), _integers(indices), _integers(last), size)


def _offsets(lengths: Iterable[int]) -> Tensor:
    return _integers(itertools.accumulate(lengths, initial=0))


def _integers(values: Iterable[int]) -> Tensor:
    """On the host, where a plan is made."""
    import torch

    return torch.tensor(list(values), dtype=torch.int32)


BACKEND = FlashInfer
