"""One launch as it reaches a kernel, after any autotuning: through Triton's JIT, past it, or from Inductor."""

from __future__ import annotations

import abc
import contextlib
import operator
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from attnbench._model.launch import ANY_GLOBALS, Launch, digest
from attnbench._model.result import KernelEvidence
from attnbench._triton.inspection import artifact, recorder
from attnbench._triton.inspection.artifact import Artifact
from attnbench._triton.launches.signatures import Signatures
from attnbench._triton.launches.values import Encoder, NotPortable

# In a kernel's first IR. The narrowest comes first.
_ROUNDINGS = (
    (r"tt\.fp_to_fp.*-> \S*f8E|tt\.dot_scaled", 2.0**-4),
    (r"\bbf16\b|xbf16\b", 2.0**-8),
    (r"\bf16\b|xf16\b|inputPrecision = tf32\b", 2.0**-11),
    (r"f(32|64)\b", 2.0**-24),
)
_FOLLOWS_ADDRESSES = re.compile(r"tt\.int_to_ptr|tt\.experimental_descriptor|tt\.reinterpret_tensor_descriptor")
_UNORDERED = re.compile(r"tt\.atomic_cas|tt\.atomic_rmw (?!fadd|u?max|u?min)")
# A launch through the JIT would give a small value the narrower type.
_WIDE_TYPES = ("i64", "fp64")


class Call(abc.ABC):
    kernel: Any
    arguments: dict[str, Any]  # those that are not constants

    @abc.abstractmethod
    def run(self) -> Any: ...

    @abc.abstractmethod
    def artifact(self) -> tuple[str, Callable[[], Artifact]]:
        """After it has run: the key of its compiled kernel, and what reads that."""

    @abc.abstractmethod
    def complete(self, launch: Launch, encoder: Encoder) -> None:
        """Adds its config and its grid, once it has run or failed."""

    def encoded(self, launch: Launch) -> Encoder:
        """Adds its source and its arguments."""
        encoder = Encoder()
        encoder.function(self.kernel)
        launch.arguments = encoder.each(self.arguments)
        launch.functions, launch.memory = encoder.functions, encoder.memory
        launch.any_globals = os.environ.get(ANY_GLOBALS, "").lower() in ("1", "true", "on", "yes", "y")
        return encoder


_inspected: dict[str, tuple[float, bool, bool]] = {}


def inspect_code(call: Call, launch: Launch) -> None:
    key, load = call.artifact()
    if key not in _inspected:
        code = next(iter(load().stages.values()), "")
        rounding = next((unit for pattern, unit in _ROUNDINGS if re.search(pattern, code)), 0.0)
        _inspected[key] = rounding, bool(_UNORDERED.search(code)), bool(_FOLLOWS_ADDRESSES.search(code))
    launch.rounding, launch.unordered, follows_addresses = _inspected[key]
    if follows_addresses:
        launch.unreplayable = "it follows addresses that are held in tensors or integers"


def evidence_of(call: Call, launch: Launch) -> KernelEvidence:
    return replace(recorder.measured(*call.artifact()), name=launch.kernel, autotuned=launch.autotuned)


class JitCall(Call):
    def __init__(self, kernel: Any, given: Mapping[str, Any], grid: Any, launch: Callable[[Any], Any]) -> None:
        """`given` has arguments and options by name. `launch` takes the grid, and returns the compiled kernel."""
        self.kernel, self._grid, self._launch = kernel, grid, launch
        parameters = kernel.signature.parameters
        self._given = {name: each.default for name, each in parameters.items() if each.default is not each.empty}
        self._given |= given
        self._constants = {each.name for each in kernel.params if each.is_constexpr}
        self.arguments = {name: self._given[name] for name in parameters if name in self._given}
        self.arguments = {name: value for name, value in self.arguments.items() if name not in self._constants}
        self.compiled: Any = None

    def run(self) -> Any:
        self.compiled = self._launch(self._remembering if callable(self._grid) else self._grid)
        return self.compiled

    def _remembering(self, named: Mapping[str, Any]) -> Any:
        self._grid = self._grid(named)
        return self._grid

    def artifact(self) -> tuple[str, Callable[[], Artifact]]:
        compiled = self.compiled.result() if hasattr(self.compiled, "result") else self.compiled  # compiled aside
        return compiled.hash, lambda: artifact.of_compiled(compiled)

    def complete(self, launch: Launch, encoder: Encoder) -> None:
        rest = {name: value for name, value in self._given.items() if name not in self.arguments}
        launch.constants = encoder.each({name: value for name, value in rest.items() if name in self._constants})
        options = {name: value for name, value in rest.items() if name not in self._constants and value is not None}
        # An autotuner passes every option that its release knows, and 3.2's are unknown to the others.
        launch.options = encoder.each({name: value for name, value in options.items() if not _is_unset(name, value)})
        with contextlib.suppress(Exception):  # the launch has failed, and may have for this
            grid = self._grid(self._given) if callable(self._grid) else self._grid
            launch.grid = list(map(operator.index, tuple(grid)[:3]))


def _is_unset(option: str, value: Any) -> bool:
    of_3_2 = ("num_buffers_warp_spec", "num_consumer_groups", "reg_dec_producer", "reg_inc_consumer")
    return option in of_3_2 and not value


class InductorCall(Call):
    def __init__(self, tuner: Any, args: tuple[Any, ...], launch: Callable[[], Any]) -> None:
        self._tuner, self._args, self._launch = tuner, args, launch
        # One that came from another process or from a cache has lost its globals.
        reload = getattr(tuner, "_reload_kernel", None)
        self.kernel = reload().fn if tuner.fn.fn is None and reload else tuner.fn
        self.arguments = dict(zip(_passed_by_inductor(tuner), args, strict=False))

    def run(self) -> Any:
        return self._launch()

    def artifact(self) -> tuple[str, Callable[[], Artifact]]:
        return recorder.inductor_kernel(self._tuner)

    def complete(self, launch: Launch, encoder: Encoder) -> None:
        tuner = self._tuner
        if not (tuner.launchers and hasattr(tuner, "_create_compile_options")):
            raise NotPortable("this torch does not tell how Inductor compiled it")
        config = tuner.launchers[0].config
        meta = tuner._create_compile_meta(config)
        if any(str(kind).startswith(("tensordesc", "nvTmaDesc")) for kind in meta["signature"].values()):
            raise NotPortable("Inductor makes its TMA descriptors on the host")
        fixed = {name: value for name, value in meta["constants"].items() if name in self.kernel.arg_names}
        launch.constants = encoder.each({name: value for name, value in fixed.items() if name not in self.arguments})
        launch.options = encoder.each(tuner._create_compile_options(config, meta))
        launch.grid = list(map(operator.index, tuner._interpret_args_grid(self._args, config)[1]))
        launch.generated, launch.autotuned = True, len(getattr(tuner, "compile_results", ())) > 1
        if not launch.functions:  # it could not be saved
            return
        # So that the JIT assumes no more of the arguments than Inductor did.
        hinted = {self.kernel.arg_names[path[0]] for path, hints in meta["configs"][0].items() if hints}
        function = launch.functions[0]
        function.options["do_not_specialize"] = [name for name in self.arguments if name not in {*hinted, *fixed}]
        function.types = {name: kind for name, kind in meta["signature"].items() if kind in _WIDE_TYPES}


def _passed_by_inductor(tuner: Any) -> list[str]:
    """The grid of a template may follow these."""
    constants = {tuner.fn.arg_names[index] for index in tuner.fn.constexprs}
    return [name for name in tuner.triton_meta["signature"] if name not in constants]


def of_inductor(tuner: Any) -> tuple[str, Signatures]:
    """The kernel's name, less the number that says where in the graph it came."""
    name = str(tuner.inductor_meta.get("kernel_name") or tuner.fn.__name__)
    body = tuner.fn.src.replace(name, "").replace(tuner.fn.__name__, "")
    fixed = sorted((str(key), str(value)) for key, value in tuner.triton_meta.get("constants", {}).items())
    return re.sub(r"_\d+$", "", name), Signatures(_passed_by_inductor(tuner), set(), set(), digest([body, fixed]))
