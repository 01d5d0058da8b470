"""Run beside transformers. Prints, for tiny random models, how far each layer's eager attention is from the reference.

The cases come from the saved config.json, so this also shows that it is read as the model's own code reads it.
"""

import json
import sys
import tempfile
from dataclasses import replace

import torch
import transformers

from attnbench._suites.suite_files import read_suite
from attnbench._worker import reference
from attnbench._worker.making import TensorMaker

LENGTH = 24
TINY = {
    "vocab_size": 32,
    "hidden_size": 48,
    "intermediate_size": 16,
    "num_hidden_layers": 4,
    "pad_token_id": 0,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "initializer_range": 0.3,
}
EXPERTS = {"num_local_experts": 2, "num_experts_per_tok": 1}
YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 40.0, "mscale": 1.0, "mscale_all_dim": 1.0}
MODELS = {
    "gemma2": {"head_dim": 16, "query_pre_attn_scalar": 24, "attn_logit_softcapping": 2.0, "sliding_window": 7},
    "gpt_oss": {"head_dim": 16, "sliding_window": 7, **EXPERTS},
    "deepseek_v3": {
        "qk_nope_head_dim": 16,
        "qk_rope_head_dim": 8,
        "v_head_dim": 12,
        "kv_lora_rank": 32,
        "q_lora_rank": 16,
        "num_key_value_heads": 6,
        "first_k_dense_replace": 4,
        "rope_parameters": YARN,
    },
    "llama4_text": {"head_dim": 16, "attention_chunk_size": 7, "intermediate_size_mlp": 16, **EXPERTS},
    "qwen2": {"use_sliding_window": True, "sliding_window": 7, "max_window_layers": 2},
}


def attend(case, q, k, v, own, dout=None):
    """The reference on one sequence, whose tensors are (1, H, S, D)."""
    heads = torch.arange(case.heads).view(case.kv_heads, -1)
    tensors = [each if each is None else each[0].detach().unflatten(0, (case.kv_heads, -1)) for each in (q, k, v, dout)]
    answers, _ = reference.exact(reference.Problem(case, *tensors, heads, own, None, 1 << 8))
    return {name: tensor.flatten(0, 1)[None] for name, tensor in answers.items()}


def error(ours, theirs):
    return float((ours - theirs.detach()).norm() / theirs.detach().norm())


def absorbed_error(case, layer, q, k, latent, out):
    """The last query, on the compressed cache, with the projections of K and V moved to the query's side."""
    width = layer.qk_nope_head_dim
    to_k, to_v = layer.kv_b_proj.weight.view(case.heads, -1, case.v_dim).split([width, layer.v_head_dim], 1)
    query = torch.cat([q[:, :, -1:, :width] @ to_k, q[:, :, -1:, width:]], -1)
    cache = torch.cat([latent.view(1, 1, LENGTH, -1), k[:, :1, :, width:]], -1)
    return error(attend(case, query, cache, cache[..., : case.v_dim], {})["out"] @ to_v.double().mT, out[:, :, -1:])


def errors_of(model_type):
    """Of each case, the least over the layers; and of each layer, the least over the cases."""
    config = transformers.AutoConfig.for_model(model_type, **(TINY | MODELS[model_type]))
    model = transformers.AutoModel.from_config(config, attn_implementation="eager")
    with tempfile.TemporaryDirectory() as folder:
        config.save_pretrained(folder)
        cases = read_suite(folder)
    source, rows, latents = sys.modules[type(model).__module__], [], []
    eager = source.eager_attention_forward

    def watched(layer, q, k, v, *args, **keywords):
        out, weights = eager(layer, q, k, v, *args, **keywords)
        theirs = {"out": out.transpose(1, 2)}
        dout = torch.randn_like(theirs["out"])
        theirs |= zip(
            ("dq", "dk", "dv"), torch.autograd.grad(theirs["out"], (q, k, v), dout, retain_graph=True), strict=True
        )
        own, row = {"sinks": getattr(layer, "sinks", torch.empty(0)).detach()}, []
        for case in cases:
            if case.mla:
                row.append(absorbed_error(case, layer, q, k, latents[-1], theirs["out"]))
            elif case.page:
                row.append(error(attend(case, q[:, :, -1:], k, v, own)["out"], theirs["out"][:, :, -1:]))
            else:
                ours = attend(replace(case, mode="bwd"), q, k, v, own, dout)
                row.append(max(error(ours[name], tensor) for name, tensor in theirs.items()))
        rows.append(row)
        return out, weights

    for name, module in model.named_modules():
        if name.endswith("kv_a_layernorm"):
            module.register_forward_hook(lambda _, given, latent: latents.append(latent))
    source.eager_attention_forward = watched
    model(torch.randint(1, 32, (1, LENGTH)), use_cache=False)
    table = torch.tensor(rows)
    return {"cases": table.amin(0).tolist(), "layers": table.amin(1).tolist(), "worst": float(table.max())}


def slopes_error(heads):
    from transformers.models.bloom.modeling_bloom import build_alibi_tensor

    from attnbench._model.case import Case

    ours = TensorMaker(Case(1, heads, 2, 8, alibi=True), torch.device("cpu")).of_variants()["alibi_slopes"]
    return error(ours, build_alibi_tensor(torch.ones(1, 2), heads, torch.float32)[:, 0, 1])


if __name__ == "__main__":
    torch.manual_seed(0)
    print(
        json.dumps(
            {"slopes": [slopes_error(heads) for heads in (1, 8, 12, 112)], **{name: errors_of(name) for name in MODELS}}
        )
    )
