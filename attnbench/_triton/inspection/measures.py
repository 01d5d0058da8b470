"""From a compiled kernel to its evidence."""

from __future__ import annotations

import hashlib
import re
from pathlib import Path
from typing import Any

from attnbench._model.result import KernelEvidence
from attnbench._triton import unknown
from attnbench._triton.inspection import assembler, elf, ir
from attnbench._triton.inspection.artifact import Artifact

LAUNCH_OPTIONS = ("num_warps", "num_stages")
BYTES_PER_REGISTER = 4


def evidence_of(artifact: Artifact) -> KernelEvidence:
    """All but what needs ptxas's log."""
    options = {name: artifact.metadata[name] for name in LAUNCH_OPTIONS if name in artifact.metadata}
    evidence = KernelEvidence(
        name=artifact.metadata["name"],
        config={name: _constant_text(value) for name, value in {**artifact.constants, **options}.items()},
        shared_bytes=artifact.metadata.get("shared"),
        instructions=ir.count_instructions(artifact.stages),
        code_hash=_code_hash(artifact.binary),
        stage_hashes={
            stage: _digest(ir.without_locations(stage, text).encode()) for stage, text in artifact.stages.items()
        },
    )
    if "amdgcn" in artifact.stages:
        spilled = ir.amd_figure(artifact.stages["amdgcn"], "vgpr_spill_count")
        evidence.registers = ir.amd_figure(artifact.stages["amdgcn"], "vgpr_count")
        evidence.spill_bytes = None if spilled is None else spilled * BYTES_PER_REGISTER
    return evidence


def add_assembler_log(evidence: KernelEvidence, artifact: Artifact) -> None:
    if "ptx" in artifact.stages:
        with unknown.ours(assembler.HOOK):
            log = assembler.log_of(artifact)
        evidence.registers = assembler.registers(log)
        evidence.spill_bytes = assembler.spill_bytes(log)
        evidence.notes = assembler.notes(log)


def write_ir(artifact: Artifact, folder: Path, stem: str) -> None:
    """Each stage twice: as Triton wrote it, and in the form that was hashed, which `diff -r` can compare."""
    (folder / "plain").mkdir(parents=True, exist_ok=True)
    for stage, text in artifact.stages.items():
        (folder / f"{stem}.{stage}").write_text(text)
        (folder / "plain" / f"{stem}.{stage}").write_text(ir.without_locations(stage, text))


def _constant_text(value: Any) -> str:
    return re.sub(r" at 0x[0-9a-f]+", "", str(getattr(value, "value", value)))


def _code_hash(binary: bytes) -> str:
    """Of the instructions alone: the rest of the binary holds line tables, paths and the assembler's version."""
    code = [binary[place] for name, place in sorted(elf.sections(binary).items()) if name.startswith(".text")]
    return _digest(b"".join(code) or binary) if binary else ""


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
