"""Reading a compiled kernel's text: what it is made of, and a form that does not depend on where its source lay."""

from __future__ import annotations

import re
from collections.abc import Iterator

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


def count_instructions(stages: dict[str, str]) -> dict[str, int]:
    assembly = stages.get("ptx") or stages.get("amdgcn")
    if assembly is None:
        return {}
    counts = {name: len(re.findall(pattern, assembly)) for name, pattern in INSTRUCTIONS.items()}
    if "ptx" in stages and "ttgir" in stages:  # AMD pipelines with plain loads, so there they tell nothing
        counts["blocking_load"] = _blocking_loads("\n".join(_lines_in_loops(stages["ttgir"])))
    return counts


def amd_figure(assembly: str, name: str) -> int | None:
    match = re.search(rf"\.{name}:\s+(\d+)", assembly)
    return int(match[1]) if match else None


def without_locations(stage: str, text: str) -> str:
    if stage == "llir":
        text = _renumbered(re.sub(r"(?m),? !dbg !\d+|^!.*|^\s*#dbg_.*", "", text), "!", r"\d+")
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


def _without_mlir_locations(mlir: str) -> str:
    atom = r'"[^"]*"|[^()"]'
    nested = rf"\((?:{atom})*\)"
    for _ in range(3):  # a name, around a call site, around a name
        nested = rf"\((?:{atom}|{nested})*\)"
    return re.sub(rf"(?m)^#loc\d* = .*| loc{nested}", "", mlir)


def _renumbered(text: str, sigil: str, name: str) -> str:
    numbers: dict[str, int] = {}
    return re.sub(sigil + name, lambda match: f"{sigil}{numbers.setdefault(match[0], len(numbers))}", text)
