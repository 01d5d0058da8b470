"""What the user asked to have run, checked before anything is built."""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from attnbench._backends import builtin_names
from attnbench._envs.needs import Needs
from attnbench._errors import InputError, suggestion
from attnbench._model.case import Case
from attnbench._model.run import Method
from attnbench._suites import added_cases, plugins
from attnbench._suites.base import Base
from attnbench._suites.kernel_files import Kernel, declared_by
from attnbench._suites.programs import Program
from attnbench._suites.suite_files import read_suite, require_few_enough
from attnbench._suites.suites import SUITES
from attnbench._triton.fake_cuda.targets import TARGETS
from attnbench._triton.modes import platform_of

DEFAULT_TARGET = "sm90"
DEFAULT_TIMEOUT_S = 180.0
_DEVICE = re.compile(r"auto|cpu|(cuda|xpu)(:\d+)?")


@dataclass(frozen=True)
class Selection:
    suite: str = ""  # a name
    cases: tuple[Case, ...] = ()  # from a suite file, or by id
    shapes: tuple[tuple[int, int, int, int], ...] = ()
    # These three set their axis in every case.
    dtypes: tuple[str, ...] = ()
    modes: tuple[str, ...] = ()
    causal: bool | None = None

    backends: tuple[str, ...] = ()
    kernels: tuple[Kernel, ...] = ()
    device: str = "auto"
    targets: tuple[str, ...] = ()
    timeout_s: float = DEFAULT_TIMEOUT_S
    method: Method = field(default_factory=Method)
    rounds: int = 0  # 0: one for a single environment, and as many as the verdicts need for several
    jobs: int = 0  # processes that compile and check at once; 0: what the machine can hold
    keep_ir: Path | None = None
    budget_s: float = 0.0  # 0: no limit
    fresh: bool = False  # reuse no result of an earlier run
    program: Program | None = None  # in place of cases, backends and kernels
    base: Base | None = None  # what the first side has in place of the working tree
    full_shape: bool = False  # with no GPU, interpret each case as it is
    sanitize: bool = False

    def validate(self, sides: int) -> None:
        self._validate_backends(sides)
        for target in self.targets:
            platform_of(target)
        if not _DEVICE.fullmatch(self.device):
            raise InputError(f"Unknown device {self.device!r}. Use cpu, cuda, cuda:N (ROCm too), xpu or xpu:N.")
        if self.targets and self.device not in ("auto", "cpu"):
            raise InputError("--target compiles without a GPU, and --device names one. Leave one of them out.")
        if self.program and (self.sanitize or self.full_shape):
            raise InputError("--sanitize and --full-shape are for attention cases. Leave them out for a program.")
        if self.sanitize and self.wanted_device.startswith(("cpu", "xpu")):
            raise InputError("--sanitize needs an NVIDIA GPU. Leave it out, or leave out --target and --device.")
        if self.suite and self.suite not in SUITES:
            raise InputError(f"There is no suite or file {self.suite!r}. {suggestion(self.suite, SUITES)}")
        self.planned_cases(gpu=True)

    def _validate_backends(self, sides: int) -> None:
        known = builtin_names()
        names = [kernel.name for kernel in self.kernels]
        for name in self.plugin_names:
            if name not in (offered := plugins.names()):
                raise InputError(f"Unknown backend {name!r}. {suggestion(name, known + names + offered)}")
            plugins.entry_for(name)
        for kernel in self.kernels:
            if kernel.name in known or names.count(kernel.name) > 1:
                raise InputError(f"Two backends are called {kernel.name!r}. Rename one: --kernel NAME=FILE.py.")
            if len(kernel.files) not in (1, sides):
                raise InputError(
                    f"--kernel {kernel.argument} names {len(kernel.files)} files for {sides} environment(s). "
                    "Give one file, or one for each environment."
                )

    def with_suite(self, name: str) -> Selection:
        """`name` is that of a suite, or else of a file."""
        if not name or name in SUITES:
            return replace(self, suite=name)
        return replace(self, suite="", cases=(*read_suite(name), *self.cases))

    @property
    def plugin_names(self) -> list[str]:
        """The named backends that must come from other packages."""
        ours = {*builtin_names(), *(kernel.name for kernel in self.kernels)}
        return [name for name in self.backends if name not in ours]

    @property
    def needs(self) -> Needs:
        if self.program:
            gpu, program = not self.wanted_device.startswith(("cpu", "xpu")), self.program
            scripts = tuple((script, program.folder) for script in program.scripts)
            return Needs(gpu, frozenset(), scripts, packages=("pytest",) if program.is_pytest else ())
        files = [*(file for kernel in self.kernels for file in kernel.files), *map(plugins.staged, self.plugin_names)]
        return Needs(
            gpu=not self.wanted_device.startswith(("cpu", "xpu")),
            backends=frozenset(self.backends) if self.backends or self.kernels else None,
            files=tuple((file.path, file.root) for file in files),
        )

    @property
    def kernel_paths(self) -> list[Path]:
        return [file.path for kernel in self.kernels for file in kernel.files]

    @property
    def wanted_device(self) -> str:
        return "cpu" if self.targets else self.device

    @property
    def planned_targets(self) -> tuple[str, ...]:
        capture = self.program and self.program.capture
        return self.targets or (capture.target if capture and capture.target in TARGETS else DEFAULT_TARGET,)

    def planned_cases(self, *, gpu: bool) -> list[Case]:
        suite = self.suite or ("" if self.cases or self.shapes else "smoke")
        shaped = [
            Case(*shape, mode=mode, causal=causal)
            for shape, causal, mode in itertools.product(self.shapes, (False, True), ("fwd", "bwd"))
        ]
        cases = [*(SUITES[suite](gpu) if suite else ()), *self.cases, *shaped]
        require_few_enough(len(cases) * (len(set(self.dtypes)) or 1) * (len(set(self.modes)) or 1), "The selection")
        planned = [replace(case, **changes) for case in cases for changes in self._variants(case)]
        if not planned:
            raise InputError(f"No case is left: {cases[0].forward_only or 'fp8'} has only the mode fwd.")
        return list(dict.fromkeys(planned))

    def added_cases(self, backend: str) -> list[Case]:
        """What the default suite holds beyond the planned cases, for a user's kernel."""
        files = [file for kernel in self.kernels if kernel.name == backend for file in kernel.files]
        if not files or self.suite or self.cases or self.shapes:
            return []
        cases = added_cases.for_kernel({word for file in files for word in declared_by(file)})
        return list(dict.fromkeys(replace(case, **changes) for case in cases for changes in self._variants(case)))

    def _variants(self, case: Case) -> list[dict[str, Any]]:
        causal = case.causal if self.causal is None else self.causal
        dtypes, modes = dict.fromkeys(self.dtypes or [case.dtype]), dict.fromkeys(self.modes or [case.mode])
        return [
            {"dtype": dtype, "mode": mode, "causal": causal}
            for dtype, mode in itertools.product(dtypes, modes)
            if mode == "fwd" or not replace(case, dtype=dtype, mode="fwd").forward_only
        ]
