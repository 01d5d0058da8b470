"""Reads a Hugging Face model's config.json: a prefill and a decode case for each kind of attention layer in it."""

from __future__ import annotations

import json
import logging
import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from attnbench._errors import InputError
from attnbench._model.case import Case
from attnbench._suites import model_types
from attnbench._suites.columns import read_value

Config = Mapping[str, Any]

_LENGTH, _LONGEST = 4096, 32768
_DECODE_BATCH = 32
_PAGE, _MLA_PAGE = 16, 64
_USUAL_LAYERS, _MOST_LAYERS = 32, 1024
_FULL, _SLIDING, _CHUNKED = "full_attention", "sliding_attention", "chunked_attention"

# Keys that, when set, make attention something that a case cannot say.
_REFUSED = {
    r"index(er)?_(topk|n_heads|head_dim|budget).*|.*sparse_att.*|blocksparse_.*|compress_ratios?": "sparse attention",
    r"(.*_)?relative_att.*": "a learnt bias by distance",
    r"is_encoder_decoder|add_cross_attention|cross_attention_layers": "cross-attention",
    r"dual_chunk_.*|prefix_lm|attention_types?|attn_layers|local_attention": "a mask of another kind",
    r"position_encoding_2d": "a prompt that is not masked",
    r"swa_.*|.*_heads_per_layer|scale_attn_by_inverse_layer_idx|block_configs|interleaved_sliding_window": (
        "layers that differ in a way that is not read here"
    ),
}
# With `layer_types`, that says which layers there are.
_NO_SOFTMAX = (
    r"mamba_.*|linear_(attn|conv|key|num).*|full_attention_interval|(layers_)?block_types?|full_attn_idxs"
    r"|attn_type_list|hybrid_override_pattern|layer_group_size"
)
_GENERATES = re.compile("CausalLM|LMHead|ConditionalGeneration|ChatGLM")
# In a model of an unknown type, such a key must be one that is read here.
_SUGGESTIVE = (
    r".*(window|sinks?(_|$)|alibi|att.*(cap|chunk|scal|mult)|(^|_)(query|qk)_.*scal|kv_head|(query|attention)_group).*"
)
_KV_HEADS = ("num_key_value_heads", "num_kv_heads", "n_kv_heads", "n_head_kv", "kv_n_heads")
_ALIBI_BIAS_MAX = 8
_READ = {
    *(*_KV_HEADS, "multi_query_group_num", "alibi_bias_max"),
    *("sliding_window", "use_sliding_window", "max_window_layers", "sliding_window_pattern", "_sliding_window_pattern"),
    *("alibi", "attn_logit_softcapping", "attention_chunk_size", "attention_multiplier", "query_pre_attn_scalar"),
}


def model_cases(text: str) -> list[Case]:
    try:
        config = _language_model(json.loads(text))
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not valid JSON: {error}. Give a model's config.json as it was published.") from None
    heads = _number(config, "num_attention_heads", "n_head", "n_heads", "num_heads")
    _require_expressible(config)
    _require_usual_slopes(config)
    _require_causal(config)
    if not heads:
        raise InputError("it has no num_attention_heads. Give the config.json of a Hugging Face model with attention.")
    kinds = _layer_kinds(config)
    cases = [case for index, kind in enumerate(kinds) for case in _cases(_of_layer(config, index, kind), kind, heads)]
    if config.get("model_type") not in model_types.DEFAULTS:
        logging.getLogger("attnbench").warning(
            "attnbench: model_type %r is not known, so its keys are read as Llama's. "
            "What its code does beyond them is not in these cases.",
            config.get("model_type"),
        )
    return cases


def _language_model(top: object) -> Config:
    if not isinstance(top, dict):
        raise InputError("it is not a model's config.json, which is one object in braces.")
    inner = next(filter(None, (_table(top, key) for key in ("text_config", "llm_config", "language_config"))), top)
    if top.get("model_type") in model_types.PREFIX_LMS:
        raise InputError(
            f"model_type is {top['model_type']!r}, whose prompt is not masked, and no case can express that. "
            "Write its attention as --shape B,H,S,D, or in a suite file."
        )
    # The type of the inner table in `attn_config` is empty.
    config = {**_table(inner, "attn_config"), **inner, "model_type": inner.get("model_type", top.get("model_type"))}
    config |= {key: top[key] for key in ("architectures", "is_encoder_decoder") if top.get(key) and not inner.get(key)}
    if not isinstance(config["model_type"], str | None):
        raise InputError(f"model_type is {config['model_type']!r:.60}, and must be a word.")
    config["dtype"] = next(
        filter(None, (each.get(key) for each in (inner, top) for key in ("dtype", "torch_dtype"))), ""
    )
    config["quantization_config"] = _table(inner, "quantization_config") or _table(top, "quantization_config")
    return {**model_types.DEFAULTS.get(config["model_type"], {}), **config}


def _require_expressible(config: Config) -> None:
    known = config["model_type"] in model_types.DEFAULTS
    for key, value in config.items():
        what = next((words for pattern, words in _REFUSED.items() if re.fullmatch(pattern, key)), "")
        if key == "position_embedding_type" and str(value).startswith("relative"):
            what = "a learnt bias by distance"
        elif key in ("use_bidirectional_attention", "sliding_window_size"):
            # Gemma 2 gives its window under both names.
            what = "" if value in ("vision", -1, config.get("sliding_window")) else "a mask of another kind"
        elif re.fullmatch(_NO_SOFTMAX, key) and not config.get("layer_types"):
            what = "layers without softmax attention"
        elif not known and key not in _READ and re.fullmatch(_SUGGESTIVE, key):
            what = what or "something that is not known of this model_type"
        if what and value:
            raise _refusal(key, value, what)


def _require_usual_slopes(config: Config) -> None:
    if config.get("alibi") and config["model_type"] in model_types.SCALED_ALIBI:
        raise _refusal("alibi", config["alibi"], "in Falcon a bias that is scaled with the scores")
    if config.get("alibi") and _real(config, "alibi_bias_max") not in (0, _ALIBI_BIAS_MAX):
        raise _refusal("alibi_bias_max", config["alibi_bias_max"], "other slopes than BLOOM's")


def _require_causal(config: Config) -> None:
    """An unknown type is read as a decoder, which its `architectures` may contradict."""
    named = config.get("architectures")
    if config["model_type"] not in model_types.DEFAULTS and named and not _GENERATES.search(str(named)):
        raise InputError(
            f"architectures is {named!r:.60}, which is no causal language model, and its model_type is not known. "
            "Write its attention as --shape B,H,S,D, or in a suite file."
        )


def _refusal(key: str, value: object, what: str) -> InputError:
    return InputError(
        f"{key} is {value!r:.60}, which means {what}, and no case can express that. "
        "To run the rest of the model's attention, remove it from a copy of the file."
    )


def _layer_kinds(config: Config) -> list[str]:
    if listed := config.get("layer_types"):
        if not isinstance(listed, list) or len(listed) > _MOST_LAYERS:
            raise InputError(f"layer_types must be a list of at most {_MOST_LAYERS} words.")
        for kind in listed:
            if kind not in (_FULL, _SLIDING, _CHUNKED):
                raise _refusal(
                    "an entry of layer_types", kind, "a layer that is not full, sliding or chunked attention"
                )
        return listed
    layers = range(min(_number(config, "num_hidden_layers", "n_layer", "n_layers") or _USUAL_LAYERS, _MOST_LAYERS))
    if _number(config, "attention_chunk_size"):
        # Llama 4's layers without a rotary embedding see every key.
        if isinstance(rotary := config.get("no_rope_layers"), list) and rotary:
            return [_CHUNKED if each else _FULL for each in rotary[:_MOST_LAYERS]]
        return _every_nth_full(_CHUNKED, _number(config, "no_rope_layer_interval"), layers)
    return _sliding_layers(config, layers)


def _sliding_layers(config: Config, layers: range) -> list[str]:
    unused = config.get("use_sliding_window") is False or config["model_type"] in model_types.WITHOUT_WINDOW
    if unused or not _number(config, "sliding_window"):
        return [_FULL for _ in layers]
    if config.get("use_sliding_window") and config["model_type"] in model_types.OWN_WINDOW_RULE:
        raise InputError("use_sliding_window is true, and it does not say in which layers. Add layer_types.")
    if config.get("use_sliding_window"):
        return [_SLIDING if layer >= _number(config, "max_window_layers") else _FULL for layer in layers]
    if isinstance(letters := config.get("sliding_window_pattern"), str):  # such as LLLG
        return [_SLIDING if letter == "L" else _FULL for letter in letters[:_MOST_LAYERS]]
    return _every_nth_full(_SLIDING, _number(config, "_sliding_window_pattern", "sliding_window_pattern"), layers)


def _every_nth_full(kind: str, period: int, layers: range) -> list[str]:
    return [_FULL if period and (layer + 1) % period == 0 else kind for layer in layers]


def _of_layer(config: Config, index: int, kind: str) -> Config:
    """Gemma 4's full layers have heads of their own."""
    overrides = _table(config, "per_layer_config")
    own = next((_table(overrides, key) for key in overrides if key.lstrip("0") == str(index).lstrip("0")), {})
    if kind == _FULL and not overrides:
        kv_heads = config.get("attention_k_eq_v") and config.get("num_global_key_value_heads")
        own = {"head_dim": config.get("global_head_dim"), "num_key_value_heads": kv_heads}
    return {**config, **{key: value for key, value in own.items() if value}}


def _cases(config: Config, kind: str, heads: int) -> list[Case]:
    heads = _number(config, "num_attention_heads") or heads
    window = _required(config, "sliding_window") if kind == _SLIDING else 0
    chunk = _required(config, "attention_chunk_size") if kind == _CHUNKED else 0
    # Long enough for the mask to matter, where the model allows it.
    most = _number(config, "max_position_embeddings", "n_positions", "max_seq_len")
    window = 0 if 0 < most < window else window  # Phi-3.5's is wider than its context
    length = min(max(_LENGTH, 2 * window, 2 * chunk), most or _LONGEST, _LONGEST)
    encoder = config["model_type"] in model_types.ENCODERS and not config["is_decoder"]
    if (unmasked := config.get("is_causal") is False) and (window or chunk):
        raise _refusal("is_causal", False, "with a window or chunks a mask of another kind")
    latent = _number(config, "kv_lora_rank")
    head_dim = _head_dim(config, heads)
    prefill = Case(
        batch=1,
        heads=heads,
        seq_len=length,
        head_dim=head_dim,
        dtype=read_value("dtype", config["dtype"] or "bf16"),
        causal=not (encoder or unmasked),
        kv_heads=heads if latent else _kv_heads(config, heads),
        window=window,
        scale=0.0 if math.isclose(scale := _scale(config, head_dim), head_dim**-0.5) else scale,
        softcap=_real(config, "attn_logit_softcapping"),
        sinks=config["model_type"] in model_types.WITH_SINKS,
        alibi=bool(config.get("alibi")) or config.get("position_embedding_type") == "alibi",
        chunk=chunk,
        head_dim_v=_required(config, "v_head_dim") if latent else _number(config, "v_head_dim"),
    )
    if not prefill.causal:
        return [prefill]
    decode = replace(prefill, batch=_DECODE_BATCH, seq_len=1, page=_PAGE, kv_dtype=_kv_dtype(config))
    if latent:
        width = latent + _number(config, "qk_rope_head_dim")
        decode = replace(decode, head_dim=width, head_dim_v=latent, mla=True, kv_heads=1, page=_MLA_PAGE, scale=scale)
    return [prefill, decode]


def _head_dim(config: Config, heads: int) -> int:
    if _number(config, "kv_lora_rank"):  # its head_dim is that of the rotary part
        return _required(config, "qk_nope_head_dim") + _required(config, "qk_rope_head_dim")
    if given := _number(config, "head_dim", "kv_channels"):
        return given
    hidden = _number(config, "hidden_size", "n_embd", "n_embed", "d_model")
    if not hidden or hidden % heads:
        raise InputError(f"it has no head_dim, and no hidden_size that {heads} heads divide. Add head_dim.")
    return hidden // heads


def _kv_heads(config: Config, heads: int) -> int:
    # Falcon 7B's num_kv_heads is not used.
    one = config.get("multi_query") and not config.get("new_decoder_architecture")
    if one or config.get("attn_type") == "multiquery_attention":
        return 1
    if config.get("multi_query_attention"):
        return _required(config, "multi_query_group_num")
    count = _number(config, *_KV_HEADS) or heads
    if heads % count:
        raise InputError(f"num_key_value_heads ({count}) must divide num_attention_heads ({heads}).")
    return count


def _scale(config: Config, head_dim: int) -> float:
    if config.get("scale_attn_weights") is False:
        return 1.0
    scale = _real(config, "attention_multiplier", "softmax_scale")
    scale = scale or (_real(config, "query_pre_attn_scalar") or head_dim) ** -0.5
    # Other models' YaRN scales Q and K before attention.
    rope = _table(config, "rope_parameters") or _table(config, "rope_scaling")
    if _number(config, "kv_lora_rank") and rope.get("rope_type", rope.get("type")) != "default":
        scale *= (1 + 0.1 * _real(rope, "mscale_all_dim") * math.log(max(_real(rope, "factor"), 1))) ** 2
    return scale


def _kv_dtype(config: Config) -> str:
    quantization = config["quantization_config"]
    for key in ("kv_cache_scheme", "kv_cache_quant_algo"):
        if scheme := quantization.get(key):
            named = (scheme.get("type"), scheme.get("num_bits")) if isinstance(scheme, dict) else scheme
            if named not in (("float", 8), "FP8"):
                raise _refusal(key, scheme, "a cache that is not FP8")
            return "fp8"
    return ""


def _table(config: Config, key: str) -> Config:
    table = config.get(key) or {}
    if not isinstance(table, dict):
        raise InputError(f"{key} is {table!r:.60}, and must be an object in braces.")
    return table


def _real(config: Config, *keys: str) -> float:
    """The first of these that is set, or 0."""
    key = next((key for key in keys if config.get(key) is not None), "")
    value = config.get(key, 0)
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 2**63:
        raise InputError(f"{key} is {value!r:.60}, and must be one number that is not negative, with no quotes.")
    return float(value)


def _number(config: Config, *keys: str) -> int:
    if not (value := _real(config, *keys)).is_integer():
        raise InputError(f"{' or '.join(keys)} is {value}, and must be a whole number.")
    return int(value)


def _required(config: Config, key: str) -> int:
    if not (value := _number(config, key)):
        raise InputError(f"this model needs {key}, and the file gives none. Add it.")
    return value
