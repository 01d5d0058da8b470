"""The proofs of the launch recorder, which are the same on a GPU and without one. Imports Triton and torch."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import torch
import triton

from attnbench._triton.inspection import artifact, assembler, recorder
from attnbench._triton.proofs import Proof, expect, kernels


def proofs(device: str) -> Iterator[Proof]:
    out = torch.zeros(32, device=device)
    yield Proof(recorder.HOOK, functools.partial(_launch, out))
    yield Proof(assembler.HOOK, functools.partial(_assembler_log, out))
    yield Proof("the recorder's autotuner hook", functools.partial(_tuned_launch, out))


def _launch(out: Any) -> None:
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
