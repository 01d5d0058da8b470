"""The user's own kernel, from a file. The controller may import this module."""

from __future__ import annotations

import hashlib
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from importlib.machinery import PathFinder
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from attnbench._backends._base import GPUS, Backend, Call, Inputs, Output, configure_dynamo
from attnbench._errors import suggestion
from attnbench._model.case import FEATURES, Case
from attnbench._model.message import Message
from attnbench._model.toolchain import Platform
from attnbench._model.wording import Note, Reason

DECLARABLE = (*FEATURES, "fp8")
# What autograd says of a Function that defines only its forward pass.
_NO_BACKWARD = "You must implement either the backward or vjp method"
# An output of zeros has an error of 0.7.
_LARGEST_TOLERANCE = 0.5

# The fingerprint has these already.
_TOOLCHAIN = ("torch", "torchgen", "functorch", "triton", "numpy")


class UserKernel(Backend):
    platforms = (*GPUS, "cpu")
    uses_dynamo = False

    def __init__(self, file: Path, function: str) -> None:
        self._file, self._function_name = file, function
        self._imports = _ImportWatch()

    def module_hashes(self) -> dict[str, str]:
        return self._imports.hashes(self._file)

    def load(self, platform: Platform) -> str:
        before = set(sys.modules)
        module = import_file(self._file)
        self._function = getattr(module, self._function_name)
        declared = words_of(getattr(module, "SUPPORTS", ()))
        for word in sorted(declared.difference(DECLARABLE)):
            raise ValueError(f"SUPPORTS names {word!r}, which is no feature. {suggestion(word, DECLARABLE)}")
        self.features = declared
        self.dtypes = {"fp16", "bf16", "fp32"} | (declared & {"fp8"})
        self._reference: Any = vars(module).get("reference")
        self.has_reference = _takes_a_case(self._reference)
        # As with `reference`, the name may be for the file's own tests: a table by type, or an atol and an rtol.
        tolerance = vars(module).get("TOLERANCE")
        self._ignores_tolerance = not isinstance(tolerance, (int, float, str, type(None)))
        self.tolerance = 0.0 if tolerance is None or self._ignores_tolerance else _tolerance(tolerance)
        self.uses_triton = any(_holds_triton_kernels(name) for name in set(sys.modules) - before)
        return ""

    def refusal(self, case: Case, platform: Platform) -> str:
        if case.page and case.varlen and "cu_seqlens_q" in _parameters(self._function):
            case = replace(case, q_lens=())  # the parameter is claim enough
        if unclaimed := super().refusal(case, platform):
            return unclaimed
        if case.dropout and self.has_reference:
            return Reason.REFERENCE_NO_DROPOUT()
        table = _parameters(self._function).get("page_table")
        return Reason.ONLY_PAGED() if table and table.default is table.empty and not case.page else ""

    def bind(self, case: Case, inputs: Inputs) -> Call:
        options = _keywords(self._function, case, inputs)
        prepared: Callable[[], Any] | None = None

        def call() -> Output:
            nonlocal prepared
            # Not before: importing Dynamo takes seconds, and a kernel may first do so inside its first call.
            if not self.uses_dynamo and "torch._dynamo" in sys.modules:
                self.uses_dynamo = True
                configure_dynamo()
            if prepared is None:
                returned = self._function(inputs.q, inputs.k, inputs.v, **options)
                if not callable(returned):
                    return _output(returned)
                # Whatever its name, it is a `prepare`. No timer counts the first call.
                prepared, self.copies_inputs = returned, True
            return _output(prepared())

        return call

    def reference(self, case: Case, inputs: Inputs) -> Output:
        return _output(self._reference(inputs.q, inputs.k, inputs.v, **_keywords(self._reference, case, inputs)))

    def notes(self) -> list[Message]:
        applying = {
            Note.PREPARED(function=self._function_name): self.copies_inputs,
            Note.OWN_REFERENCE(): self.has_reference,
            Note.REFERENCE_IGNORED(): callable(self._reference) and not self.has_reference,
            Note.TOLERANCE_IGNORED(): self._ignores_tolerance,
            Note.OWN_TOLERANCE(tolerance=f"{self.tolerance:g}"): self.tolerance > 0,
        }
        return [note for note, applies in applying.items() if applies]

    def declines(self, error: NotImplementedError) -> bool:
        # Raised deeper down, it is the toolchain that lacks something, and that is a failure.
        raised_in = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
        return raised_in == self._file or str(error).startswith(_NO_BACKWARD)


def words_of(supports: Iterable[str]) -> set[str]:
    """`("gqa")` is easily written for `("gqa",)`."""
    return {supports} if isinstance(supports, str) else set(supports)


def _keywords(function: Callable[..., Any], case: Case, inputs: Inputs) -> dict[str, Any]:
    keywords: dict[str, Any] = {"causal": case.causal, "scale": case.softmax_scale}
    for name, variant in case.variants.items():
        keywords |= variant.keywords(name, case, inputs.of_variants)
    if case.varlen:
        keywords["cu_seqlens_q"] = inputs.cu_seqlens_q
    if case.varlen and not case.page:
        keywords["cu_seqlens_k"] = inputs.cu_seqlens_k
    if "top_left" in case.features and "align" in _parameters(function):
        keywords["align"] = "top_left"
    return keywords


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except ValueError:  # a function of a native extension
        return {}


def _output(returned: Any) -> Output:
    return Output(*returned[:2]) if isinstance(returned, (tuple, list)) and returned else Output(returned)


def _takes_a_case(function: Any) -> bool:
    """A file may use the name `reference` for something of its own."""
    try:
        inspect.signature(function).bind_partial("q", "k", "v", causal=False, scale=1.0)
    except (TypeError, ValueError):
        return False
    return True


def _tolerance(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, (int, float)) or not 0 <= value <= _LARGEST_TOLERANCE:
        raise ValueError(
            f"TOLERANCE is {value!r:.60}. It is a relative error of at most {_LARGEST_TOLERANCE}, beyond which "
            "almost any output would pass: write a number such as 0.05."
        )
    return float(value)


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


class _ImportWatch:
    """The modules that a kernel brings in, however it reaches them.

    A finder that finds nothing. It sees who asks, and so tells the kernel's imports from the toolchain's.
    """

    def __init__(self) -> None:
        self._foreign = {*map(_package, sys.modules), *sys.stdlib_module_names, *_TOOLCHAIN}
        self._hashes: dict[str, str] = {}
        self._files: dict[str, object] = {}  # as asked for: a module that fails to load leaves no other trace
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> None:
        frame: FrameType | None = sys._getframe(1)
        while frame and "importlib" in _package_of(frame):
            frame = frame.f_back
        if frame and _package_of(frame) in self._foreign and _package(name) not in sys.modules:
            self._foreign.add(_package(name))
        if _package(name) not in self._foreign and (spec := PathFinder.find_spec(name, path)):
            self._files[name] = spec.origin

    def hashes(self, kernel: Path) -> dict[str, str]:
        """Of each Python file loaded so far, by module, other than the kernel's own."""
        loaded = {
            name: getattr(module, "__dict__", {}).get("__file__")
            for name, module in list(sys.modules.items())
            if _package(name) not in self._foreign
        }
        for name, origin in (self._files | loaded).items():
            file = Path(str(origin))
            if name not in self._hashes and file.suffix == ".py" and file != kernel and file.is_file():
                self._hashes[name] = file_hash(file)
        return self._hashes


def _package(module: str) -> str:
    return module.partition(".")[0]


def _package_of(frame: FrameType) -> str:
    return _package(str(frame.f_globals.get("__name__")))


def file_hash(file: Path) -> str:
    """As the fingerprint has it. Empty if the file cannot be read."""
    try:
        return hashlib.sha256(file.read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:16]
    except OSError:
        return ""
