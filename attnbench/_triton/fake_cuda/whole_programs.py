"""What a whole program asks of CUDA, and a kernel's host code does not. Imports torch."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.utils._device

from attnbench._triton.fake_cuda import torch_api
from attnbench._triton.fake_cuda.targets import Target
from attnbench._triton.hooks import wrap

_MEMORY_FIGURES = ("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved")
# Zeroing more would make a cache that is mostly unused take real memory.
_MOST_ZEROED_BYTES = 1 << 28


def install(target: Target, on_made_up: Callable[[], None]) -> None:
    """`on_made_up` is told when the program reads a time or a figure of memory, which here has no true value."""
    torch.utils._device._device_constructors()  # it remembers the factories, and must remember the real ones
    for owner, name in ((torch, "empty"), (torch, "empty_like"), (torch, "empty_strided"), (torch.Tensor, "new_empty")):
        wrap(owner, name, _zeroed)
    torch_api.install(target)

    def made_up(value: float, *_: Any, **__: Any) -> float:
        on_made_up()
        return value

    for name in _MEMORY_FIGURES:
        setattr(torch.cuda, name, functools.partial(made_up, 0))
    type(torch_api.cuda_functions(target)["Event"]()).elapsed_time = functools.partial(made_up, 1.0)
    torch.cuda.reset_peak_memory_stats = torch.cuda.reset_max_memory_allocated = lambda *_, **__: None
    torch.cuda.get_rng_state = lambda *_, **__: torch.get_rng_state()
    torch.cuda.set_rng_state = lambda state, *_, **__: torch.set_rng_state(state)
    torch.serialization.register_package(0, lambda _: None, _keep_on_cpu)
    wrap(torch.autocast, "__init__", _autocast_on_cpu)
    # A program may rule out all of attention's kernels but one that only a GPU has.
    wrap(torch._C, "_set_sdp_use_math", lambda original, _: original(True))


def _zeroed(original: Any, *args: Any, **kwargs: Any) -> Any:
    """So that a launch has the same inputs on every side, and need not be interpreted a second time."""
    tensor = original(*args, **kwargs)
    is_plain = type(tensor) is torch.Tensor and tensor.is_cpu and tensor.layout == torch.strided
    if is_plain and torch._C._has_storage(tensor) and not torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        storage = tensor.untyped_storage()
        if 0 < storage.nbytes() <= _MOST_ZEROED_BYTES:
            ctypes.memset(storage.data_ptr(), 0, storage.nbytes())
    return tensor


def _keep_on_cpu(storage: Any, location: str) -> Any:
    return storage if location.startswith("cuda") else None


def _autocast_on_cpu(original: Any, context: Any, device_type: str, dtype: Any = None, *args: Any, **more: Any) -> None:
    if device_type == "cuda":
        device_type, dtype = "cpu", dtype or torch.get_autocast_dtype("cuda")
    original(context, device_type, dtype, *args, **more)
