"""The hooks by which Triton compiles with no GPU. Imports torch."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from attnbench._triton import limits, modes, sources
from attnbench._triton.fake_cuda import host
from attnbench._triton.fake_cuda.targets import Target, target_named
from attnbench._triton.inspection import artifact, ir, recorder
from attnbench._triton.proofs import Proof, expect, expect_error

DRIVER = "the stand-in driver"


def proofs(target: str) -> Iterator[Proof]:
    yield Proof(DRIVER, functools.partial(modes.start_compiler, target))
    from attnbench._triton.proofs import kernels, recording

    def proof(hook: str, function: Any) -> Proof:
        return Proof(hook, functools.partial(function, kernels, target_named(target)))

    yield proof(DRIVER, _launch)
    yield proof("the stand-in launcher", _refusals)
    yield proof("the stand-in launcher's scratch memory", _scratch)
    yield from recording.proofs(modes.COMPILE_DEVICE)
    yield proof("the compile evidence", _evidence)
    yield proof("the line of a compile error", _error_line)
    yield proof("the autotuner", _autotuner)
    yield proof("the resource limits", _shared_memory_limit)  # last, as it swaps the driver


def _launch(kernels: Any, target: Target) -> None:
    from attnbench._triton.fake_cuda import driver

    limits.begin_call()
    compiled = kernels.fill[(1,)](torch.zeros(32), 1)
    expect("the target", compiled.metadata.target, driver.gpu_target(target))
    expect("the launch reaches the launcher", limits.state.launched)


def _refusals(kernels: Any, target: Target) -> None:
    out = torch.zeros(32)
    expect_error("a tensor on the CPU", ValueError, lambda: kernels.fill[(1,)](host.mark(torch.zeros(32)), 1))
    relaunch = kernels.fill[(1,)](out, 1)[(1, 1, 1)]
    expect_error("a compiled kernel's launch without arguments", TypeError, relaunch)
    if not target.is_amd:
        expect_error("too tall a grid", RuntimeError, lambda: kernels.fill[(1, 1 << 16)](out, 1))


def _scratch(kernels: Any, target: Target) -> None:
    import triton

    if target.is_amd or target.platform.sm < 90 or not hasattr(triton.language, "make_tensor_descriptor"):
        return
    sizes: list[int] = []
    triton.set_allocator(lambda size, *rest: sizes.append(size))
    compiled = kernels.copy_by_descriptor[(1,)](torch.zeros(128))
    expect("the allocator is asked", bool(sizes), bool(compiled.metadata.global_scratch_size))


def _sum_columns(kernels: Any) -> Any:
    return kernels.column_sums[(1,)](torch.zeros(2048), torch.zeros(32), 2, num_stages=1)


def _evidence(kernels: Any, target: Target) -> None:
    """Nothing here needs an optimisation: one that Triton loses is a finding."""
    with recorder.recording() as recording:
        compiled = artifact.of_compiled(_sum_columns(kernels))
    (evidence,) = recording.evidence()
    expect("the stages", list(evidence.stage_hashes), ["ttir", "ttgir", "llir", "amdgcn" if target.is_amd else "ptx"])
    expect("the launch options", evidence.config, {"num_warps": "4", "num_stages": "1"})
    figures = ("registers", "spill_bytes", "shared_bytes")
    expect("missing figures", [name for name in figures if getattr(evidence, name) is None], [])
    counts = evidence.instructions
    expect("loads are counted", counts["vector_load"] + counts["scalar_load"] > 0)
    expect("a load in a loop is found", target.is_amd or counts["blocking_load"] > 0)
    name = Path(kernels.__file__).name
    placed = [stage for stage, text in compiled.stages.items() if name in ir.without_locations(stage, text)]
    expect("stages that keep their source locations", placed, [])


def _error_line(kernels: Any, target: Target) -> None:
    error = expect_error("a false static_assert", Exception, lambda: kernels.fill[(1,)](torch.zeros(32), 2))
    lines = Path(kernels.__file__).read_text().splitlines()
    named = [lines[line - 1].strip() for _, line in sources.compiled_places(error)]
    expect("the line", named, ["tl.static_assert(VALUE != 2)"])


def _autotuner(kernels: Any, target: Target) -> None:
    import triton

    tried: list[int] = []
    configs = [
        triton.Config({"VALUE": value}, pre_hook=lambda arguments: tried.append(arguments["VALUE"]))
        for value in (kernels.REFUSED, 3, 1)
    ]
    tuned = triton.autotune(configs, key=[])(kernels.fill)
    for _ in range(2):
        tuned[(1,)](torch.zeros(32))
    expect("two launches' trials and picks", tried, [kernels.REFUSED, 3, 1, 3] * 2)


def _shared_memory_limit(kernels: Any, target: Target) -> None:
    import triton

    from attnbench._triton.fake_cuda import driver

    needed = _sum_columns(kernels).metadata.shared
    smaller: Any = driver.StandInDriver(dataclasses.replace(target, shared_bytes=needed - 1))
    smaller.get_current_device = lambda: 1  # Triton remembers each device's limit, and what it loaded there
    triton.runtime.driver.set_active(smaller)
    expect_error("a byte too much of shared memory", triton.runtime.OutOfResources, lambda: _sum_columns(kernels))
