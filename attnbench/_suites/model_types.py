"""What Hugging Face's models do by their `model_type` alone, with no key for it in config.json."""

from __future__ import annotations

from typing import Any

WITH_SINKS = ("gpt_oss", "granite_swa", "granitemoe_swa")
ENCODERS = ("bert", "roberta", "xlm-roberta", "camembert", "electra")
# With `use_sliding_window`, these do not follow Qwen2's rule for which layers slide.
OWN_WINDOW_RULE = ("qwen2_moe", "qwen3_moe", "smollm3")

PREFIX_LMS = ("paligemma", "colpali")
SCALED_ALIBI = ("falcon", "RefinedWeb", "RefinedWebModel")
# Their code has no window, though a file that was converted from another model's may still name one.
_WITHOUT_WINDOW = """
    apertus arcee bitnet codegen cohere dbrx deepseek_v2 deepseek_v3 ernie4_5 ernie4_5_moe gemma glm glm4 glm4_moe
    glm4_moe_lite gpt2 gpt_neox gptj granite granitemoe helium llama minicpm3 minimax_m2 olmo olmo2 opt persimmon phi
    seed_oss stablelm
"""
WITHOUT_WINDOW = _WITHOUT_WINDOW.split()

# Their keys say all that there is to say.
_AS_WRITTEN = (*WITHOUT_WINDOW, "internlm3", "olmoe", "phi3")
_QWEN = "qwen2 qwen2_moe qwen2_vl qwen2_5_vl qwen2_5_vl_text qwen3_moe qwen3_vl_text smollm3"
_GEMMA = {"head_dim": 256, "num_attention_heads": 8, "num_key_value_heads": 4, "sliding_window": 4096}
_GEMMA_3 = {**_GEMMA, "query_pre_attn_scalar": 256, "sliding_window_pattern": 6}
_UNSCALED = {**_GEMMA, "attention_multiplier": 1, "sliding_window": 512, "num_key_value_heads": 2}
_LLAMA_4 = {"attention_chunk_size": 8192, "no_rope_layer_interval": 4, "head_dim": 128}

# Every known type, with the values of the keys that its files may leave out.
DEFAULTS: dict[str | None, dict[str, Any]] = {
    **{name: {} for name in (*_AS_WRITTEN, *WITH_SINKS)},
    **{name: {"is_decoder": False} for name in ENCODERS},
    **{name: {"use_sliding_window": False, "max_window_layers": 28} for name in _QWEN.split()},
    **{name: {"num_key_value_heads": 8} for name in ("glm4_moe", "mixtral", "phimoe")},
    **{name: {"num_key_value_heads": 8, "head_dim": 128} for name in ("minimax_m2", "ministral3", "seed_oss")},
    **{name: {"num_key_value_heads": 2, "head_dim": 128} for name in ("ernie4_5", "glm", "glm4")},
    **{name: {"attention_multiplier": 1} for name in ("granite", "granitemoe")},
    **{name: {"kv_lora_rank": 512, "v_head_dim": 128} for name in ("deepseek_v2", "deepseek_v3")},
    "bitnet": {"num_key_value_heads": 5},
    "bloom": {"alibi": True},
    "cohere2": {"sliding_window": 4096, "sliding_window_pattern": 4},
    "ernie4_5_moe": {"num_key_value_heads": 4},
    "exaone4": {"sliding_window": 4096, "sliding_window_pattern": 4},
    "falcon": {"multi_query": True},
    "gemma": {"head_dim": 256},
    "gemma2": {**_GEMMA_3, "sliding_window_pattern": 2, "attn_logit_softcapping": 50},
    **dict.fromkeys(("gemma3", "gemma3_text"), _GEMMA_3),
    "gemma3n_text": {**_UNSCALED, "sliding_window_pattern": 5},
    **{
        name: {**_UNSCALED, "num_key_value_heads": 4, "sliding_window_pattern": 6, "global_head_dim": 512}
        for name in ("gemma4_text", "gemma4_unified_text")
    },
    "gpt_bigcode": {"multi_query": True},
    "gpt_oss": {"head_dim": 64, "sliding_window": 128, "sliding_window_pattern": 2},
    **dict.fromkeys(("llama4", "llama4_text"), _LLAMA_4),
    "llama": {"num_attention_heads": 32, "hidden_size": 4096},
    "ministral": {"num_key_value_heads": 8, "sliding_window": 4096},
    "mistral": {"num_attention_heads": 32, "hidden_size": 4096, "num_key_value_heads": 8, "sliding_window": 4096},
    "mpt": {"alibi": True},
    "olmo3": {"sliding_window": 4096, "sliding_window_pattern": 4},
    "qwen3": {"head_dim": 128, "use_sliding_window": False, "max_window_layers": 28},
    "starcoder2": {"num_key_value_heads": 2},
}
