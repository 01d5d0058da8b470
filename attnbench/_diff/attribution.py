"""Names the suspect of a regression from the fingerprints and the control backends. `bisect` proves it."""

from __future__ import annotations

import statistics
from collections.abc import Collection, Mapping, Sequence

from attnbench._diff import codegen
from attnbench._diff.findings import Difference, Finding, Kind
from attnbench._diff.matching import Pair
from attnbench._diff.toolchains import MODULE, OVERLAY
from attnbench._records.result import Check, Result, Status

_TRITON_PARTS = ("triton", "build of triton", "ptxas")
_TRITON_VARIABLES = ("$TRITON", "$MLIR", "$LLVM", "$DISABLE_", "$PTXAS", "$AMDGCN")
# They change no GPU kernel by themselves, so they are named only when nothing else differs.
_BYSTANDERS = ("python", "numpy", "image")
_BORROWED_KERNELS = ("build of fa3", "xformers_flash3")


class Attribution:
    def __init__(
        self,
        differences: Sequence[Difference],
        pairs: Sequence[Pair],
        threshold: float,
        imports: Mapping[str, Collection[str]],
    ) -> None:
        """`imports` holds the packages that each user's kernel loaded."""
        self._imports = imports
        self._parts, self._threshold = [each.part for each in differences], threshold
        self._backends = {before.backend for before, _ in pairs}
        self._compiled = {
            before.backend for before, after in pairs if before.evidence or after.evidence or after.target
        }
        ratios: dict[str, list[float]] = {}
        for before, after in pairs:
            if before.time_us and after.time_us:
                ratios.setdefault(before.backend, []).append(after.time_us / before.time_us)
        self._shifts = {backend: statistics.geometric_mean(values) - 1 for backend, values in ratios.items()}

    def suspect(self, finding: Finding, before: Result, after: Result) -> str:
        parts = [part for part in self._parts if self._bears_on(part, finding)]
        if before.status is not Status.OK:
            changed = f", or {_either(parts)}" if parts else ""
            return f"the kernel{changed} (unsure: it gave no result before, so it may never have been right)"
        if after.status.failed and Check.COMPILED in after.checks:  # so it was the interpreter that found the fault
            if before.unchecked:
                return f"the kernel (unsure: it may have been wrong before, but went unchecked: {before.unchecked})"
            parts = [part for part in parts if part != "ptxas"]
        if f"source of {finding.backend}" in parts:
            others = [part for part in parts if not part.startswith(("source of ", MODULE))]
            if not others:
                return "the kernel's source (likely: it was edited, and nothing else that it uses differs)"
            return f"the kernel's source, or {_either(others)} (unsure: the kernel was edited too)"
        if finding.kind is Kind.SLOWER and self._everything_moved():
            shared = [part for part in parts if part not in _TRITON_PARTS]
            return f"{_either(['the machine', *shared])} (likely: every backend moved, controls included)"
        if not parts:
            bystanders = [part for part in self._parts if part in _BYSTANDERS or part.startswith(OVERLAY)]
            return (
                f"{_either([*bystanders, 'the machine', 'a flaky kernel'])} (unsure: nothing else that it uses differs)"
            )
        if len(parts) == 1:
            return f"{parts[0]} (likely: nothing else that it uses differs{self._controls(finding)})"
        return self._narrowed(parts, finding, before, after)

    def _narrowed(self, parts: list[str], finding: Finding, before: Result, after: Result) -> str:
        stage = codegen.first_differing_stage(before.evidence, after.evidence)
        if "ptxas" in parts and stage == "machine code" and finding.kind is not Kind.BROKE:
            return "ptxas (likely: it was given the same PTX, and made other code)"
        triton_parts = [part for part in parts if part in _TRITON_PARTS]
        if finding.kind is Kind.BROKE and "triton" in parts and _failed_in_tritons_compiler(after):
            return "triton (likely: its compiler raised the error, before ptxas ran)"
        if triton_parts and (controls := self._controls(finding)):
            return f"{_either(triton_parts)} (likely{controls.replace(';', ':', 1)})"
        return f"{_either(parts)} (unsure: they all differ; `attnbench bisect` tells them apart)"

    def _bears_on(self, part: str, finding: Finding) -> bool:
        backend = finding.backend
        if part in _BYSTANDERS or part == "build of triton":
            return False
        if part in _TRITON_PARTS or part.startswith(_TRITON_VARIABLES):
            return backend in self._compiled
        if part.startswith((MODULE, OVERLAY)):
            package = part.partition(" ")[2].partition(".")[0]
            told_by_overlay = part.startswith(MODULE) and OVERLAY + package in self._parts
            return package in self._imports.get(backend, ()) and not told_by_overlay
        if part == "cudnn":
            return "cudnn" in backend
        if part in ("device", "driver", "cuda"):
            return not finding.target
        if part.startswith("build of "):  # xformers serves several backends, and one of them calls FlashAttention-3
            return backend.startswith(part.removeprefix("build of ")) or (part, backend) == _BORROWED_KERNELS
        owner = part.removeprefix("source of ")
        return owner == backend or owner not in self._backends

    def _control_shifts(self) -> dict[str, float]:
        return {backend: shift for backend, shift in self._shifts.items() if backend not in self._compiled}

    def _everything_moved(self) -> bool:
        moved = all(shift > self._threshold for shift in self._shifts.values())
        return moved and len(self._shifts) > 1 and bool(self._control_shifts())

    def _controls(self, finding: Finding) -> str:
        shifts = self._control_shifts()
        steady = shifts and all(abs(shift) < self._threshold for shift in shifts.values())
        if finding.kind is Kind.SLOWER and finding.backend in self._compiled and steady:
            return f"; only Triton-compiled kernels moved, not {_either(sorted(shifts))}"
        return ""


def _failed_in_tritons_compiler(result: Result) -> bool:
    return "triton/compiler/" in result.detail and "ptxas" not in result.reason.lower()


def _either(names: Sequence[str]) -> str:
    return " or ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
