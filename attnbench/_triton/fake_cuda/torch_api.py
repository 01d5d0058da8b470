"""Makes CPU tensors pass for CUDA ones in a kernel's host code. Imports torch.

Functions are replaced, where a torch function mode might seem neater, because a mode is off inside a backward pass and
inside a custom op. torch itself and the worker see the real device, so the reference is plain CPU arithmetic.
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

from attnbench._triton import limits
from attnbench._triton.fake_cuda.targets import Target
from attnbench._triton.hooks import wrap

# The modules that are shown the real device.
NOT_HOST_CODE = ("torch.", "attnbench._worker.", "attnbench._triton.")
FACTORIES = (
    "arange as_tensor asarray empty empty_like empty_permuted empty_strided eye full full_like linspace logspace "
    "normal ones ones_like rand rand_like randint randint_like randn randn_like randperm scalar_tensor tensor "
    "tril_indices triu_indices zeros zeros_like"
)
FACTORY_METHODS = "new_empty new_empty_strided new_full new_ones new_tensor new_zeros"
# Host code compares these with a minimum. They are used only where this torch was built for something else.
NOMINAL_CUDA, NOMINAL_HIP = "12.8", "7.0.0"

_cuda_ops: set[tuple[str, str]] = set()

_HOST_MARK = "_attnbench_host"


def install(target: Target) -> None:
    os.environ["TORCHDYNAMO_DISABLE"] = "1"  # Dynamo would see the real device, so its functions run eagerly
    _redirect_allocations()
    _fake_tensor_devices()
    cuda = cuda_functions(target)
    _answer_for(torch.cuda, cuda)
    _answer_for(getattr(torch, "accelerator", None), _accelerator_functions(cuda))
    for name in ("range_push", "range_pop", "mark"):
        setattr(torch.cuda.nvtx, name, _nothing)
    torch.Generator = _by_caller(torch.Generator, lambda device="cpu": torch._C.Generator(_real_device(device)))
    torch.cuda.default_generators = _NoGenerators()
    wrap(torch.library.Library, "impl", _register_for_cpu)
    report_build(target)


def report_build(target: Target) -> None:
    """Code tells AMD from NVIDIA by what torch was built for."""
    if target.is_amd:
        torch.version.cuda, torch.version.hip = None, torch.version.hip or NOMINAL_HIP
    else:
        torch.version.cuda, torch.version.hip = torch.version.cuda or NOMINAL_CUDA, None


def _answer_for(module: Any, functions: dict[str, Callable[..., Any]]) -> None:
    for name, fake in functions.items():
        if hasattr(module, name):
            setattr(module, name, _by_caller(getattr(module, name), fake))


def _by_caller(real: Any, fake: Callable[..., Any]) -> Any:
    is_class = isinstance(real, type)

    def choose(*args: Any, **kwargs: Any) -> Any:
        caller = f"{sys._getframe(1).f_globals.get('__name__')}."
        return (real if caller.startswith(NOT_HOST_CODE) else fake)(*args[is_class:], **kwargs)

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


def _called_by_host_code() -> bool:
    """For a wrapper, whose caller is `wrap`'s. Triton's interpreter makes CPU tensors of its own."""
    return not f"{sys._getframe(3).f_globals.get('__name__')}.".startswith((*NOT_HOST_CODE, "triton."))


def _is_cpu(device: Any) -> bool:
    return isinstance(device, str | torch.device) and str(device).startswith("cpu")


def _make(original: Any, *args: Any, **kwargs: Any) -> Any:
    """A factory's tensor is on the CPU unless a device is named, a tensor lends its own, or a mode may set one."""
    tensor, device = _allocate(original, *args, **kwargs), kwargs.get("device")
    given = [each for each in (*args, *kwargs.values()) if isinstance(each, torch.Tensor)]
    is_new = not any(each is tensor for each in given)
    if not is_new:  # as from `as_tensor`
        return tensor.clone() if _on_host(tensor) and device is not None and not _is_cpu(device) else tensor
    by_default = device is None and not given and not torch._C._len_torch_function_stack()
    if (by_default or _is_cpu(device)) and _called_by_host_code():
        mark_on_host(tensor, pinned=bool(kwargs.get("pin_memory")))
    return tensor


def _transfer(original: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
    """`to` and `type_as`. Without a GPU they may return the tensor itself, which must stay where it was."""
    moved = _move(original, tensor, *args, **kwargs)
    place = kwargs.get("device", kwargs.get("other", args[0] if args else None))
    if place is None or isinstance(place, torch.dtype):
        return moved
    to_host = (_is_cpu(place) or _on_host(place)) and _called_by_host_code()
    if moved is tensor and to_host != _on_host(tensor):
        moved = tensor.clone()
    # A copy that does not block lands in pinned memory.
    return mark_on_host(moved, pinned=bool(kwargs.get("non_blocking"))) if to_host and moved is not tensor else moved


def _to_cpu(original: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
    return mark_on_host(tensor.clone()) if _called_by_host_code() and not _on_host(tensor) else tensor


def _move(original: Any, owner: Any, *args: Any, **kwargs: Any) -> Any:
    return _allocate(original, owner, *map(_real_device, args[:1]), *args[1:], **kwargs)


def _redirect_allocations() -> None:
    torch.utils._device._device_constructors()  # it remembers the factories, and must remember the real ones
    for name in FACTORIES.split():
        wrap(torch, name, _make)
    for name in FACTORY_METHODS.split():
        wrap(torch.Tensor, name, _make)
    wrap(torch.Tensor, "to", _transfer)
    wrap(torch.Tensor, "type_as", _transfer)
    wrap(torch.Tensor, "cpu", _to_cpu)
    wrap(torch.nn.Module, "to", _move)
    wrap(torch.utils._device.DeviceContext, "__init__", _move)  # `with torch.device(...)` and `set_default_device`
    torch.Tensor.cuda = lambda self, *args, **kwargs: self.clone() if _on_host(self) else self
    torch.Tensor.pin_memory = lambda self, *args, **kwargs: mark_on_host(self.clone(), pinned=True)


def _fake_tensor_devices() -> None:
    real = torch._C.TensorBase
    cpu, cuda = torch.device("cpu"), torch.device("cuda", 0)
    torch.Tensor.device = property(_by_caller(real.device.__get__, lambda tensor: cpu if _on_host(tensor) else cuda))
    torch.Tensor.is_cuda = property(_by_caller(real.is_cuda.__get__, lambda tensor: not _on_host(tensor)))
    torch.Tensor.is_cpu = property(_by_caller(real.is_cpu.__get__, _on_host))
    torch.Tensor.get_device = _by_caller(real.get_device, lambda tensor: -1 if _on_host(tensor) else 0)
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


class _NoGenerators(tuple[Any, ...]):
    def __getitem__(self, index: Any) -> Any:
        raise limits.NeedsGpu("its host code reads the state of the GPU's random generator")


class _Queue(contextlib.nullcontext[None], limits.PartialFake):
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
        "get_device_name": target.gpu,
        "get_device_properties": _properties(target),
        "mem_get_info": (target.memory_bytes, target.memory_bytes),
        **dict.fromkeys(("init", "set_device", "set_stream", "synchronize", "empty_cache")),
        **dict.fromkeys(("device", "device_of", "_DeviceGuard", "stream"), contextlib.nullcontext()),
        **dict.fromkeys(("current_stream", "default_stream", "Stream", "Event"), _Queue()),
    }
    return {name: _always(answer) for name, answer in answers.items()}


def _accelerator_functions(cuda: dict[str, Callable[..., Any]]) -> dict[str, Callable[..., Any]]:
    shared = ("is_available", "device_count", "current_stream", "set_stream", "synchronize", "empty_cache")
    return {
        **{name: cuda[name] for name in shared},
        "current_accelerator": _always(torch.device("cuda")),
        "current_device_index": _always(0),
        "set_device_index": _nothing,
        "device_index": _always(contextlib.nullcontext()),
    }


def _always(answer: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: answer


def _properties(target: Target) -> Any:
    return _DeviceProperties(
        name=target.gpu,
        gcnArchName=target.arch if target.is_amd else target.gpu,
        major=target.capability[0],
        minor=target.capability[1],
        multi_processor_count=target.processors,
        total_memory=target.memory_bytes,
        L2_cache_size=target.l2_mib << 20,
        warp_size=target.warp_size,
        regs_per_multiprocessor=65536,
        max_threads_per_block=1024,
        max_threads_per_multi_processor=2048,
        shared_memory_per_block=65536 if target.is_amd else 49152,
        shared_memory_per_block_optin=target.shared_bytes,
        shared_memory_per_multiprocessor=target.shared_bytes + (0 if target.is_amd else 1024),
    )


class _DeviceProperties(SimpleNamespace, limits.PartialFake):
    """What `torch.cuda.get_device_properties` returns."""


def _on_host(tensor: Any) -> bool:
    return _place(tensor) is not None


def is_out_of_reach(argument: Any) -> bool:
    """A GPU can read pinned memory, and Triton takes an empty tensor for a null pointer."""
    return _place(argument) == "pageable" and argument.numel() > 0


def mark_on_host(tensor: Any, *, pinned: bool = False) -> Any:
    """A tensor that host code has put on the CPU must not pass for a CUDA one.

    Only that very tensor is known. A view of it, or a result computed from it, passes for a CUDA one: to follow those
    would take a mode, and a wrong guess here would blame a right kernel.
    """
    # With the address, since `tensor.data = ...` moves a tensor in place.
    setattr(tensor, _HOST_MARK, (tensor.data_ptr(), "pinned" if pinned else "pageable"))
    return tensor


def _place(tensor: Any) -> str | None:
    address, place = getattr(tensor, _HOST_MARK, (0, None)) if isinstance(tensor, torch.Tensor) else (0, None)
    return place if place and address == tensor.data_ptr() else None
