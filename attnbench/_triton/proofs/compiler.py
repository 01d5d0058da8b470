"""The hooks by which Triton compiles with no GPU, and those of the launch recorder. Imports Triton and torch."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import triton

from attnbench._triton import cache_keys, configs, limits, modes, sources, stalls
from attnbench._triton.fake_cuda import autotuner, driver, torch_api
from attnbench._triton.fake_cuda.targets import Target
from attnbench._triton.inspection import artifact, assembler, recorder
from attnbench._triton.proofs import Proof, expect, expect_error, kernels


def proofs(target: Target) -> Iterator[Proof]:
    def proof(hook: str, function: Callable[[Target], None]) -> Proof:
        return Proof(hook, functools.partial(function, target))

    yield proof(driver.HOOK, _launch)
    yield proof("the fake launcher", _refusals)
    yield proof("the fake launcher's scratch memory", _scratch)
    yield from recorder_proofs(modes.COMPILE_DEVICE)
    yield proof("the compile evidence", _evidence)
    yield proof("the line of a compile error", _error_line)
    yield proof("the autotuner", _autotuner)
    yield proof("the resource limits", _shared_memory_limit)  # last, as it swaps the driver


def _launch(target: Target) -> None:
    limits.begin_call()
    compiled = kernels.fill[(1,)](torch.zeros(32), 1)
    expect("the target", compiled.metadata.target, driver.gpu_target(target))
    expect("the launch reaches the launcher", limits.state.launched)


def _refusals(target: Target) -> None:
    out, on_host = torch.zeros(32), torch_api.mark_on_host(torch.zeros(32))
    expect_error("a tensor on the CPU", ValueError, lambda: kernels.fill[(1,)](on_host, 1))
    relaunch = kernels.fill[(1,)](out, 1)[(1, 1, 1)]
    expect_error("a compiled kernel's launch without arguments", TypeError, relaunch)
    if not target.is_amd:
        expect_error("too tall a grid", RuntimeError, lambda: kernels.fill[(1, 1 << 16)](out, 1))


def _scratch(target: Target) -> None:
    if target.is_amd or target.platform.sm < 90 or not hasattr(triton.language, "make_tensor_descriptor"):
        return
    sizes: list[int] = []
    triton.set_allocator(lambda size, *rest: sizes.append(size))
    try:
        compiled = kernels.copy_by_descriptor[(1,)](torch.zeros(128))
    except triton.runtime.errors.PTXASError:  # an older ptxas, which lets no such kernel reach the launcher
        return
    expect("the allocator is asked", bool(sizes), bool(compiled.metadata.global_scratch_size))


def _sum_columns() -> Any:
    return kernels.column_sums[(1,)](torch.zeros(2048), torch.zeros(32), 2, num_stages=1)


def _evidence(target: Target) -> None:
    """Nothing here needs an optimisation: one that Triton loses is a finding."""
    with recorder.recording() as recording:
        compiled = artifact.of_compiled(_sum_columns())
    (evidence,) = recording.evidence()
    expect("the stages", list(evidence.stage_hashes), ["ttir", "ttgir", "llir", "amdgcn" if target.is_amd else "ptx"])
    expect("the launch options", evidence.config, {"num_warps": "4", "num_stages": "1"})
    figures = ("registers", "spill_bytes", "shared_bytes", "compile_s")
    expect("missing figures", [name for name in figures if getattr(evidence, name) is None], [])
    counts = evidence.instructions
    expect("loads are counted", counts["vector_load"] + counts["scalar_load"] > 0)
    expect("a load in a loop is found", target.is_amd or counts["blocking_load"] > 0)
    name = Path(kernels.__file__).name
    placed = [stage for stage, text in compiled.stages.items() if name in artifact.without_locations(stage, text)]
    expect("stages that keep their source locations", placed, [])


def _error_line(target: Target) -> None:
    error = expect_error("a false static_assert", Exception, lambda: kernels.fill[(1,)](torch.zeros(32), 2))
    lines = Path(kernels.__file__).read_text().splitlines()
    named = [lines[line - 1].strip() for _, line in sources.compiled_places(error)]
    expect("the line", named, ["tl.static_assert(VALUE != 2)"])


def _autotuner(target: Target) -> None:
    tried: list[int] = []
    hooked = [
        triton.Config({"VALUE": value}, pre_hook=lambda arguments: tried.append(arguments["VALUE"]))
        for value in (kernels.REFUSED, 3, 1)
    ]
    tuned = triton.autotune(hooked, key=[])(kernels.fill)
    for _ in range(2):
        tuned[(1,)](torch.zeros(32))
    expect(
        "the configs that are skipped", [each.partition(",")[0] for each in autotuner.skipped], ["fill at VALUE=2"] * 2
    )
    expect("two launches' trials and picks", tried, [kernels.REFUSED, 3, 1, 3] * 2)


def _shared_memory_limit(target: Target) -> None:
    needed = _sum_columns().metadata.shared
    smaller: Any = driver.FakeDriver(dataclasses.replace(target, shared_bytes=needed - 1))
    smaller.get_current_device = lambda: 1  # Triton remembers each device's limit, and what it loaded there
    triton.runtime.driver.set_active(smaller)
    expect_error("a byte too much of shared memory", triton.runtime.OutOfResources, _sum_columns)


def recorder_proofs(device: str) -> Iterator[Proof]:
    """These are the same on a GPU and without one."""
    out = torch.zeros(32, device=device)
    yield Proof(recorder.HOOK, functools.partial(_recorded_launch, out))
    yield Proof(assembler.HOOK, functools.partial(_assembler_log, out))
    yield Proof("the recorder's autotuner hook", functools.partial(_tuned_launch, out))
    yield Proof(stalls.HOOK, functools.partial(_new_constants, out))
    yield Proof(cache_keys.HOOK, functools.partial(_edited_global, out))


def _recorded_launch(out: Any) -> None:
    with recorder.recording() as recording:
        kernels.fill[(1,)](out, 1)
    expect("launches", (recording.launches, recording.names), (1, ["fill"]))
    found = [(each.config.get("VALUE"), bool(each.code_hash), each.autotuned) for each in recording.evidence()]
    expect("each kernel's constant, whether it has code, whether it was tuned", found, [("1", True, False)])


def _assembler_log(out: Any) -> None:
    compiled = artifact.of_compiled(kernels.fill[(1,)](out, 1))
    if compiled.metadata["target"].backend == "cuda":
        log = assembler.assemble_again(compiled)
        expect("ptxas names registers and spills", None not in (assembler.registers(log), assembler.spill_bytes(log)))


def _tuned_launch(out: Any) -> None:
    tuned = triton.autotune([triton.Config({"VALUE": value}) for value in (1, 3)], key=[])(kernels.fill)
    with recorder.recording() as recording:
        tuned[(1,)](out)
    expect("launches, without the trials", recording.launches, 1)
    expect("whether each kernel was tuned", [each.autotuned for each in recording.evidence()], [True])
    with configs.choosing({}) as usual:
        tuned[(1,)](out)
    (picks,) = usual.others()
    with configs.choosing(picks), recorder.recording() as other:
        tuned[(1,)](out)
    values = {each.evidence()[0].config["VALUE"] for each in (recording, other)}
    expect("the picked config, and the other", values, {"1", "3"})


def _new_constants(out: Any) -> None:
    tuned = triton.autotune([triton.Config({}, num_warps=warps) for warps in (4, 8)], key=["VALUE"])(kernels.fill)
    with stalls.watching() as known:
        kernels.fill[(1,)](out, 1)
    for kernel, values, wanted in (
        (kernels.fill, (1, 1), None),
        (kernels.fill, (5, 5), (False, list[str]())),
        (kernels.fill, (5, 6), (False, ["VALUE"])),
        (tuned, (5, 6), (True, ["VALUE"])),
    ):
        found = stalls.following_the_length(known, [functools.partial(kernel[(1,)], out, each) for each in values])
        expect(f"whether it tunes for {values}, and for what", found and (found[0].tunes, found[1]), wanted)


def _edited_global(out: Any) -> None:
    cache_keys.install()
    if cache_keys.is_off():
        return
    code = set()
    for value in (1, 3):
        kernels.settings.VALUE = value
        code.add(triton.jit(kernels.fill_from_settings)[(1,)](out).asm["ttir"])
    expect("the kernels for two values of a module's attribute", len(code), 2)
