"""One compiled kernel as Triton leaves it (its IR at each stage, its binary, its metadata), and the evidence in it."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from attnbench._model.result import KernelEvidence
from attnbench._triton.inspection import elf

TEXT_STAGES = ("ttir", "glir", "ttgir", "llir", "ptx", "amdgcn")  # in compilation order
BINARY_STAGES = ("cubin", "hsaco", "zebin", "spv")

LAUNCH_OPTIONS = ("num_warps", "num_stages")
BYTES_PER_REGISTER = 4

# Counted in the PTX or the AMD assembly. The names are explained at KernelEvidence.instructions.
INSTRUCTIONS = {
    "tcgen05": r"\btcgen05\.mma\b",
    "wgmma": r"\bwgmma\.mma_async\b",
    "mma": r"\bmma\.sync\b|\bv_(?:s?mfma|wmma)",
    "async_copy": r"\bcp\.async\.c[ag]\b|\bglobal_load_lds|\bbuffer_load_\w+ .*\blds\b",
    "tma": r"\bcp\.async\.bulk\.tensor\.\dd\.shared",
    "tma_store": r"\bcp\.(?:reduce\.)?async\.bulk\.tensor\.\dd\.global",
    "vector_load": r"\bld\.global\S*\.v[248]\.|\b(?:global|buffer)_load_dwordx[24]\b(?!.*\blds\b)",
    "scalar_load": r"\bld\.global(?!\S*\.v[248]\.)"
    r"|\b(?:global|buffer)_load_(?:dword|[us]?short|[us]?byte)(?:_d16\w*)?\b(?!.*\blds\b)",
}
LOOP = re.compile(r"\bscf\.(?:for|while)\b")


@dataclass
class Artifact:
    metadata: dict[str, Any]
    stages: dict[str, str]
    binary: bytes
    constants: dict[str, Any]  # the launch's constexpr arguments


def of_compiled(kernel: Any) -> Artifact:
    stages = {stage: kernel.asm[stage] for stage in TEXT_STAGES if stage in kernel.asm}
    return Artifact(kernel.metadata._asdict(), stages, kernel.kernel, _constants(kernel.src))


def of_cache_folder(folder: Path, constants: dict[str, Any]) -> Artifact:
    """For Inductor, whose static launcher keeps no more of a kernel than its folder in Triton's cache."""
    files = {path.suffix[1:]: path for path in folder.iterdir() if not path.name.startswith("__grp__")}
    stages = {stage: files[stage].read_text() for stage in TEXT_STAGES if stage in files}
    binary = next((files[stage].read_bytes() for stage in BINARY_STAGES if stage in files), b"")
    return Artifact(json.loads(files["json"].read_text()), stages, binary, constants)


def _constants(source: Any) -> dict[str, Any]:
    """Releases key these by name, by position, or by a path into nested tuples."""
    parameters = getattr(getattr(source, "fn", None), "params", ())
    values = getattr(source, "constants", {})
    return {
        parameter.name: values[key]
        for parameter in parameters
        for key in (parameter.name, parameter.num, (parameter.num,))
        if parameter.is_constexpr and key in values
    }


def evidence_of(artifact: Artifact) -> KernelEvidence:
    """All but what needs ptxas's log, which the recorder adds."""
    options = {name: artifact.metadata[name] for name in LAUNCH_OPTIONS if name in artifact.metadata}
    evidence = KernelEvidence(
        name=artifact.metadata["name"],
        config={name: _constant_text(value) for name, value in {**artifact.constants, **options}.items()},
        shared_bytes=artifact.metadata.get("shared"),
        instructions=count_instructions(artifact.stages),
        code_hash=_code_hash(artifact.binary),
        stage_hashes={
            stage: _digest(without_locations(stage, text).encode()) for stage, text in artifact.stages.items()
        },
    )
    if "amdgcn" in artifact.stages:
        spilled = _amd_figure(artifact.stages["amdgcn"], "vgpr_spill_count")
        evidence.registers = _amd_figure(artifact.stages["amdgcn"], "vgpr_count")
        evidence.spill_bytes = None if spilled is None else spilled * BYTES_PER_REGISTER
    return evidence


def write_ir(artifact: Artifact, folder: Path, stem: str) -> None:
    """Each stage twice: as Triton wrote it, and in the form that was hashed, which `diff -r` can compare."""
    (folder / "plain").mkdir(parents=True, exist_ok=True)
    for stage, text in artifact.stages.items():
        (folder / f"{stem}.{stage}").write_text(text)
        (folder / "plain" / f"{stem}.{stage}").write_text(without_locations(stage, text))


def _constant_text(value: Any) -> str:
    return re.sub(r" at 0x[0-9a-f]+", "", str(getattr(value, "value", value)))


def _code_hash(binary: bytes) -> str:
    """Of the instructions alone: the rest of the binary holds line tables, paths and the assembler's version."""
    code = [binary[place] for name, place in sorted(elf.sections(binary).items()) if name.startswith(".text")]
    return _digest(b"".join(code) or binary) if binary else ""


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def count_instructions(stages: dict[str, str]) -> dict[str, int]:
    assembly = stages.get("ptx") or stages.get("amdgcn")
    if assembly is None:
        return {}
    counts = {name: len(re.findall(pattern, assembly)) for name, pattern in INSTRUCTIONS.items()}
    if "ptx" in stages and "ttgir" in stages:  # AMD pipelines with plain loads, so there they tell nothing
        counts["blocking_load"] = _blocking_loads("\n".join(_lines_in_loops(stages["ttgir"])))
    return counts


def _amd_figure(assembly: str, name: str) -> int | None:
    match = re.search(rf"\.{name}:\s+(\d+)", assembly)
    return int(match[1]) if match else None


def without_locations(stage: str, text: str) -> str:
    """A form that does not depend on where the kernel's source lay."""
    if stage == "llir":
        text = _renumbered(_without_llvm_metadata(text), "!", r"\d+")
    elif stage == "ptx":
        text = re.sub(r"(?m)//.*|^\s*\.(?:loc|file)\b.*|^\$L__(?:tmp|func_)\w+:", "", _before_debug_sections(text))
    elif stage == "amdgcn":
        text = re.sub(r"(?m);.*|^\s*\.(?:loc|file)\b.*|^\.Ltmp\d+:", "", _before_debug_sections(text))
    else:  # MLIR, whose values take their names from the source's variables
        text = _renumbered(_without_mlir_locations(text), "%", r"[\w$.-]+")
    return "".join(f"{line.rstrip()}\n" for line in text.splitlines() if line.strip())


def _blocking_loads(loops: str) -> int:
    """Plain loads of a tile, and TMA loads whose barrier is set up anew on each turn, only to be waited on at once."""
    barriers = set(re.findall(r"\binit_barrier (%[\w$.-]+)", loops))
    expected = re.findall(r"\bbarrier_expect (%[\w$.-]+)", loops)
    tiles = re.findall(r"\btt\.load\b.*tensor<(\d+)x(\d+)x", loops)
    return sum("1" not in sides for sides in tiles) + sum(barrier in barriers for barrier in expected)


def _lines_in_loops(mlir: str) -> Iterator[str]:
    loop_indent = None
    for line in mlir.splitlines():
        indent = len(line) - len(line.lstrip())
        if loop_indent is not None and indent <= loop_indent and not line.lstrip().startswith(("} do", "^")):
            loop_indent = None
        if loop_indent is not None:
            yield line
        elif LOOP.search(line):
            loop_indent = indent


def _before_debug_sections(assembly: str) -> str:
    return re.split(r"\.section\s+\.debug_", assembly, maxsplit=1)[0]


def _without_llvm_metadata(llir: str) -> str:
    """In steps, since one pattern for them all takes three times as long, and the text is most of a megabyte."""
    code = "\n".join(line for line in llir.split("\n") if line[:1] != "!" and not line.lstrip().startswith("#dbg_"))
    return re.sub(r" !dbg !\d+", "", code.replace(", !dbg !", " !dbg !"))


def _without_mlir_locations(mlir: str) -> str:
    atom = r'"[^"]*"|[^()"]'
    nested = rf"\((?:{atom})*\)"
    for _ in range(3):  # a name, around a call site, around a name
        nested = rf"\((?:{atom}|{nested})*\)"
    return re.sub(rf"(?m)^#loc\d* = .*| loc{nested}", "", mlir)


def _renumbered(text: str, sigil: str, name: str) -> str:
    numbers: dict[str, int] = {}
    return re.sub(sigil + name, lambda match: f"{sigil}{numbers.setdefault(match[0], len(numbers))}", text)
