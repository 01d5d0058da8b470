"""Host code with many habits that assume a GPU, around a kernel that does little. It runs on every Triton."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

library = torch.library.Library("habits", "FRAGMENT")
library.define("halve(Tensor x) -> Tensor")


@triton.autotune([triton.Config({"BLOCK": block}) for block in (8, 8192, 4096)], key=["count"], reset_to_zero=["out"])
@triton.jit
def multiply(x, out, factor, count, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK > 8)
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + places, tl.load(x + places, places < count) * factor, places < count)


@torch.compile(fullgraph=True)
def launch(x, factor):
    assert x.is_cuda
    assert x.get_device() == torch.cuda.current_device()
    out = x.new_zeros(x.shape, device="cuda:0")
    multiply[lambda meta: [triton.cdiv(meta["count"], meta["BLOCK"])]](x.contiguous(), out, factor, x.numel())
    return out


library.impl("halve", lambda x: launch(x, 0.5), "CUDA")
library.impl("halve", lambda x: 1 / 0, "CPU")


@torch.library.custom_op("habits::double", mutates_args=(), device_types="cuda")
def double(x: torch.Tensor) -> torch.Tensor:
    return launch(x, 2.0)


double.register_fake(torch.empty_like)


def attention(q, k, v, *, causal, scale):
    target = triton.runtime.driver.active.get_current_target()
    gpu = torch.cuda.get_device_properties(q.device)
    assert (target.backend == "hip") == bool(torch.version.hip)
    assert gpu.multi_processor_count > 0
    assert gpu.L2_cache_size > 0
    assert torch.accelerator.current_accelerator().type == "cuda"
    offsets = torch.arange(q.shape[0] + 1).cuda().to("cuda", torch.int32) * q.shape[2]
    assert offsets.diff().max().item() == q.shape[2]
    assert not q.isnan().any()
    with torch.device("cuda"), torch.cuda.stream(torch.cuda.Stream()), torch.cuda.nvtx.range("attention"):
        zero = torch.zeros(1, dtype=q.dtype) * torch.rand(1, generator=torch.Generator("cuda")).to(q)
    torch.cuda.current_stream().synchronize()
    v = torch.ops.habits.halve(double(F.pad(v, (0, 8))[..., :-8] + zero))
    scores = (q.float() @ k.float().transpose(-1, -2)) * scale
    if causal:
        scores.masked_fill_(torch.ones(scores.shape[-2:], device=q.device).triu(1).bool(), float("-inf"))
    return (scores.softmax(-1) @ v.float()).to(q.dtype)
