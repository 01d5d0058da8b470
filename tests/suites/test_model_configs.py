import json

import pytest

from attnbench._errors import InputError
from attnbench._suites.suite_files import read_suite

LLAMA = {"model_type": "llama", "hidden_size": 4096, "num_attention_heads": 32, "num_key_value_heads": 8}
GEMMA = {"model_type": "gemma2", "hidden_size": 1536, "num_attention_heads": 8, "num_key_value_heads": 2}
QWEN = {**LLAMA, "model_type": "qwen2", "sliding_window": 1000, "num_hidden_layers": 28}
DEEPSEEK = {
    "model_type": "deepseek_v3",
    "num_attention_heads": 128,
    "num_key_value_heads": 128,
    "head_dim": 64,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "kv_lora_rank": 512,
}
FULL = "1x32x4096x128-bf16-fwd-causal-kv_heads=8"


@pytest.fixture
def read(write):
    return lambda config: read_suite(str(write("model/config.json", json.dumps(config)).parent))


def test_each_kind_of_layer_has_a_prefill_and_a_decode_case(read, caplog):
    more = {"head_dim": 128, "query_pre_attn_scalar": 64, "final_logit_softcapping": 30, "sliding_window": 1024}
    assert [case.id for case in read({**GEMMA, **more, "torch_dtype": "float16", "attn_logit_softcapping": 50})] == [
        "1x8x4096x128-fp16-fwd-causal-kv_heads=2-window=1024-scale=0.125-softcap=50",
        "32x8x1x128-fp16-fwd-causal-kv=4096-kv_heads=2-window=1024-scale=0.125-page=16-softcap=50",
        "1x8x4096x128-fp16-fwd-causal-kv_heads=2-scale=0.125-softcap=50",
        "32x8x1x128-fp16-fwd-causal-kv=4096-kv_heads=2-scale=0.125-page=16-softcap=50",
    ]
    assert not caplog.text


@pytest.mark.parametrize(
    ("config", "prefills"),
    [
        (LLAMA, [FULL]),
        (
            {**LLAMA, "head_dim": None, "sliding_window": None, "max_position_embeddings": 2048},
            [FULL.replace("4096", "2048")],
        ),
        ({**LLAMA, "model_type": "mistral"}, ["1x32x8192x128-bf16-fwd-causal-kv_heads=8-window=4096"]),
        ({**QWEN, "use_sliding_window": False}, [FULL]),
        ({**QWEN, "use_sliding_window": True, "max_window_layers": 28}, [FULL]),
        ({**QWEN, "use_sliding_window": True, "max_window_layers": 21}, [FULL, f"{FULL}-window=1000"]),
        ({**LLAMA, "model_type": "gpt_oss", "head_dim": 128}, [f"{FULL}-window=128-sinks", f"{FULL}-sinks"]),
        (
            {"model_type": "llama4", "text_config": {**LLAMA, "model_type": "llama4_text", "no_rope_layers": []}},
            ["1x32x16384x128-bf16-fwd-causal-kv_heads=8-chunk=8192", FULL],
        ),
        (
            {"torch_dtype": "float16", "text_config": {"model_type": "gemma3_text", "sliding_window": 1024}},
            ["1x8x4096x256-fp16-fwd-causal-kv_heads=4-window=1024", "1x8x4096x256-fp16-fwd-causal-kv_heads=4"],
        ),
        ({"model_type": "bloom", "n_head": 32, "n_embed": 4096}, ["1x32x4096x128-bf16-fwd-causal-alibi"]),
        (
            {"model_type": "falcon", "num_attention_heads": 71, "num_kv_heads": 71, "hidden_size": 4544},
            ["1x71x4096x64-bf16-fwd-causal-kv_heads=1"],
        ),
        ({"model_type": "gpt2", "n_head": 12, "n_embd": 768, "n_positions": 1024}, ["1x12x1024x64-bf16-fwd-causal"]),
        (
            {**LLAMA, "model_type": "gemma2", "sliding_window": 4096, "sliding_window_size": 4096},
            [
                "1x32x8192x256-bf16-fwd-causal-kv_heads=8-window=4096-softcap=50",
                "1x32x4096x256-bf16-fwd-causal-kv_heads=8-softcap=50",
            ],
        ),
        ({**LLAMA, "sliding_window": 1024}, [FULL]),
        ({**LLAMA, "model_type": "phi3", "sliding_window": 262144, "max_position_embeddings": 131072}, [FULL]),
        ({**LLAMA, "is_causal": False}, [FULL.replace("-causal", "")]),
        ({**LLAMA, "model_type": "granite"}, [f"{FULL}-scale=1.0"]),
        ({"model_type": "llava", "text_config": {"model_type": "llama"}}, ["1x32x4096x128-bf16-fwd-causal"]),
        ({"n_heads": 32, "n_kv_heads": 8, "head_dim": 128}, [FULL]),
        ({"model_type": "bert", "num_attention_heads": 12, "hidden_size": 768}, ["1x12x4096x64-bf16-fwd"]),
    ],
)
def test_models_are_read_as_their_code_reads_them(read, config, prefills):
    assert [case.id for case in read(config) if not case.page] == prefills


def test_mla_decodes_absorbed_with_the_scale_of_its_prefill(read):
    prefill, decode = read({**DEEPSEEK, "rope_scaling": {"type": "yarn", "factor": 40, "mscale_all_dim": 1.0}})
    assert (prefill.head_dim, prefill.v_dim, prefill.kv_heads, prefill.mla) == (192, 128, 128, False)
    assert (decode.head_dim, decode.v_dim, decode.kv_heads, decode.mla) == (576, 512, 1, True)
    assert prefill.softmax_scale == decode.softmax_scale == pytest.approx(0.135234, rel=1e-5)
    assert [case.softmax_scale for case in read(DEEPSEEK)] == pytest.approx([192**-0.5] * 2)


def test_a_quantised_cache_is_in_the_decode_case(read):
    quantised = {**LLAMA, "quantization_config": {"kv_cache_scheme": {"type": "float", "num_bits": 8}}}
    assert [case.kv_dtype for case in read(quantised)] == ["", "fp8"]


def test_an_unknown_type_is_read_with_a_warning(read, caplog):
    assert read({**LLAMA, "model_type": "newer"})[0].id == FULL
    assert "model_type 'newer' is not known" in caplog.text


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({**DEEPSEEK, "index_topk": 2048}, "index_topk is 2048, which means sparse attention"),
        ({**LLAMA, "layer_types": ["linear_attention", "full_attention"]}, "layer_types is 'linear_attention'"),
        ({**LLAMA, "mamba_d_state": 16}, "mamba_d_state is 16"),
        ({"model_type": "t5", "num_heads": 8, "relative_attention_num_buckets": 32}, "relative_attention_num_buckets"),
        ({**LLAMA, "model_type": "newer", "attention_window": 64}, "attention_window is 64"),
        ({**LLAMA, "model_type": "vit", "architectures": ["ViTModel"]}, "architectures is .*no causal language model"),
        ({"architectures": ["SiglipModel"], "text_config": {**LLAMA, "model_type": "siglip"}}, "architectures is"),
        ({"is_encoder_decoder": True, "text_config": LLAMA}, "is_encoder_decoder is True"),
        ({"model_type": "paligemma", "text_config": LLAMA}, "whose prompt is not masked"),
        ({**LLAMA, "model_type": "mistral", "is_causal": False}, "is_causal is False"),
        ({**LLAMA, "model_type": "falcon", "alibi": True}, "alibi is True"),
        ({**LLAMA, "model_type": "mpt", "attn_config": {"alibi_bias_max": 16}}, "alibi_bias_max is 16"),
        ({**LLAMA, "model_type": "mpt", "attn_config": {"sliding_window_size": 64}}, "sliding_window_size is 64"),
        ({**LLAMA, "attn_type_list": [0, 1]}, "attn_type_list is"),
        ({**LLAMA, "block_configs": [{}]}, "block_configs is"),
        ({**LLAMA, "model_type": "newer", "num_attention_groups": 1}, "num_attention_groups is 1"),
        ({**LLAMA, "layer_types": ["sliding_attention"]}, "needs sliding_window"),
        ({**LLAMA, "quantization_config": {"kv_cache_scheme": {"type": "int", "num_bits": 4}}}, "kv_cache_scheme"),
        ({**LLAMA, "num_key_value_heads": 5}, "num_key_value_heads .5. must divide"),
        ({**LLAMA, "num_key_value_heads": [8, 4]}, "num_key_value_heads is .8, 4., and must be one number"),
        ({**LLAMA, "hidden_size": 100}, "no head_dim"),
        ({**LLAMA, "torch_dtype": "float64"}, "dtype is 'float64'"),
        ({"format": 1, "results": []}, "no num_attention_heads"),
        ([1], "not a model's config.json"),
    ],
)
def test_what_no_case_can_express_is_refused_with_its_key(read, config, cause):
    with pytest.raises(InputError, match=cause):
        read(config)


def test_broken_json_is_named(write):
    with pytest.raises(InputError, match="not valid JSON: Expecting"):
        read_suite(str(write("config.json", '{"hidden_size": 1,')))
