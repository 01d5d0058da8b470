"""The named suites."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from attnbench._model.case import Case
from attnbench._variants import VARIANTS
from attnbench._variants._base import Variant

_PASSES = ("fwd", "bwd")
_HALVES = ("fp16", "bf16")
_BOTH = (False, True)


def sweep(cases: Iterable[Case], **axes: Iterable[Any]) -> list[Case]:
    """Every case at every combination of the axes' values, but for backward passes that it does not have."""
    combinations = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    return [
        replace(case, **combination)
        for case in cases
        for combination in combinations
        if not (case.forward_only and combination.get("mode", "fwd") != "fwd")
    ]


def _smoke(gpu: bool) -> list[Case]:
    # fp16 shows errors that bf16's rounding hides; odd lengths and a scale of their own show what is hard-coded.
    if gpu:
        edges = [Case(2, 4, 511, 64, causal=True, scale=0.2), Case(2, 4, 147, 128)]
        # 3072 is a multiple of 768, as ThunderKittens needs.
        sized = sweep([Case(2, 16, 3072, 64, "bf16")], head_dim=(64, 128), causal=_BOTH)
    else:
        edges = [Case(2, 2, 211, 64, causal=True, scale=0.2), Case(1, 3, 147, 128)]
        sized = [Case(2, 2, 256, 64, "bf16"), Case(2, 2, 256, 128, "bf16", causal=True)]
    return sweep([*sized, *edges], mode=_PASSES)


def _correctness(gpu: bool) -> list[Case]:
    ragged: dict[str, Any] = {"q_lens": (130, 0, 1, 67, 200)}
    cases = [
        *sweep([Case(2, 4, 256, 64)], dtype=_HALVES, head_dim=(64, 128, 256), causal=_BOTH),
        *sweep([Case(2, 2, 768, 64, "bf16")], head_dim=(64, 128), causal=_BOTH),
        Case(2, 2, 200, 80),
        Case(2, 2, 200, 96, "bf16", causal=True),
        *(Case(2, 4, length, 64, causal=causal) for length in (1, 19, 511) for causal in _BOTH),
        Case(2, 4, 211, 64, scale=0.2),
        Case(2, 4, 100, 64, kv_len=333),
        *sweep([Case(2, 4, 100, 64, causal=True, kv_len=333)], align=("bottom_right", "top_left")),
        *sweep([Case(2, 4, 333, 64, causal=True, kv_len=100)], align=("bottom_right", "top_left")),
        Case(2, 8, 768, 128, "bf16", causal=True, kv_heads=2),
        Case(2, 8, 200, 64, kv_heads=1),
        *sweep([Case(5, 4, 200, 64, **ragged)], causal=_BOTH),
        Case(5, 4, 200, 128, "bf16", causal=True, kv_heads=2, kv_lens=(300, 40, 0, 67, 90), **ragged),
        *(case for name, variant in VARIANTS.items() for case in sweep([_alone(name, variant)], causal=_BOTH)),
        Case(2, 4, 100, 64, kv_len=333, causal=True, alibi=True, chunk=96),
        Case(2, 2, 200, 192, "bf16", causal=True, head_dim_v=128),
        Case(2, 8, 200, 64, "bf16", causal=True, kv_heads=2, window=128, sinks=True),
        Case(5, 4, 200, 64, causal=True, kv_lens=(300, 40, 0, 67, 90), softcap=50.0, alibi=True, sinks=True, **ragged),
    ]
    forward_only = [
        Case(3, 8, 1, 128, "bf16", kv_len=4097),
        Case(3, 8, 1, 64, kv_len=1000, kv_heads=2),
        *sweep([Case(2, 4, 256, 128, "fp8")], causal=_BOTH),
    ]
    both = sweep([Case(2, 4, 256, 64, mode="fwd_bwd", causal=True)], dtype=_HALVES)
    return [*sweep(cases, mode=_PASSES), *both, *forward_only, *_small_served()]


def _alone(name: str, variant: Variant) -> Case:
    fields: dict[str, Any] = {name: variant.test_value, **variant.test_fields}
    return replace(Case(2, 4, variant.test_length, 64), **fields)


def _small_served() -> list[Case]:
    """Lengths that end before, at and after the end of a page."""
    decode = Case(4, 8, 1, 128, "bf16", kv_heads=2, kv_lens=(333, 128, 1, 129), page=16)
    lengths: dict[str, Any] = {"q_lens": (130, 1, 4, 1, 67), "kv_lens": (130, 333, 90, 16, 200)}
    mixed = Case(5, 8, 130, 64, causal=True, kv_heads=2, page=16, **lengths)
    each: list[dict[str, Any]] = [
        {"kv_dtype": "fp8"},
        {"softcap": 50.0, "window": 100, "scale": 0.2},
        {"sinks": True, "window": 128},
        {"alibi": True},
        {"chunk": 96},
    ]
    absorbed = replace(decode, heads=16, kv_heads=1, head_dim=576, head_dim_v=512, mla=True, page=64, scale=0.072)
    return [
        *sweep([decode], page=(1, 16, 128)),
        replace(decode, kv_heads=8, head_dim=64, dtype="fp16"),
        replace(decode, seq_len=4, kv_lens=(333, 128, 4, 129), causal=True),
        *sweep([mixed], page=(16, 64)),
        *(replace(case, causal=True, **fields) for fields in each for case in (decode, mixed)),
        absorbed,
        replace(absorbed, seq_len=2, kv_lens=(333, 128, 2, 129), causal=True),
    ]


def _flash(gpu: bool) -> list[Case]:
    """16k tokens in a batch and a hidden size of 2048, as in the FlashAttention-2 and -3 papers."""
    lengths = [*(512 << power for power in range(7)), 3072, 6144, 12288]
    shapes = [
        Case(max(round(16384 / length), 1), 2048 // size, length, size, "bf16")
        for size in (64, 128, 256)
        for length in sorted(lengths)
    ]
    return sweep(shapes, causal=_BOTH, mode=_PASSES)


def _models(gpu: bool) -> list[Case]:
    decoders = [
        Case(8, 12, 1024, 64, "fp16"),  # GPT-2
        Case(2, 32, 2048, 80, "fp16"),  # Phi-2
        Case(2, 32, 4096, 96, "bf16"),  # Phi-3 mini
        Case(2, 71, 2048, 64, "bf16", kv_heads=1),  # Falcon 7B
        Case(2, 32, 4096, 128, "fp16"),  # Llama 2 7B
        Case(1, 32, 6144, 128, "bf16", kv_heads=8),  # Llama 3 8B
        Case(1, 64, 8192, 128, "bf16", kv_heads=8),  # Llama 3 70B
        Case(1, 28, 6144, 128, "bf16", kv_heads=4),  # Qwen2.5 7B
        Case(1, 32, 8192, 128, "bf16", kv_heads=8, window=4096),  # Mistral 7B
        Case(1, 16, 8192, 256, "bf16"),  # Gemma 7B
    ]
    encoders = [Case(32, 12, 512, 64), Case(64, 16, 257, 64), Case(4, 20, 1500, 64)]  # BERT, ViT-L/14, Whisper large
    prefill = sweep([*sweep(decoders, causal=[True]), *encoders], mode=_PASSES)
    # One new token sees every key so far, so only a window needs the causal mask.
    decode = [replace(case, batch=16, seq_len=1, causal=case.window > 0) for case in decoders]
    return prefill + decode


def _serving(gpu: bool) -> list[Case]:
    """Prefill, and decode from a paged cache, in real models' layers."""

    def decode(layer: Case, batch: int, kv_len: int, **more: Any) -> Case:
        return replace(layer, **{"batch": batch, "seq_len": 1, "kv_len": kv_len, "page": 16, **more})

    def packed(layer: Case, q_lens: list[int], kv_lens: list[int], page: int) -> Case:
        lengths: dict[str, Any] = {"q_lens": q_lens, "kv_lens": kv_lens, "kv_len": max(kv_lens)}
        return replace(layer, batch=len(q_lens), seq_len=max(q_lens), page=page, **lengths)

    llama = Case(1, 32, 4096, 128, "bf16", causal=True, kv_heads=8)  # Llama 3 8B
    others = [
        Case(1, 16, 8192, 256, "bf16", causal=True, kv_heads=8, window=4096, softcap=50.0),  # Gemma 2 9B
        *sweep([Case(1, 64, 4096, 64, "bf16", causal=True, kv_heads=8, sinks=True)], window=(0, 128)),  # gpt-oss
        Case(1, 10, 12288, 128, "bf16", causal=True, kv_heads=2, chunk=8192),  # Llama 4 Scout, on one GPU of 4
        Case(1, 32, 2048, 128, "bf16", causal=True, alibi=True),  # MPT 7B
    ]
    # DeepSeek-V3, whose 128 heads are often split over 8 GPUs. Its scale is that of 192, times YaRN's factor.
    deepseek = Case(1, 16, 8192, 192, "bf16", causal=True, scale=0.1352, head_dim_v=128)
    absorbed = decode(deepseek, 64, 8192, head_dim=576, head_dim_v=512, mla=True, kv_heads=1, page=64)
    prompts = [4000, 2100, 1300, 792]
    return [
        *(decode(llama, batch, kv_len) for batch, kv_len in ((16, 8192), (128, 2048), (1, 32768))),
        decode(llama, 16, 8192, page=1),
        decode(llama, 32, 8192, kv_dtype="fp8"),
        decode(llama, 32, 4096, seq_len=4),  # speculative
        decode(llama, 32, 16001, kv_lens=(16001, *[4099] * 8, *[517] * 23)),
        packed(llama, prompts, prompts, 0),
        packed(llama, [512, 512], [8192, 3000], 16),  # chunked prefill
        packed(llama, [2048] * 2 + [1] * 32, [2048] * 2 + [1024] * 32, 16),  # 2q2k_32q1s1k in vLLM's benchmarks
        packed(llama, [512] + [4] * 8 + [1] * 23, [2048] + [3001] * 8 + [1500] * 23, 16),
        *(case for layer in others for case in (layer, decode(layer, 32, layer.seq_len))),
        deepseek,
        *sweep([absorbed], heads=(16, 128)),
    ]


SUITES: dict[str, Callable[[bool], list[Case]]] = {
    "smoke": _smoke,
    "correctness": _correctness,
    "flash": _flash,
    "models": _models,
    "serving": _serving,
}
