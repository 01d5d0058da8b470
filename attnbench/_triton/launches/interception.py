"""Hooks that see every launch of a process. A launch like an earlier one is only counted, which takes microseconds."""

from __future__ import annotations

import abc
import functools
import os
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

import triton

from attnbench._model.launch import digest
from attnbench._model.program_case import with_decisions
from attnbench._triton import hooks
from attnbench._triton.launches import calls, signatures
from attnbench._triton.launches.calls import Call, InductorCall, JitCall
from attnbench._triton.launches.keys import Keys
from attnbench._triton.launches.signatures import Signatures

HOOK = "the watch on a program's launches"
# Further shapes of one kernel share a cell for each set of constants, or a decoding loop would have no end of cells.
MAX_SHAPES = 100
_MAX_KEYS = 4096


@dataclass(eq=False)
class Cell:
    kernel: str
    case: str
    slot: int
    settled: bool = False  # nothing more is wanted of its launches than their number
    described: bool = False
    tries: int = 0  # at saving a launch that changes a tensor


class Observer(abc.ABC):
    counts: Any  # by slot

    @abc.abstractmethod
    def cell(self, kernel: str, case: str) -> Cell: ...

    @abc.abstractmethod
    def around(self, cell: Cell, launch: Callable[[], Any]) -> Any:
        """Makes a launch of a cell that is not settled, with all its autotuning."""

    @abc.abstractmethod
    def before_tuning(self, arguments: Iterable[Any]) -> None:
        """An autotuner's trials may be about to write to these."""

    @abc.abstractmethod
    def make(self, cell: Cell, call: Call, *, autotuned: bool) -> Any:
        """Makes the launch that counts, inside `around`."""

    @abc.abstractmethod
    def failed(self, cell: Cell, kernel: Any, error: Exception) -> None: ...

    @abc.abstractmethod
    def busy(self) -> None: ...


@dataclass
class _Kernel:
    name: str
    signatures: Signatures
    keys: Keys
    heuristics: list[tuple[str, Callable[[dict[str, Any]], Any]]]
    cells: dict[Hashable, Cell] = field(default_factory=dict)
    cases: set[str] = field(default_factory=set)

    def decided(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Hashable, ...]:
        """By its heuristics, which can make a constant of a value that the signature leaves out."""
        given, decisions = dict(zip(self.signatures.names, args, strict=False)) | kwargs, []
        for name, decide in self.heuristics:
            try:
                given[name] = decide(given)
            except Exception:  # noqa: BLE001 (it reads an autotuner's pick, or the launch will raise the same)
                continue
            decisions.append(self.signatures.reader(name)(given[name]))
        return tuple(decisions)


@dataclass(slots=True)
class _Thread:
    cell: Cell | None = None  # whose launch is under way
    autotuned: bool = False
    trial: bool = False


class _Threads(threading.local):
    def __init__(self) -> None:
        self.state = _Thread()  # one look-up for a launch, since each is slow


class Interception:
    def __init__(self, observer: Observer) -> None:
        self._observer, self._threads = observer, _Threads()
        # By id, since a kernel is hashed by its source, and an attribute of ours would be pickled with it.
        self._kernels: dict[int, _Kernel] = {}
        self._compiled: dict[int, tuple[Any, dict[str, Any]]] = {}
        os.register_at_fork(after_in_child=self._kernels.clear)

    @property
    def _thread(self) -> _Thread:
        return self._threads.state

    @property
    def inside(self) -> bool:
        return self._thread.cell is not None or self._thread.trial

    def install(self) -> None:
        with hooks.ours(HOOK):
            runtime = triton.runtime
            runtime.JITFunction.run = self._watched(runtime.JITFunction.run, self._through_jit)
            runtime.Autotuner.run = self._watched(runtime.Autotuner.run, self._through_autotuner)
            runtime.Heuristics.run = self._watched(runtime.Heuristics.run, _pass_on)
            hooks.wrap(runtime.Autotuner, "_bench", self._trial)
            hooks.wrap(triton.compiler.CompiledKernel, "__getitem__", self._launcher)

    def install_in_inductor(self, module: Any) -> None:
        with hooks.ours(HOOK):
            module.CachingAutotuner.run = self._watched(module.CachingAutotuner.run, self._through_inductor)
            hooks.wrap(module.CachingAutotuner, "_precompile_config", self._trial)

    def _watched(self, original: Any, through: Callable[..., Any]) -> Any:
        """A launch passes through several such layers. The outermost has it as the host code made it, and counts it."""
        threads, kernels, observer = self._threads, self._kernels, self._observer

        @functools.wraps(original)
        def run(layer: Any, /, *args: Any, **kwargs: Any) -> Any:
            thread = threads.state
            cell = thread.cell
            if thread.trial or (cell is not None and cell.settled):
                return original(layer, *args, **kwargs)
            if kwargs.get("warmup"):
                return self._remembered(layer, args, kwargs, self._trial(original, layer, *args, **kwargs))
            if cell is not None:
                return through(cell, original, layer, args, kwargs)
            kernel = kernels.get(id(layer)) or self._kernel(layer)
            key = kernel.keys.of_like_types(args, kwargs) or kernel.keys.of_other_types(args, kwargs)
            if kernel.heuristics:
                key = key, kernel.decided(args, kwargs)
            cell = thread.cell = kernel.cells.get(key) or self._cell(kernel, key, args, kwargs)
            observer.counts[cell.slot] += 1
            try:
                if cell.settled:
                    return original(layer, *args, **kwargs)
                thread.autotuned = False
                return observer.around(cell, functools.partial(through, cell, original, layer, args, kwargs))
            except Exception as error:
                observer.failed(cell, _function_of(layer), error)
                raise
            finally:
                thread.cell = None

        return run

    def _kernel(self, layer: Any) -> _Kernel:
        with hooks.ours(HOOK):
            function = _function_of(layer)
            if hasattr(layer, "inductor_meta"):
                name, reader = calls.of_inductor(layer)
            else:
                name, reader = function.fn.__name__, signatures.of_kernel(function)
            self._kernels[id(layer)] = _Kernel(name, reader, Keys(reader), signatures.heuristics_of(layer))
            weakref.finalize(layer, self._kernels.pop, id(layer), None)
            return self._kernels[id(layer)]

    def _cell(self, kernel: _Kernel, key: Hashable, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Cell:
        with hooks.ours(HOOK):
            decisions = digest(repr(kernel.decided(args, kwargs))) if kernel.heuristics else ""
            case = with_decisions(kernel.signatures.case(args, kwargs), decisions)
            if len(kernel.cases) < MAX_SHAPES:
                kernel.cases.add(case)
            elif case not in kernel.cases:
                case = with_decisions(kernel.signatures.case(args, kwargs, any_shape=True), decisions)
        if len(kernel.cells) >= _MAX_KEYS:
            kernel.cells.clear()
        kernel.cells[key] = self._observer.cell(kernel.name, case)
        return kernel.cells[key]

    def _trial(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Of an autotuner, or a compilation with no launch."""
        thread = self._thread
        if not (thread.cell and thread.cell.settled):
            self._observer.busy()
        before, thread.trial, thread.autotuned = thread.trial, True, True
        try:
            return original(*args, **kwargs)
        finally:
            thread.trial = before

    def _through_autotuner(self, cell: Cell, original: Any, tuner: Any, args: Any, kwargs: Any) -> Any:
        if len(tuner.configs) > 1:
            self._thread.autotuned = True
            self._observer.before_tuning([*args, *kwargs.values()])
        return original(tuner, *args, **kwargs)

    def _through_jit(self, cell: Cell, original: Any, kernel: Any, args: Any, kwargs: Any) -> Any:
        def launch(grid: Any) -> Any:
            return original(kernel, *args, **kwargs | {"grid": grid})

        call = JitCall(kernel, _by_name(kernel, args, kwargs), kwargs["grid"], launch)
        return self._remembered(kernel, args, kwargs, self._observer.make(cell, call, autotuned=self._thread.autotuned))

    def _through_inductor(self, cell: Cell, original: Any, tuner: Any, args: Any, kwargs: Any) -> Any:
        with hooks.ours(HOOK):
            call = InductorCall(tuner, args, lambda: self._trial(original, tuner, *args, **kwargs))
        return self._observer.make(cell, call, autotuned=False)

    def _remembered(self, kernel: Any, args: Any, kwargs: Any, compiled: Any) -> Any:
        """Host code may keep the compiled kernel, and launch it past the JIT."""
        is_new = isinstance(compiled, triton.compiler.CompiledKernel) and id(compiled) not in self._compiled
        if is_new and isinstance(kernel, triton.runtime.JITFunction):
            variable = {each.name for each in kernel.params if not each.is_constexpr}
            fixed = {name: value for name, value in _by_name(kernel, args, kwargs).items() if name not in variable}
            self._compiled[id(compiled)] = weakref.ref(kernel), fixed
            weakref.finalize(compiled, self._compiled.pop, id(compiled), None)
        return compiled

    def _launcher(self, original: Any, compiled: Any, grid: Any) -> Any:
        run = original(compiled, grid)
        reference, fixed = self._compiled.get(id(compiled), (lambda: None, {}))
        if (kernel := reference()) is None:
            return run

        def launch(*args: Any, **options: Any) -> None:
            def past_jit(*_: Any, **__: Any) -> Any:
                run(*args, **options)
                return compiled

            # From 3.3 the constants are passed again, and ignored.
            names = [each.name for each in kernel.params if len(args) == len(kernel.params) or not each.is_constexpr]
            given = dict(zip(names, args, strict=False)) | fixed
            self._watched(past_jit, self._through_jit)(kernel, **given, grid=grid)

        return launch


def _pass_on(cell: Cell, original: Any, layer: Any, args: Any, kwargs: Any) -> Any:
    return original(layer, *args, **kwargs)


def _function_of(layer: Any) -> Any:
    while not isinstance(layer, triton.runtime.JITFunction):
        layer = layer.fn
    return layer


def _by_name(kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    named = {name: value for name, value in kwargs.items() if name not in signatures.OF_THE_LAUNCH}
    return dict(zip(kernel.arg_names, args, strict=False)) | named
