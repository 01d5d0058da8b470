"""Names the suspect of a regression from the fingerprints and the control backends. `bisect` proves it."""

from __future__ import annotations

import statistics
from collections.abc import Collection, Mapping, Sequence

from attnbench._compare import codegen
from attnbench._compare.cells import Pair, cited
from attnbench._compare.findings import Difference, Finding, Kind
from attnbench._compare.toolchains import package_of
from attnbench._model.message import Message
from attnbench._model.program_case import PROGRAM, TESTS, ProgramCase
from attnbench._model.result import Check, Result, Status
from attnbench._model.wording import Part, Suspect

_TRITON_VARIABLES = ("TRITON", "MLIR", "LLVM", "DISABLE_", "PTXAS", "AMDGCN")
# They change no GPU kernel by themselves, so they are named only when nothing else differs.
_BYSTANDERS = ("python", "numpy", "image")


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
        self._compiled = {
            before.backend for before, after in pairs if before.evidence or after.evidence or after.target
        }
        self._of_program = any(isinstance(after.case, ProgramCase) for _, after in pairs)
        ratios: dict[str, list[float]] = {}
        for before, after in pairs:
            if before.time_us and after.time_us:
                ratios.setdefault(before.backend, []).append(after.time_us / before.time_us)
        self._shifts = {backend: statistics.geometric_mean(values) - 1 for backend, values in ratios.items()}

    def suspect(self, finding: Finding, before: Result, after: Result) -> Message:
        parts = [part for part in self._parts if self._bears_on(part, finding.backend, finding.target)]
        if before.status is not Status.OK:
            return Suspect.NEVER_RIGHT(parts=_either(["the kernel", *parts]))
        if after.status.failed and Check.COMPILED in after.checks:  # so it was the interpreter that found the fault
            if before.unchecked:
                return Suspect.UNCHECKED_BEFORE(reason=before.unchecked)
            parts = [part for part in parts if not _is_tool(part, "ptxas")]
        if any(part.template is Part.SOURCE for part in parts):
            others = [part for part in parts if part.template not in (Part.SOURCE, Part.MODULE)]
            return Suspect.EDITED_TOO(parts=_either(others)) if others else Suspect.EDITED()
        if finding.kind is Kind.SLOWER and self._everything_moved():
            shared = [part for part in parts if not _is_tool(part, "triton", "ptxas")]
            return Suspect.ALL_MOVED(parts=_either(["the machine", *shared]))
        if not parts:
            bystanders = [part for part in self._parts if _is_tool(part, *_BYSTANDERS) or part.template is Part.OVERLAY]
            return Suspect.NOTHING_DIFFERS(parts=_either([*bystanders, "the machine", "a flaky kernel"]))
        if len(parts) > 1:
            return self._narrowed(parts, finding, before, after)
        if controls := self._steady_controls(finding):
            return Suspect.ONLY_DIFFERENCE_AND_CONTROLS(parts=parts[0], controls=controls)
        return Suspect.ONLY_DIFFERENCE(parts=parts[0])

    def _narrowed(self, parts: list[Message], finding: Finding, before: Result, after: Result) -> Message:
        triton, ptxas = ([part for part in parts if _is_tool(part, name)] for name in ("triton", "ptxas"))
        stage = codegen.first_differing_stage(*cited(before, after, finding.kind))
        if ptxas and stage == codegen.MACHINE_CODE and finding.kind is not Kind.BROKE:
            return Suspect.SAME_PTX()
        if triton and finding.kind is Kind.BROKE and _failed_in_tritons_compiler(after):
            return Suspect.COMPILER_RAISED()
        if (triton or ptxas) and (controls := self._steady_controls(finding)):
            return Suspect.CONTROLS_STEADY(parts=_either(triton + ptxas), controls=controls)
        return Suspect.ALL_DIFFER(parts=_either(parts))

    def is_untouched(self, backend: str) -> bool:
        """By all that differs between the two sides."""
        return not any(self._bears_on(part, backend, "") for part in self._parts)

    def _bears_on(self, part: Message, backend: str, target: str) -> bool:
        kind, name = part.template, part.values["name"]
        compiled = backend in self._compiled or self._of_program
        if self._of_program and kind in (Part.OVERLAY, Part.SOURCE):  # a program may use anything
            return kind is Part.OVERLAY or name in (backend, PROGRAM) or backend in (PROGRAM, TESTS)
        if kind is Part.TOOL:
            return {
                **dict.fromkeys(_BYSTANDERS, False),
                **dict.fromkeys(("triton", "ptxas"), compiled),
                **dict.fromkeys(("device", "driver", "cuda"), not target),
                "cudnn": "cudnn" in backend,
            }.get(name, True)
        if kind is Part.VARIABLE:
            return compiled or not name.startswith(_TRITON_VARIABLES)
        if kind in (Part.MODULE, Part.OVERLAY):
            overlaid = (package_of(each) for each in self._parts if each.template is Part.OVERLAY)
            told_by_overlay = kind is Part.MODULE and package_of(part) in overlaid
            return package_of(part) in self._imports.get(backend, ()) and not told_by_overlay
        if kind is Part.BUILD:  # xformers serves several backends, and one of them calls FlashAttention-3
            return name != "triton" and (backend.startswith(name) or (name, backend) == ("fa3", "xformers_flash3"))
        return name == backend

    def _control_shifts(self) -> dict[str, float]:
        return {backend: shift for backend, shift in self._shifts.items() if backend not in self._compiled}

    def _everything_moved(self) -> bool:
        moved = all(shift > self._threshold for shift in self._shifts.values())
        return moved and len(self._shifts) > 1 and bool(self._control_shifts())

    def _steady_controls(self, finding: Finding) -> str:
        shifts = self._control_shifts()
        steady = shifts and all(abs(shift) < self._threshold for shift in shifts.values())
        return (
            _either(sorted(shifts))
            if finding.kind is Kind.SLOWER and finding.backend in self._compiled and steady
            else ""
        )


def _is_tool(part: Message, *names: str) -> bool:
    return part.template is Part.TOOL and part.values["name"] in names


def _failed_in_tritons_compiler(result: Result) -> bool:
    return "triton/compiler/" in result.detail and "ptxas" not in result.reason.quoted.lower()


def _either(names: Sequence[str]) -> str:
    return " or ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
