"""Prints, for outputs that differ in known ways, whether rounding is held to explain it."""

import json
import math

import torch

from attnbench._model.launch import Launch, Memory
from attnbench._worker.programs.deviation import deviation

torch.manual_seed(0)


def is_explained(expected, found, *repeats, rounding=0.0):
    tensors = {"before": torch.zeros_like(expected), "expected": expected, "found": found}
    tensors |= {str(index): each for index, each in enumerate(repeats)}
    view = {"kind": "tensor", "memory": 0, "dtype": str(expected.dtype).removeprefix("torch.")}
    launch = Launch("k", "", arguments={"out": view}, memory=[Memory(expected.nbytes, before="before")])
    launch.rounding = rounding
    others = [[str(index)] for index in range(len(repeats))]
    found = deviation(launch, ["expected"], ["found"], others, lambda name: tensors[name].flatten().view(torch.uint8))
    return found.excess <= 1


def attention(dtype, tile, keys=1024):
    """As a kernel computes it, with the weights rounded in each tile."""
    q, k, v = (each.to(dtype).float() for each in INPUTS)
    top, total, out = torch.full((256, 1), -math.inf), 0, 0
    for start in range(0, keys, tile):
        scores = q @ k[start : min(start + tile, keys)].T / 8
        new_top = torch.maximum(top, scores.amax(1, keepdim=True))
        weights, shrink, top = (scores - new_top).exp(), (top - new_top).exp(), new_top
        total = total * shrink + weights.sum(1, keepdim=True)
        out = out * shrink + weights.to(dtype).float() @ v[start : min(start + tile, keys)]
    return (out / total).to(dtype)


def changed(tensor, value):
    return tensor.flatten().index_fill(0, torch.tensor([77]), value).view_as(tensor)


INPUTS = torch.randn(256, 64), torch.randn(1024, 64), torch.randn(1024, 64)
explained = {}
for dtype in (torch.float16, torch.bfloat16, torch.float32):
    right = attention(dtype, 128)
    explained[f"{dtype}"] = {
        "other tiles": all(is_explained(right, attention(dtype, tile)) for tile in (16, 32, 64, 1024)),
        "a key is lost": is_explained(right, attention(dtype, 128, keys=1023)),
        "one element is zero": is_explained(changed(right, 0.1), changed(right, 0.0)),
        "a NaN appears": is_explained(right, changed(right, math.nan)),
        "a NaN stays": is_explained(changed(right, math.nan), changed(attention(dtype, 64), math.nan)),
        "an infinity goes": is_explained(changed(right, -math.inf), right),
        "its own noise": is_explained(right, right + 0.01, right - 0.01),
    }
indices = torch.arange(1000) + (1 << 60)
explained["integers"] = is_explained(indices, changed(indices, (1 << 60) + 78))
print(json.dumps(explained))
