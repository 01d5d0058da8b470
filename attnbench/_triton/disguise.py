"""Makes CPU tensors pass for CUDA ones in a kernel's host code. Imports torch.

Functions are replaced, where a torch function mode might seem neater, because a mode is off inside a backward pass and
inside a custom op. torch itself and the worker are told the truth, so the reference is plain CPU arithmetic.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
import torch.utils._device

from attnbench._triton.patches import wrap
from attnbench._triton.targets import Target

TOLD_THE_TRUTH = ("torch.", "attnbench._worker.", "attnbench._triton.")
FACTORIES = (
    "arange as_tensor asarray empty empty_like empty_permuted empty_strided eye full full_like linspace logspace "
    "normal ones ones_like rand rand_like randint randint_like randn randn_like randperm scalar_tensor tensor "
    "tril_indices triu_indices zeros zeros_like"
)
FACTORY_METHODS = "new_empty new_empty_strided new_full new_ones new_tensor new_zeros"
# Host code compares these with a minimum. They are used only where this torch was built for something else.
NOMINAL_CUDA, NOMINAL_HIP = "12.8", "7.0.0"

_cuda_ops: set[tuple[str, str]] = set()


def install(target: Target) -> None:
    os.environ["TORCHDYNAMO_DISABLE"] = "1"  # Dynamo would see through the disguise, so its functions run eagerly
    _redirect_allocations()
    _disguise_tensors()
    for name, stand_in in cuda_functions(target).items():
        if hasattr(torch.cuda, name):
            setattr(torch.cuda, name, _by_caller(getattr(torch.cuda, name), stand_in))
    for name in ("range_push", "range_pop", "mark"):
        setattr(torch.cuda.nvtx, name, _nothing)
    torch.Generator = _by_caller(torch.Generator, lambda device="cpu": torch._C.Generator(_real_device(device)))
    wrap(torch.library.Library, "impl", _register_for_cpu)
    report_build(target)


def report_build(target: Target) -> None:
    """Code tells AMD from NVIDIA by what torch was built for."""
    if target.is_amd:
        torch.version.cuda, torch.version.hip = None, torch.version.hip or NOMINAL_HIP
    else:
        torch.version.cuda, torch.version.hip = torch.version.cuda or NOMINAL_CUDA, None


def _by_caller(real: Any, stand_in: Callable[..., Any]) -> Any:
    is_class = isinstance(real, type)

    def choose(*args: Any, **kwargs: Any) -> Any:
        caller = f"{sys._getframe(1).f_globals.get('__name__')}."
        return (real if caller.startswith(TOLD_THE_TRUTH) else stand_in)(*args[is_class:], **kwargs)

    # A class stays a class, since it is used in annotations.
    return type(real)(real.__name__, (real,), {"__new__": choose}) if is_class else functools.wraps(real)(choose)


def _nothing(*args: Any, **kwargs: Any) -> None:
    pass


def _real_device(value: Any) -> Any:
    is_index = isinstance(value, int) and not isinstance(value, bool)
    is_cuda = isinstance(value, str | torch.device) and str(value).startswith("cuda")
    return "cpu" if is_index or is_cuda else value


def _allocate(original: Any, *args: Any, **kwargs: Any) -> Any:
    if "device" in kwargs:
        kwargs["device"] = _real_device(kwargs["device"])
    kwargs.pop("pin_memory", None)
    return original(*args, **kwargs)


def _move(original: Any, owner: Any, *args: Any, **kwargs: Any) -> Any:
    return _allocate(original, owner, *map(_real_device, args[:1]), *args[1:], **kwargs)


def _redirect_allocations() -> None:
    torch.utils._device._device_constructors()  # it remembers the factories, and must remember the real ones
    for name in FACTORIES.split():
        wrap(torch, name, _allocate)
    for name in FACTORY_METHODS.split():
        wrap(torch.Tensor, name, _allocate)
    wrap(torch.Tensor, "to", _move)
    wrap(torch.nn.Module, "to", _move)
    wrap(torch.utils._device.DeviceContext, "__init__", _move)  # `with torch.device(...)` and `set_default_device`
    torch.Tensor.cuda = torch.Tensor.pin_memory = lambda self, *args, **kwargs: self


def _disguise_tensors() -> None:
    real = torch._C.TensorBase
    cuda = torch.device("cuda", 0)
    torch.Tensor.device = property(_by_caller(real.device.__get__, lambda tensor: cuda))
    torch.Tensor.is_cuda = property(_by_caller(real.is_cuda.__get__, lambda tensor: True))
    torch.Tensor.is_cpu = property(_by_caller(real.is_cpu.__get__, lambda tensor: False))
    torch.Tensor.get_device = _by_caller(real.get_device, lambda tensor: 0)
    torch.Tensor.record_stream = _nothing


def _register_for_cpu(original: Any, library: Any, op: Any, function: Any, dispatch_key: str = "", **more: Any) -> None:
    """A custom op's CUDA implementation takes the CPU's place, whichever of the two is registered first."""
    name, dispatch_key = (library.ns, str(op)), dispatch_key or library.dispatch_key
    if dispatch_key == "CUDA" and library.ns not in ("aten", "prims"):
        _cuda_ops.add(name)
        torch.library._impls.discard(f"{library.ns}/{str(op).split('::')[-1]}/CPU")
        original(library, op, function, "CPU", **more)
    elif dispatch_key != "CPU" or name not in _cuda_ops:
        original(library, op, function, dispatch_key, **more)


class _Queue(contextlib.nullcontext[None]):
    """A stream or an event. Everything has always finished."""

    cuda_stream = 0
    synchronize = wait = wait_stream = wait_event = record = _nothing

    def record_event(self, event: Any = None) -> Any:
        return event or _Queue()

    def query(self) -> bool:
        return True


def cuda_functions(target: Target) -> dict[str, Callable[..., Any]]:
    answers = {
        "is_available": True,
        "is_initialized": True,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "device_count": 1,
        "current_device": 0,
        "get_device_capability": target.capability,
        "get_device_name": target.card,
        "get_device_properties": _properties(target),
        "mem_get_info": (target.memory_bytes, target.memory_bytes),
        **dict.fromkeys(("init", "set_device", "set_stream", "synchronize", "empty_cache")),
        **dict.fromkeys(("device", "device_of", "_DeviceGuard", "stream"), contextlib.nullcontext()),
        **dict.fromkeys(("current_stream", "default_stream", "Stream", "Event"), _Queue()),
    }
    return {name: _always(answer) for name, answer in answers.items()}


def _always(answer: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: answer


def _properties(target: Target) -> Any:
    return StandInProperties(
        name=target.card,
        gcnArchName=target.arch if target.is_amd else target.card,
        major=target.capability[0],
        minor=target.capability[1],
        multi_processor_count=target.processors,
        total_memory=target.memory_bytes,
        warp_size=target.warp_size,
        regs_per_multiprocessor=65536,
        max_threads_per_block=1024,
        max_threads_per_multi_processor=2048,
        shared_memory_per_block=65536 if target.is_amd else 49152,
        shared_memory_per_block_optin=target.shared_bytes,
        shared_memory_per_multiprocessor=target.shared_bytes + (0 if target.is_amd else 1024),
    )


class StandInProperties(SimpleNamespace):
    """Its name in an AttributeError tells `limits` that the gap is ours."""
