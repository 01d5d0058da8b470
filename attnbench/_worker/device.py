"""All that differs between a CPU and the CUDA, ROCm and XPU devices."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import itertools
import os
import platform
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from attnbench._model.toolchain import Platform
from attnbench._worker.making import NAN_BYTE

_MIB = 1 << 20
# torch serves requests of up to 1 MiB from a pool of their own.
_SMALL_BLOCKS = 32
# Less than this stays with an idle worker, since getting it back from the driver takes longer than timing a short cell.
_KEPT_BYTES = 512 * _MIB
# For devices that do not report a cache size; above any that exists.
_ASSUMED_L2_BYTES = 256 * _MIB

_NVML_SM_CLOCK = 1
_NVML_INSUFFICIENT_SIZE = 7
# The reasons that slow a busy GPU; the others say that it is idle, or that its owner set the clocks.
_THROTTLES = {0x4: "power cap", 0x8: "hardware slowdown", 0x20: "heat", 0x40: "heat (hardware)", 0x80: "power brake"}


class Cpu:
    platform = Platform("cpu")
    # Scores that the reference holds at once.
    chunk_elements = 1 << 21

    def __init__(self, name: str = "cpu") -> None:
        self.torch = torch.device(name)

    def name(self) -> str:
        model = re.search(r"model name\s*: (.*)", _read("/proc/cpuinfo"))
        return model[1] if model else platform.machine()

    def identity(self) -> str:
        # CI runners cloned from one image share their host name and machine id, but not this.
        return _read("/proc/sys/kernel/random/boot_id") or platform.node()

    def driver(self) -> str:
        return ""

    def memory_bytes(self) -> int:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

    def start(self) -> None:
        """Does the slow part of first use, while other workers do the same."""

    def synchronize(self) -> None:
        """Waits for queued work, and raises its errors."""

    def limit_memory(self, share: float) -> None:
        """Keeps this process from starving the others on the device."""

    def release_memory(self) -> None:
        """Hands cached memory back."""

    def peak_memory(self, call: Callable[[], object]) -> int:
        """The most that torch's allocator held during the call, beyond what it held before."""
        with torch.autograd.profiler.profile(profile_memory=True) as profile:
            call()
        events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
        events.sort(key=lambda event: event.start_ns())
        return int(max(itertools.accumulate((event.nbytes() for event in events), initial=0)))

    @contextlib.contextmanager
    def poisoned(self, size: int) -> Iterator[None]:
        """Uninitialised tensors made inside read as NaN, so that what a kernel leaves unwritten shows."""
        with contextlib.ExitStack() as undo:
            makers = [(torch, "empty"), (torch, "empty_like"), (torch, "empty_strided"), (torch.Tensor, "new_empty")]
            for owner, name in makers:
                undo.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, _poisoning(getattr(owner, name)))
            yield


class Gpu(Cpu):
    chunk_elements = 1 << 25

    def __init__(self, name: str) -> None:
        self.api = getattr(torch, torch.device(name).type)
        self.torch = torch.device(torch.device(name).type, torch.device(name).index or 0)
        self.api.set_device(self.torch)
        self._properties = self.api.get_device_properties(self.torch)
        if self.torch.type == "xpu":
            self.platform = Platform("xpu")
        elif torch.version.hip:
            self.platform = Platform("rocm", self._properties.gcnArchName.split(":")[0])
        else:
            self.platform = Platform("cuda", f"sm{self._properties.major}{self._properties.minor}")

    @functools.cached_property
    def nvml(self) -> Nvml:
        return Nvml(self.identity())

    def name(self) -> str:
        return str(self._properties.name)

    def identity(self) -> str:
        return str(getattr(self._properties, "uuid", "") or f"{super().identity()} {self.torch}")

    def driver(self) -> str:
        if self.platform.kind == "cuda":
            return self.nvml.driver()
        return str(getattr(self._properties, "driver_version", "")) or _read("/sys/module/amdgpu/version")

    def memory_bytes(self) -> int:
        return int(self._properties.total_memory)

    def start(self) -> None:
        self.synchronize()  # makes the context, so that each worker counts as one process on the GPU
        self.nvml.driver()

    def synchronize(self) -> None:
        self.api.synchronize(self.torch)

    def limit_memory(self, share: float) -> None:
        if hasattr(self.api, "set_per_process_memory_fraction"):
            self.api.set_per_process_memory_fraction(float(share), self.torch)

    def release_memory(self) -> None:
        if self.api.memory_reserved(self.torch) > _KEPT_BYTES:
            self.api.empty_cache()

    def peak_memory(self, call: Callable[[], object]) -> int:
        # A block from before that is freed during the call would hide as much of its peak. Autograd's thread lets go
        # of its last gradients late, so it is given a call whose results stay, and the garbage collector must wait.
        kept = call()
        gc.disable()
        try:
            # Requested bytes, since the size of the block that serves a request depends on what was freed before.
            self.api.reset_peak_memory_stats(self.torch)
            before = self.api.memory_stats(self.torch)["requested_bytes.all.current"]
            call()
            self.synchronize()
        finally:
            gc.enable()
        del kept
        return int(self.api.memory_stats(self.torch)["requested_bytes.all.peak"] - before)

    @contextlib.contextmanager
    def poisoned(self, size: int) -> Iterator[None]:
        # C++ extensions are reached only through the caching allocator, where a gap between live blocks can escape.
        self.api.empty_cache()
        blocks = [self._bytes(each).fill_(NAN_BYTE) for each in (size + 32 * _MIB, *[_MIB] * _SMALL_BLOCKS)]
        del blocks
        with super().poisoned(size):
            yield

    def l2_evictor(self) -> Callable[[], object]:
        size = getattr(self._properties, "L2_cache_size", 0) or _ASSUMED_L2_BYTES
        evict: Callable[[], object] = self._bytes(2 * size).zero_
        return evict

    @property
    def can_spin(self) -> bool:
        """XPU has no kernel for it."""
        return hasattr(self.api, "_sleep")

    def spin(self, cycles: int) -> None:
        """Keeps the device busy while drawing next to no power."""
        if self.can_spin:
            self.api._sleep(cycles)

    def _bytes(self, count: int) -> Any:
        return torch.empty(count, dtype=torch.uint8, device=self.torch)


class Nvml:
    """Read-only questions to NVIDIA's management library. Nothing may be installed beside a worker, hence ctypes.

    It answers None, or nothing, where the library or the driver will not say.
    """

    def __init__(self, uuid: str) -> None:
        self._handle = ctypes.c_void_p()
        try:
            self._library: ctypes.CDLL | None = ctypes.CDLL("libnvidia-ml.so.1")
        except OSError:
            self._library = None
        if self._call("nvmlInit_v2") == 0:
            self._call("nvmlDeviceGetHandleByUUID", f"GPU-{uuid}".encode(), ctypes.byref(self._handle))

    def _call(self, function: str, *arguments: object) -> int:
        found = getattr(self._library, function, None)
        return int(found(*arguments)) if found else -1

    def driver(self) -> str:
        text = ctypes.create_string_buffer(96)
        self._call("nvmlSystemGetDriverVersion", text, len(text))
        return text.value.decode()

    def sm_mhz(self) -> int | None:
        clock = ctypes.c_uint()
        self._call("nvmlDeviceGetClockInfo", self._handle, _NVML_SM_CLOCK, ctypes.byref(clock))
        return clock.value or None

    def throttles(self) -> set[str]:
        reasons = ctypes.c_ulonglong()
        self._call("nvmlDeviceGetCurrentClocksThrottleReasons", self._handle, ctypes.byref(reasons))
        return {name for bit, name in _THROTTLES.items() if reasons.value & bit}

    def processes(self) -> int | None:
        count = ctypes.c_uint(0)
        code = self._call("nvmlDeviceGetComputeRunningProcesses_v3", self._handle, ctypes.byref(count), None)
        return count.value if code in (0, _NVML_INSUFFICIENT_SIZE) else None


def open_device(name: str) -> Cpu:
    return Cpu() if name == "cpu" else Gpu(name)


def _poisoning(make: Callable[..., Any]) -> Callable[..., Any]:
    def make_poisoned(*args: Any, **kwargs: Any) -> Any:
        tensor = make(*args, **kwargs)
        if not torch.compiler.is_compiling() and type(tensor) is torch.Tensor and tensor.is_floating_point():
            tensor.data.fill_(float("nan"))
        return tensor

    return make_poisoned


def _read(path: str) -> str:
    try:
        return Path(path).read_text().strip()
    except OSError:
        return ""
