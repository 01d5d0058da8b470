"""A fake of Triton's GPU driver: it names a target, accepts any binary and launches nothing. Imports Triton."""

from __future__ import annotations

import functools
import importlib
import inspect
import operator
from pathlib import Path
from typing import Any

import torch
import triton
from triton.backends.compiler import GPUTarget

from attnbench._triton import hooks, limits
from attnbench._triton.fake_cuda import autotuner, torch_api
from attnbench._triton.fake_cuda.targets import Target
from attnbench._triton.hooks import wrap

HOOK = "the fake driver"
MAX_THREADS = 1024  # per block, on every target
REGISTERS_PER_PROCESSOR = 65536
MAX_CUDA_GRID = (2**31 - 1, 65535, 65535)
# Host code divides by a kernel's register count to estimate occupancy, so it must be plausible.
NOMINAL_REGISTERS = 128


def install(target: Target) -> None:
    triton.runtime.driver.set_active(FakeDriver(target))


def count_arguments(target: Target) -> None:
    """Of a compiled kernel that host code launches itself. From 3.3 the constants are among them."""
    wrap(triton.compiler.CompiledKernel, "__getitem__", functools.partial(_counting_launch, target))


def _counting_launch(target: Target, original: Any, kernel: Any, grid: Any) -> Any:
    run = original(kernel, grid)
    with hooks.ours(HOOK):
        types = list(kernel.src.signature.values())
        # A generated launcher counts. The shared one that replaced it in 3.7 only needs to find all that it reads.
        counts = hasattr(_real_driver_module(target), "make_launcher")

    def launch(*args: Any, **kwargs: Any) -> Any:
        if len(args) != len(types) and (counts or any(each != "constexpr" for each in types[len(args) :])):
            raise TypeError(f"the compiled kernel {kernel.name} takes {len(types)} arguments, and is given {len(args)}")
        return run(*args, **kwargs)

    return launch


def gpu_target(target: Target) -> Any:
    if target.is_amd:
        return GPUTarget("hip", target.arch, target.warp_size)
    return GPUTarget("cuda", target.platform.sm, target.warp_size)


class FakeLauncher(limits.PartialFake):
    def __init__(self, source: Any, metadata: Any) -> None:
        self._on_cuda = metadata.target.backend == "cuda"
        self._scratch_bytes = getattr(metadata, "global_scratch_size", 0)
        self._scratch_alignment = getattr(metadata, "global_scratch_align", 1)

    def __call__(self, x: int, y: int, z: int, stream: int, *args: Any) -> None:
        self._check_grid([operator.index(size) for size in (x, y, z)])
        if any(map(torch_api.is_out_of_reach, args)):
            raise ValueError("Pointer argument cannot be accessed from Triton (cpu tensor?)")
        limits.state.launched = True
        # The real launcher asks for scratch memory, and so fails if `triton.set_allocator` was never called.
        if self._scratch_bytes:
            with hooks.ours(HOOK):
                allocator = importlib.import_module("triton.runtime._allocation")._allocator
                allocate = allocator.get() if hasattr(allocator, "get") else allocator
            allocate(x * y * z * self._scratch_bytes, self._scratch_alignment, stream)

    def _check_grid(self, grid: list[int]) -> None:
        """The real launcher skips an empty grid, and of too large a one says only "invalid argument"."""
        for axis, (size, most) in enumerate(zip(grid, MAX_CUDA_GRID, strict=True)):
            if self._on_cuda and size > most and min(grid) > 0:
                raise RuntimeError(f"CUDA refuses the launch: axis {axis} of the grid has more than {most} programs")


class _Properties(dict[str, Any]):
    def __init__(self, known: dict[str, Any], target: Target) -> None:
        super().__init__(known)
        self._target = target

    def __missing__(self, name: str) -> Any:
        with hooks.ours(HOOK):
            real_source = Path(_real_driver_module(self._target).__file__).with_suffix(".c").read_text()
        if f'"{name}"' in real_source:
            raise limits.NeedsGpu(f"the device property {name} needs a GPU")
        raise KeyError(name)


class FakeUtils:
    def __init__(self, target: Target) -> None:
        self._target = target

    def get_device_properties(self, device: Any = None) -> dict[str, Any]:
        known = {
            "arch": self._target.arch,
            "max_shared_mem": self._target.shared_bytes,
            "max_num_regs": REGISTERS_PER_PROCESSOR,
            "max_threads_per_sm": 2 * MAX_THREADS,
            "multiprocessor_count": self._target.processors,
            "warpSize": self._target.warp_size,
        }
        return _Properties(known, self._target)

    def load_binary(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        handles = (name, name, NOMINAL_REGISTERS, 0)
        methods = filter(inspect.isfunction, vars(triton.compiler.CompiledKernel).values())
        wants_thread_limit = any("n_max_threads" in method.__code__.co_names for method in methods)
        return (*handles, MAX_THREADS) if wants_thread_limit else handles

    def unload_module(self, module: Any) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        # Which helpers exist is itself a source of breakage, so only those of the real driver are answered.
        if not _real_utils_offer(self._target, name):
            raise AttributeError(f"'{'HIP' if self._target.is_amd else 'Cuda'}Utils' object has no attribute {name!r}")
        if name.startswith(("fill_", "set_")):  # these fill a TMA descriptor or set a limit, and return nothing
            return lambda *args, **kwargs: None
        return _refusal(f"driver.utils.{name}")


class FakeDriver:
    launcher_cls = FakeLauncher

    def __init__(self, target: Target) -> None:
        self._target = target
        self.utils = FakeUtils(target)

    def is_active(self) -> bool:
        return True

    def get_current_target(self) -> Any:
        return gpu_target(self._target)

    def get_current_device(self) -> int:
        return 0

    def set_current_device(self, device: Any) -> None:
        pass

    def get_current_stream(self, device: Any = None) -> int:
        return 0

    def get_device_capability(self, device: Any = None) -> tuple[int, int]:
        return self._target.capability

    def __getattr__(self, name: str) -> Any:
        """What only some releases offer is offered only there: its absence breaks a kernel on a GPU too."""
        real = "HIPDriver" if self._target.is_amd else "CudaDriver"
        with hooks.ours(HOOK):
            offered = not name.startswith("_") and hasattr(getattr(_real_driver_module(self._target), real), name)
        if not offered:
            raise AttributeError(f"{real!r} object has no attribute {name!r}")
        answers = {
            "get_active_torch_device": lambda: torch.device("cuda", 0),
            "get_benchmarker": lambda: autotuner.call_once,
            "get_device_interface": lambda: torch.cuda,
        }
        return answers.get(name) or _refusal(f"driver.{name}")


def _real_driver_module(target: Target) -> Any:
    vendor = "amd" if target.is_amd else "nvidia"
    return importlib.import_module(f"triton.backends.{vendor}.driver")


def _real_utils_offer(target: Target, name: str) -> bool:
    """The real class takes its helpers from a C module as it starts, which needs a GPU; so read which it would take."""
    with hooks.ours(HOOK):
        utils = getattr(_real_driver_module(target), "HIPUtils" if target.is_amd else "CudaUtils")
        return not name.startswith("_") and (hasattr(utils, name) or name in utils.__init__.__code__.co_names)


def _refusal(name: str) -> Any:
    def refuse(*args: Any, **kwargs: Any) -> None:
        raise limits.NeedsGpu(f"{name} needs a GPU")

    return refuse
