"""What launches hold besides tensors and numbers. Each result is asserted, so a launch rebuilt wrongly shows."""

import enum
import math
import types

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

LOG2_E = tl.constexpr(math.log2(math.e))


class Mode(enum.IntEnum):
    PLAIN = 0
    CAUSAL = 1


@triton.jit
def softmax(scores):
    weights = tl.exp2((scores - tl.max(scores, 1)[:, None]) * LOG2_E)
    return weights / tl.sum(weights, 1)[:, None]


@triton.jit
def halve(x):
    return x * 0.5


helpers = types.ModuleType("helpers")
helpers.softmax = softmax


@triton.heuristics({"D": lambda arguments: arguments["q"].shape[1]})
@triton.jit
def attend(
    q, k, v, bias, out, stride, floor, MODE: tl.constexpr, KIND: tl.constexpr, AFTER: tl.constexpr, D: tl.constexpr
):
    rows, dims = tl.arange(0, 32), tl.arange(0, D)
    at = rows[:, None] * stride + dims[None, :]
    scores = tl.dot(tl.load(q + at), tl.trans(tl.load(k + at)))
    if bias is not None:
        scores += tl.load(bias)
    if MODE == 1:
        scores = tl.where(rows[None, :] <= rows[:, None], scores, floor)
    result = tl.dot(helpers.softmax(scores).to(KIND), tl.load(v + at))
    tl.store(out + rows[:, None] * D + dims[None, :], AFTER(result).to(KIND))


@triton.jit
def add_pair(pair, out, SHAPE: tl.constexpr):
    at = tl.arange(0, SHAPE[0])
    tl.store(out + at, tl.load(pair[0] + at) + tl.load(pair[1] + at))


@triton.jit
def copy_tile(source, out):
    tl.store(out + tl.arange(0, 8)[:, None] * 16 + tl.arange(0, 16)[None, :], source.load([8, 0]))


q, k, v = torch.randn(32, 3, 16, device="cuda", dtype=torch.float16).unbind(1)
out = torch.empty(32, 16, device="cuda", dtype=torch.float16)
attend[(1,)](q, k, v, None, out, q.stride(0), -math.inf, Mode.CAUSAL, tl.float16, halve, num_warps=2)
expected = torch.nn.functional.scaled_dot_product_attention(q.float(), k.float(), v.float(), is_causal=True, scale=1.0)
torch.testing.assert_close(out.float(), expected / 2, atol=5e-3, rtol=0)

# In place, on views that are not aligned.
numbers = torch.arange(40.0, device="cuda")
compiled = add_pair[(1,)]((numbers[1:], numbers[19:]), numbers[1:], (16,))
assert numbers[1:17].tolist() == [20 + 2 * each for each in range(16)]
compiled[(1, 1, 1)]((numbers[1:], numbers[19:]), numbers[1:], (16,))
assert numbers[1] == 39

matrix, tile = torch.randn(16, 16, device="cuda"), torch.empty(8, 16, device="cuda")
copy_tile[(1,)](TensorDescriptor.from_tensor(matrix, [8, 16]), tile)
assert torch.equal(tile, matrix[8:])

if __name__ == "__main__":
    import runpy
    from pathlib import Path

    runpy.run_path(str(Path(__file__).with_name("small_kernels.py")), run_name="__main__")
