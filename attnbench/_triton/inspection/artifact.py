"""One compiled kernel as Triton leaves it: its IR at each stage, its binary and its metadata."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

TEXT_STAGES = ("ttir", "glir", "ttgir", "llir", "ptx", "amdgcn")  # in compilation order
BINARY_STAGES = ("cubin", "hsaco", "zebin", "spv")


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
