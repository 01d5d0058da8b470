"""Run by test_third_party.py in an environment with torch. Each part returns the number of cases that it checked."""

from __future__ import annotations

import contextlib
import importlib
import itertools
import math
import sys
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch

from attnbench._backends._base import Backend, Unsupported
from attnbench._backends._masks import dense_mask
from attnbench._model.case import Case
from attnbench._model.result import Result, Status
from attnbench._model.toolchain import Platform
from attnbench._suites.suites import SUITES
from attnbench._worker.checks import Examination
from attnbench._worker.device import Cpu
from attnbench._worker.trial import Trial

HOPPER = Platform("cuda", "sm90")
CPU = torch.device("cpu")
PACKED = {"q_lens": (9, 0, 4), "kv_lens": (12, 3, 4), "causal": True}
CASES = [
    *SUITES["correctness"](True),
    Case(2, 2, 7, 64, kv_len=20, window=3),
    Case(2, 2, 7, 64, kv_len=20, window=3, causal=True),
    *(
        Case(3, 2, 9, 64, align=align, window=size, **PACKED)
        for align in ("top_left", "bottom_right")
        for size in (0, 3)
    ),
]


def claimed(backend: Backend) -> Iterator[Trial]:
    return (Trial(backend, case, CPU) for case in CASES if not backend.refusal(case, HOPPER))


def xformers_masks() -> int:
    """xformers can write out any of its masks. Each must be the case's."""
    import xformers

    backend = importlib.import_module("attnbench._backends.xformers_cutlass").BACKEND()
    with mock.patch.object(xformers, "_has_cpp_library", True):
        backend.load(HOPPER)
    failure = SimpleNamespace(_cpp_library_load_exception=OSError("libcudart.so.12 is missing"))
    with mock.patch.multiple(xformers, _has_cpp_library=False, _cpp_lib=failure), contextlib.suppress(ImportError):
        backend.load(HOPPER)
        raise AssertionError("a broken xformers was loaded")
    count = 0
    for trial in claimed(backend):
        with contextlib.suppress(Unsupported):
            mask, wanted = backend.mask(trial.case, trial.inputs), dense_mask(trial.case, CPU)
            if wanted is None:
                assert mask is None or isinstance(mask, torch.Tensor), trial.case
            else:
                shape = (trial.case.batch, trial.case.heads, *wanted.shape) if trial.case.bias else wanted.shape
                assert (mask.materialize(shape).isfinite() == wanted).all(), trial.case
            count += 1
    return count


def cudnn_graphs() -> int:
    """The frontend validates a graph for a named architecture without a GPU."""
    import cudnn

    from attnbench._backends._cudnn import Attention, Graph

    def offline_graph(handle: int, **options: Any) -> Any:
        graph = mock.Mock(wraps=real(handle=0, sm_version=HOPPER.sm, **options))
        for step in ("build_operation_graph", "create_execution_plans", "check_support", "build_plans"):
            getattr(graph, step).return_value = None
        graph.get_workspace_size.return_value = 0
        return graph

    real, count = cudnn.pygraph, 0
    with mock.patch.object(cudnn, "pygraph", offline_graph), mock.patch.object(Graph, "_chosen_engine"):
        for trial in claimed(importlib.import_module("attnbench._backends.cudnn").BACKEND()):
            case = trial.case
            try:
                Attention(case, trial.inputs, 0)
                count += 1
            except Unsupported:
                assert case.kv_len == 1 or ("bottom_right" in case.features and case.seq_len > case.kv_len), case
    return count


def flash_attn_func(q: Any, k: Any, v: Any, *, softmax_scale: float, causal: bool, **options: Any) -> Any:
    """Plain arithmetic behind FlashAttention's documented interface."""
    rows, keys, group = q.shape[1], k.shape[1], q.shape[2] // k.shape[2]
    k, v = (tensor.float().repeat_interleave(group, 2) for tensor in (k, v))
    ahead = torch.arange(keys) - torch.arange(rows)[:, None] - (keys - rows)
    left, right = options.get("window_size", (math.inf, math.inf))
    hidden = (ahead < -left) | (ahead > (0 if causal else right))
    scores = (torch.einsum("bqhd,bkhd->bhqk", q.float(), k) * softmax_scale).masked_fill(hidden, -math.inf)
    out = torch.einsum("bhqk,bkhd->bqhd", scores.softmax(-1).nan_to_num(), v).to(q.dtype)
    return (out, scores.logsumexp(-1), None) if options["return_attn_probs"] else out


def flash_attn_varlen_func(q: Any, k: Any, v: Any, *, cu_seqlens_q: Any, cu_seqlens_k: Any, **options: Any) -> Any:
    assert q.ndim == 3 and options["max_seqlen_q"] == cu_seqlens_q.diff().max()
    spans = zip(*(itertools.pairwise(offsets.tolist()) for offsets in (cu_seqlens_q, cu_seqlens_k)), strict=True)
    asked = {**options, "return_attn_probs": True}
    parts = [flash_attn_func(q[None, a:b], k[None, c:d], v[None, c:d], **asked) for (a, b), (c, d) in spans]
    out, lse = torch.cat([part[0][0] for part in parts]), torch.cat([part[1][0] for part in parts], -1)
    return (out, lse, None) if options["return_attn_probs"] else out


def flash_calls() -> int:
    """Layouts, windows and the LSE, judged by the worker's own checks."""
    backend = importlib.import_module("attnbench._backends.fa2").BACKEND()
    backend.interface = sys.modules[__name__]
    trials = [each for each in claimed(backend) if each.case.features - {"dropout"} and each.case.kv_len < 600]
    for trial in trials:
        examination = Examination(trial, Cpu(), Result("fa2", trial.case, Status.OK))
        examination.first_call()
        examination.second_call()
        examination.judge(thorough=False)
    return len(trials)


if __name__ == "__main__":
    print(globals()[sys.argv[1]]())
