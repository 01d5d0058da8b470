"""Has Inductor compile its Triton kernels, FlexAttention's among them, for a GPU that is not there. Imports torch.

Inductor chooses its templates by the tensors' device, so CPU tensors that pass for CUDA ones will not do. Here
torch itself is told of the GPU, and every tensor is one of its fake tensors, which have a shape and no memory.
"""

from __future__ import annotations

from typing import Any

import torch
from torch._subclasses import fake_tensor

from attnbench._triton import limits
from attnbench._triton.fake_cuda import autograd, torch_api
from attnbench._triton.fake_cuda.targets import Target
from attnbench._triton.hooks import wrap


def install(target: Target) -> None:
    """For the rest of the process. Dynamo keeps the `torch.cuda` functions that it finds, so it is imported later."""
    _report_a_gpu(target)
    torch_api.report_build(target)
    fake_tensor.init_gpu_context = lambda *args: None
    fake_tensor.FakeTensorMode.avoid_device_init = True
    fake_tensor.FakeTensorMode(allow_non_fake_inputs=True).__enter__()
    wrap(torch._ops.OpOverload, "__call__", _fold_on_cpu)
    autograd.install()
    _keep_inductor_offline()


def _keep_inductor_offline() -> None:
    from torch._functorch import config as autograd_config
    from torch._inductor import config
    from torch._inductor.runtime import triton_helpers, triton_heuristics

    config.compile_threads = 1  # a worker process would know nothing of the fake GPU
    if hasattr(config, "use_static_cuda_launcher"):  # an older torch has none
        config.use_static_cuda_launcher = False
    # What was chosen here, with nothing to time, must never be found by a run on a GPU.
    config.fx_graph_cache = config.autotune_local_cache = autograd_config.enable_autograd_cache = False
    triton_helpers.set_driver_to_gpu = lambda: None
    triton_heuristics.CachingAutotuner.bench = lambda *args, **kwargs: 1.0


def _report_a_gpu(target: Target) -> None:
    for name, fake in torch_api.cuda_functions(target).items():
        if not isinstance(getattr(torch.cuda, name, None), type):
            setattr(torch.cuda, name, fake)
    torch.cuda._lazy_init = lambda: None
    torch.cuda._exchange_device = lambda index: 0
    torch.cuda._maybe_exchange_device = lambda index: 0
    torch.cuda.get_rng_state = lambda *args: torch.get_rng_state()
    torch.cuda.set_rng_state = lambda *args: None
    torch._C._cuda_getCurrentRawStream = lambda index: 0
    torch._C._dynamo.guards._empty_strided_cuda = _empty_strided


def _fold_on_cpu(original: Any, op: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Tracing computes small constants for real, only to learn their values."""
    try:
        return original(op, *args, **kwargs)
    except (RuntimeError, AssertionError) as error:
        if "device" not in kwargs or not limits.NEEDS_A_GPU.search(str(error)):
            raise
    return original(op, *args, **{**kwargs, "device": torch.device("cpu")})


def _empty_strided(shape: Any, strides: Any, dtype: Any) -> Any:
    return torch.empty_strided(shape, strides, dtype=dtype, device="cuda")
