"""What a trimmed build of FlashAttention-3 holds. Two backends run its kernels."""

from __future__ import annotations

import importlib
import runpy
from dataclasses import dataclass
from pathlib import Path

from attnbench._model.case import Case
from attnbench._model.toolchain import Platform

_HEAD_DIMS = (64, 96, 128, 192, 256)
_HOPPER = 90


@dataclass(frozen=True)
class Fa3Build:
    left_out: frozenset[str]  # as its switches spell them: FP16, HDIM96, LOCAL

    @classmethod
    def beside(cls, library: Path) -> Fa3Build:
        """Reads the record that lies beside flash_attn_3/_C, and not one of another copy on the path."""
        site = library.parents[1]
        if (ours := site / "attnbench_fa3_build/__init__.py").exists():
            return cls(frozenset(runpy.run_path(str(ours))["LEFT_OUT"]))
        for theirs in (library.parent / "flash_attn_config.py", site / "flash_attn_config.py"):
            flags = runpy.run_path(str(theirs)).get("CONFIG", {}).get("build_flags") if theirs.exists() else None
            if flags:
                names = (name.partition("DISABLE_")[2] for name, chosen in flags.items() if chosen)
                return cls(frozenset(name.replace("SM8x", "SM80") for name in names if name))
        return cls(frozenset())

    def head_dim_for(self, case: Case) -> int:
        """The size of the kernel that takes the case, or 0."""
        return next((size for size in _HEAD_DIMS if size >= case.head_dim and f"HDIM{size}" not in self.left_out), 0)

    def refusal(self, case: Case, platform: Platform) -> str:
        if platform.sm > _HOPPER:
            return f"has no kernels for {platform.arch}"
        if case.dtype == "fp8" and (platform.sm != _HOPPER or case.head_dim % 16):
            return "fp8 needs sm90, and a head size that is a multiple of 16"
        needs = {
            case.dtype.upper(): case.dtype,
            "BACKWARD": "the backward pass" if case.backward else "",
            "VARLEN": "packed sequences" if case.varlen else "",
            "LOCAL": "windows" if case.window else "",
            "SM80": platform.arch if platform.sm < _HOPPER else "",
        }
        missing = [what for switch, what in needs.items() if what and switch in self.left_out]
        if not self.head_dim_for(case):
            missing.append(f"head size {case.head_dim}")
        return f"this FlashAttention-3 was built without {', '.join(missing)}" if missing else ""


def load_fa3() -> Fa3Build:
    import torch

    library = importlib.import_module("flash_attn_3._C")
    if not hasattr(torch.ops.flash_attn_3, "fwd"):
        raise ImportError(f"{library.__file__} loads, but registers no flash_attn_3::fwd")
    return Fa3Build.beside(Path(str(library.__file__)))
