"""The user's own kernel, from a file."""

from __future__ import annotations

import importlib.util
import inspect
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from attnbench._backends._base import GPUS, Backend, Call, Inputs, Output
from attnbench._backends._dynamo import prepare_for_sweeps
from attnbench._backends._imports import ImportWatch
from attnbench._errors import suggestion
from attnbench._model.case import FEATURES, Case
from attnbench._model.toolchain import Platform

_DECLARABLE = (*FEATURES, "fp8")
# What autograd says of a Function that defines only its forward pass.
_NO_BACKWARD = "You must implement either the backward or vjp method"


class UserKernel(Backend):
    platforms = (*GPUS, "cpu")
    uses_dynamo = False

    def __init__(self, file: Path, function: str) -> None:
        self._file, self._function_name = file, function
        self._imports = ImportWatch()

    def module_hashes(self) -> dict[str, str]:
        return self._imports.hashes(self._file)

    def load(self, platform: Platform) -> str:
        before = set(sys.modules)
        module = import_file(self._file)
        self._function = getattr(module, self._function_name)
        declared = set(getattr(module, "SUPPORTS", ()))
        for word in sorted(declared.difference(_DECLARABLE)):
            raise ValueError(f"SUPPORTS names {word!r}, which is no feature. {suggestion(word, _DECLARABLE)}")
        self.features = declared
        self.dtypes = {"fp16", "bf16", "fp32"} | (declared & {"fp8"})
        self.uses_triton = any(_holds_triton_kernels(name) for name in set(sys.modules) - before)
        return ""

    def bind(self, case: Case, inputs: Inputs) -> Call:
        options: dict[str, Any] = {"causal": case.causal, "scale": case.softmax_scale}
        for name, variant in case.variants.items():
            options |= variant.keywords(name, case, inputs.of_variants)
        if case.varlen:
            options |= {"cu_seqlens_q": inputs.cu_seqlens_q, "cu_seqlens_k": inputs.cu_seqlens_k}
        if "top_left" in case.features and "align" in inspect.signature(self._function).parameters:
            options["align"] = "top_left"

        def call() -> Output:
            # Not before: importing Dynamo takes seconds, and a kernel may first do so inside its first call.
            if not self.uses_dynamo and "torch._dynamo" in sys.modules:
                self.uses_dynamo = True
                prepare_for_sweeps()
            returned = self._function(inputs.q, inputs.k, inputs.v, **options)
            return Output(*returned[:2]) if isinstance(returned, (tuple, list)) and returned else Output(returned)

        return call

    def declines(self, error: NotImplementedError) -> bool:
        # Raised deeper down, it is the toolchain that lacks something, and that is a failure.
        raised_in = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
        return raised_in == self._file or str(error).startswith(_NO_BACKWARD)


def import_file(file: Path) -> ModuleType:
    """Imports as `python FILE` would see it, or as a member of its package if it has one."""
    root, parts = file.parent, [file.stem]
    while (root / "__init__.py").exists():
        root, parts = root.parent, [root.name, *parts]
    # A folder named triton beside the kernel must not stand in for the one under test.
    if ((root / "triton").exists() or (root / "triton.py").exists()) and importlib.util.find_spec("triton"):
        importlib.import_module("triton")
    sys.path.insert(0, str(root))
    sys.path.append(str(file.parent))
    # Bytecode is judged fresh by size and second, and so would hide a quick edit.
    sys.dont_write_bytecode = True
    name = ".".join(parts) if len(parts) > 1 else f"attnbench_kernel_{file.stem.replace('.', '_')}"
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec
    assert spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _holds_triton_kernels(module_name: str) -> bool:
    if module_name.partition(".")[0] in ("torch", "triton"):
        return False
    values = list(getattr(sys.modules[module_name], "__dict__", {}).values())
    return any(str(type(value).__module__).startswith("triton.runtime") for value in values)
