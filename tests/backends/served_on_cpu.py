"""Run by test_served.py beside the packages. Each part returns the number of cases that it checked."""

import contextlib
import functools
import importlib
import itertools
import math
import os
import site
import sys
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import torch

from attnbench._backends._flash import Fa3Build
from attnbench._model.case import Case, parse_case
from attnbench._model.result import Result, Status
from attnbench._model.toolchain import Platform
from attnbench._suites.suites import SUITES
from attnbench._worker.checks import Examination
from attnbench._worker.device import Cpu
from attnbench._worker.making import TensorMaker
from attnbench._worker.trial import Trial

HOPPER = Platform("cuda", "sm90")
SERVED = {"paged", "fp8_kv", "softcap", "sinks", "alibi", "chunk", "head_dim_v", "mla"}
MLA = Case(2, 4, 2, 576, "bf16", causal=True, kv_len=40, kv_heads=1, head_dim_v=512, mla=True, scale=0.072)
CASES = [
    *SUITES["correctness"](True),
    *(MLA, replace(MLA, page=16, kv_dtype="fp8"), replace(MLA, page=16, q_lens=(2, 1), kv_lens=(40, 7))),
    Case(2, 4, 1, 64, causal=True, kv_len=40, page=16, sinks=True, window=9),
    Case(2, 4, 30, 192, causal=True, page=16, head_dim_v=128, strided=True),
]


def backend(name):
    return importlib.import_module(f"attnbench._backends.{name}").BACKEND()


def examined(backend, cases):
    cases = [case for case in cases if not backend.refusal(case, HOPPER) and case.kv_len < 600]
    for case in cases:
        print(case, file=sys.stderr)
        examination = Examination(Trial(backend, case, Cpu().torch), Cpu(), Result("", case, Status.OK))
        examination.first_call()
        examination.second_call()
        examination.judge(thorough=False)
        assert backend.kernel_name(case)
    return len(cases)


def attend(q, k, v, scale, *, causal, left=-1, right=-1, cap=0, chunk=0, slopes=None, sinks=None):
    """One sequence of (rows, heads, width), as both libraries document it. The LSE is (heads, rows)."""
    k, v = (each.float().repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    place, key = torch.arange(len(q))[:, None] + len(k) - len(q), torch.arange(len(k))
    scores = torch.einsum("qhd,khd->hqk", q.float(), k) * scale
    scores = scores if slopes is None else scores + slopes[:, None, None] * (key - torch.arange(len(q))[:, None])
    scores = (scores / cap).tanh() * cap if cap else scores
    right = 0 if causal else right
    hidden = (place - key > left) & (left >= 0) | (key - place > right) & (right >= 0)
    scores = scores.masked_fill(hidden | (place // chunk != key // chunk) if chunk else hidden, -math.inf)
    lse = scores.logsumexp(-1) if sinks is None else scores.logsumexp(-1).logaddexp(sinks[:, None])
    weights = scores.softmax(-1).nan_to_num() if sinks is None else (scores - lse[..., None]).exp()
    return torch.einsum("hqk,khd->qhd", weights, v).to(q.dtype), lse


def spans(offsets):
    return itertools.starmap(slice, itertools.pairwise(offsets.tolist()))


class Fa3:
    """FlashAttention-3's three functions, with their own names for the keywords. It has no wheel to install."""

    def sequences(self, parts, softmax_scale, causal, window_size=(-1, -1), attention_chunk=0, softcap=0, num_splits=1):
        mask = {"causal": causal, "left": window_size[0], "right": window_size[1], "chunk": attention_chunk}
        return zip(*(attend(*part, softmax_scale, cap=softcap, **mask) for part in parts), strict=True)

    def flash_attn_func(self, q, k, v, *, qv=None, return_attn_probs, **options):
        q, k = (q, k) if qv is None else (torch.cat([q, qv], -1), torch.cat([k, v], -1))
        out, lse = map(torch.stack, self.sequences(zip(q, k, v, strict=True), **options))
        return (out, lse) if return_attn_probs else out

    def flash_attn_varlen_func(self, q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, **options):
        with_lse = options.pop("return_attn_probs")
        parts = [(q[a], k[b], v[b]) for a, b in zip(spans(cu_seqlens_q), spans(cu_seqlens_k), strict=True)]
        out, lse = self.sequences(parts, **options)
        return (torch.cat(out), torch.cat(lse, 1)) if with_lse else torch.cat(out)

    def flash_attn_with_kvcache(self, q, k, v, *, page_table, cache_seqlens, return_softmax_lse, qv=None, **options):
        offsets, longest = options.pop("cu_seqlens_q", None), options.pop("max_seqlen_q", None)
        assert return_softmax_lse and q.ndim == (4 if offsets is None else 3) and k.ndim == 4
        assert offsets is None or longest == offsets.diff().max()
        q, k = (q, k) if qv is None else (torch.cat([q, qv], -1), torch.cat([k, v], -1))
        rows = zip(q if offsets is None else [q[a] for a in spans(offsets)], page_table, cache_seqlens, strict=True)
        parts = [(part, *(each[pages].flatten(0, 1)[:length] for each in (k, v))) for part, pages, length in rows]
        out, lse = self.sequences(parts, **options)
        return (torch.stack(out), torch.stack(lse)) if offsets is None else (torch.cat(out), torch.cat(lse, 1))


def fa3_calls():
    fa3 = backend("fa3")
    fa3.interface, fa3._build, fa3._generation = Fa3(), Fa3Build(frozenset()), "sm90"
    return examined(fa3, [case for case in CASES if case.features & SERVED and not case.backward])


class FlashInferKernels:
    """Stands in for a compiled module, below FlashInfer's own wrappers. It goes by its C++ arguments' order."""

    def __init__(self, generation, alibi=False, sinks=False):
        self.generation, self.alibi, self.sinks = generation, alibi, sinks

    def plan(self, *arguments):
        self.planned = arguments[3:]
        return [0]

    def fill(self, q, offsets, keys, out, lse, mask, layout, left, _, *rest):
        assert layout == 0 and mask in (0, 1)
        if self.sinks:
            options, scale = {"sinks": rest[0]}, rest[1]
        elif self.generation == "fa2":
            options, scale = {"slopes": rest[2] if self.alibi else None, "cap": rest[8]}, rest[9]
        else:
            options, scale = {"cap": rest[4]}, rest[5]
        for rows, (k, v) in zip(spans(offsets), keys, strict=True):
            out[rows], logs = attend(q[rows], k, v, scale, causal=mask == 1, left=left, **options)
            lse[rows] = logs.T / math.log(2)

    def ragged_run(self, _, __, plan, q, k, v, q_offsets, k_offsets, *rest):
        self.fill(q, q_offsets, [(k[rows], v[rows]) for rows in spans(k_offsets)], *rest)

    def paged_run(self, _, __, plan, q, k, v, q_offsets, offsets, indices, last, *rest):
        assert self.generation == "fa2" or k.stride() == v.stride()
        lengths = ((offsets.diff() - 1).clamp_min(0) * k.shape[1] + last).tolist()
        pages = zip(spans(offsets), lengths, strict=True)
        keys = [[each.float()[indices[rows]].flatten(0, 1)[:length] for each in (k, v)] for rows, length in pages]
        self.fill(q, q_offsets, keys, *rest)

    def run(self, _, __, plan, q_nope, q_pe, ckv, kpe, indices, out, lse, mask, heads, size, scale, base_e, *factors):
        assert (heads, size, base_e) == (q_nope.shape[1], ckv.shape[1], False)
        q, k = torch.cat([q_nope, q_pe], -1), torch.cat([ckv.float() * factors[0], kpe.float() * factors[1]], -1)
        for rows, pages, length in zip(*map(spans, self.planned[:2]), self.planned[2], strict=True):
            keys = k[indices[pages]].flatten(0, 1)[:length, None]
            out[rows], logs = attend(q[rows], keys, keys[..., : ckv.shape[-1]], scale, causal=mask == 1)
            lse[rows] = logs.T / math.log(2)


def flashinfer_calls():
    """Through the real wrappers, down to the call of the compiled code."""
    os.environ["FLASHINFER_CUDA_ARCH_LIST"] = "9.0a"
    flashinfer = backend("flashinfer")
    with mock.patch("attnbench._backends.flashinfer._require_compilers"):
        flashinfer.load(HOPPER)

    def built(*given, **options):
        return SimpleNamespace(build_and_load=functools.partial(FlashInferKernels, *given, **options))

    empty = torch.empty
    stand_ins = {
        "torch.empty": lambda *shape, pin_memory=False, **options: empty(*shape, **options),
        "flashinfer.utils.get_compute_capability": lambda device: (9, 0),
        "flashinfer.mla._core.get_compute_capability": lambda device: (9, 0),
        "flashinfer.prefill.gen_batch_prefill_module": lambda generation, *rest: built(generation, rest[6] == 2),
        "flashinfer.prefill.gen_customize_batch_prefill_module": lambda kind, *_, **__: built(kind, sinks=True),
        "flashinfer.mla._core.gen_batch_mla_module": lambda generation, *_: built(generation),
    }
    with contextlib.ExitStack() as patches:
        for name, stand_in in stand_ins.items():
            patches.enter_context(mock.patch(name, stand_in))
        return examined(flashinfer, CASES)


FA4_CASES = {
    "sm90": [
        "2x8x200x64-bf16-fwd_bwd-causal-kv_heads=2-window=128-softcap=50-sinks",
        "2x2x200x192-bf16-fwd_bwd-causal-head_dim_v=128",
        "2x4x200x64-fp16-fwd-head_dim_v=32",
        "4x8x1x128-bf16-fwd-kv_heads=2-page=16-kv_lens=333+128+1+129",
        "3x8x130x64-fp16-fwd-causal-kv_heads=2-page=1-sinks-q_lens=130+1+4-kv_lens=130+333+90",
        "3x4x130x64-fp16-fwd-causal-strided-q_lens=130+0+4",
    ],
    "sm100": [MLA.id, replace(MLA, page=64, q_lens=(2, 1), kv_lens=(40, 7)).id],
}


def fa4_compiles(arch):
    """On fake tensors, FlashAttention-4 checks its arguments and compiles its kernels, and launches nothing."""
    from torch._subclasses.fake_tensor import FakeTensorMode

    os.environ.update(FLASH_ATTENTION_ARCH=arch[2:], CUTE_DSL_ARCH=f"sm_{arch[2:]}a", FLASH_ATTENTION_NUM_SMS="132")
    fa4, platform = backend("fa4"), Platform("cuda", arch)
    fa4.load(platform)
    for case in map(parse_case, FA4_CASES[arch]):
        print(case, file=sys.stderr)
        assert not fa4.refusal(case, platform)
        with FakeTensorMode():
            device = torch.device("cuda")
            trial = Trial(fa4, case, device, maker=TensorMaker(case, device, with_values=False))
            output = trial.forward()
            trial.results((output, ()))  # which checks their shapes
            if case.backward:  # autograd's engine needs a real device, so its node is called by hand
                node = output.out.grad_fn.next_functions[0][0]
                gradients = node.apply(trial.tensors["dout"].transpose(1, 2), None)[:3]
                assert [each.transpose(1, 2).shape for each in gradients] == [*map(case.shape_of, "qkv")]
    return len(FA4_CASES[arch])


if __name__ == "__main__":
    torch.set_num_threads(1)
    site.addsitedir(sys.path[1])  # the overlay, whose .pth file leads to the CuTe DSL
    print(globals()[sys.argv[1]](*sys.argv[2:]))
