"""Tries every backend on one small case, and says what would fix those that fail."""

from __future__ import annotations

import re
from dataclasses import dataclass

from attnbench._backends import builtin_names
from attnbench._compare.findings import Verdict
from attnbench._envs.environment import Environment
from attnbench._errors import ExecutionError
from attnbench._model.case import Case
from attnbench._model.protocol import Failed
from attnbench._model.result import Result, Status
from attnbench._model.run import Run
from attnbench._model.wording import Reason
from attnbench._runner import scheduler
from attnbench._runner.progress import Progress
from attnbench._runner.side import PROBE_TIMEOUT_S
from attnbench._suites.selection import DEFAULT_TARGET, Selection

# Every backend claims it, ThunderKittens with its multiples of 384 included.
_CASE = Case(1, 2, 384, 64, "bf16")
_NUMPY_REASONS = (Reason.NO_NUMPY, Reason.NUMPY_FAILS, Reason.NUMPY_WRONG)
_NUMPY_FIX = "Install a NumPy that this Triton's interpreter accepts: ENV+numpy==1.26.4 suits them all."
_FIXES = {
    r"C compiler|Python\.h|InvalidCxxCompiler": "Install gcc, g++ and this Python's headers, or set CC and CXX.",
    r"libcuda\.so": "Install the NVIDIA driver; in a container, start it with --gpus all.",
    r"NumPy": _NUMPY_FIX,
    r"undefined symbol|cannot open shared object|failed to load": "Rebuild it for this torch and CUDA.",
}
# No shipped environment has these backends.
_WHEELS = {"flashinfer": "flashinfer-python", "fa4": "flash-attn-4"}
Proofs = dict[str, dict[str, str]]  # by target or device, and by hook: why it cannot be proved here, or an empty string


@dataclass
class Health:
    run: Run
    verdict: Verdict
    proofs: Proofs

    @staticmethod
    def fix(result: Result) -> str:
        text = " ".join(each.quoted for each in (result.reason, *result.notes))
        if fix := next((fix for sign, fix in _FIXES.items() if re.search(sign, text)), ""):
            return fix
        if any(each.made_from(*_NUMPY_REASONS) for each in (result.reason, *result.notes)):
            return _NUMPY_FIX
        if result.reason.made_from(Reason.BUILD_FAILED):
            return "Read the log, fix the cause, and run `attnbench env build ENV`."
        if result.reason.value("package") == "triton":
            return "Lay one over it: ENV+triton."
        if result.reason.made_from(Reason.NOT_INSTALLED) and result.backend in _WHEELS:
            return f"Lay it over this one: ENV+{_WHEELS[result.backend]}."
        if result.reason.made_from(Reason.NOT_INSTALLED):
            return "Use `pytorch`, which builds it, or lay the package over this one: docs/backends.md."
        return ""


def examine(environment: Environment, device: str, progress: Progress) -> Health:
    selection = Selection(cases=(_CASE,), backends=tuple(builtin_names()), device=device, fresh=True)
    selection.validate(sides=1)
    with progress.step("proving the hooks into Triton", 0):
        hooks = _prove_hooks(environment, selection)
    [run] = scheduler.execute([environment], selection, [None], progress)
    if broken := [result.backend for result in run.results if result.status.failed]:
        return Health(run, Verdict(1, f"Installed, but not working: {', '.join(broken)}."), hooks)
    working = sum(result.status is Status.OK for result in run.results)
    return Health(run, Verdict(0 if working else 3, f"{working} of {len(run.results)} backends work here."), hooks)


def _prove_hooks(environment: Environment, selection: Selection) -> Proofs:
    """A proof that fails raises `ExecutionError`."""
    with scheduler.opened([environment], selection) as ([side], _):
        try:
            return dict(side.worker("", target=DEFAULT_TARGET).request("prove", PROBE_TIMEOUT_S))
        except Failed as error:
            raise ExecutionError(f"Cannot prove the hooks in {environment.name}: {error.failure.reason}.") from error
