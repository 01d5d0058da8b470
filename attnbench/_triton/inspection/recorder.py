"""Which Triton kernels a call launches, on a GPU or without one.

Triton's own launch hooks are not used: Inductor gives up its static launcher when one is set, which would change what
is timed afterwards.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from attnbench._model.result import KernelEvidence
from attnbench._triton import hooks, limits
from attnbench._triton.hooks import wrap
from attnbench._triton.inspection import artifact, assembler, durations, identity
from attnbench._triton.inspection.artifact import Artifact

HOOK, INDUCTOR_HOOK = "the launch recorder", "the recorder's Inductor hook"

# By Triton's cache key. A worker launches the same few kernels for case after case.
_measured: dict[str, KernelEvidence] = {}


class Recording:
    def __init__(self, keep_ir: Path | None) -> None:
        self.launches = 0  # attempted, whether or not they compiled; an autotuner's trials are left out
        self.failures: list[Exception] = []  # of those launches
        self.names: list[str] = []  # of the functions that were launched, as the interpreter knows them too
        self._keep_ir = keep_ir
        self._kernels: dict[str, tuple[Callable[[], Artifact], bool]] = {}
        self._inside: Counter[str] = Counter()

    def evidence(self) -> list[KernelEvidence]:
        """One entry for each distinct kernel, in the order of launch. It may be asked for after the block."""
        found: list[KernelEvidence] = []
        for key, (load, autotuned) in self._kernels.items():
            with hooks.ours("the compile evidence"):
                found.append(replace(measured(key, load), autotuned=autotuned))
                if self._keep_ir:
                    name = found[-1].name
                    count = sum(each.name == name for each in found)
                    artifact.write_ir(load(), self._keep_ir, name if count == 1 else f"{name}.{count}")
        return found

    def add(self, kernel: Any) -> None:
        """A compiled one, which need not have been launched."""
        self._kernels[kernel.hash] = (lambda: artifact.of_compiled(kernel), bool(self._inside["autotuner"]))

    def _within(self, scope: str, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        """One launch passes through several of the wrapped layers, and only the outermost counts it."""
        outermost = not any(self._inside.values())
        self.launches += outermost
        self._inside[scope] += 1
        try:
            return original(*args, **kwargs)
        except Exception as error:
            if outermost:
                self.failures.append(error)
            raise
        finally:
            self._inside[scope] -= 1

    def _on_run(self, original: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        returned = self._within("launch", original, function, *args, **kwargs)
        with hooks.ours(HOOK):
            if not kwargs.get("warmup") and function.fn.__name__ not in self.names:
                self.names.append(function.fn.__name__)
        return returned

    def _on_autotuner(self, original: Any, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        with hooks.ours(HOOK):
            scope = "autotuner" if len(tuner.configs) > 1 else "launch"
        return self._within(scope, original, tuner, *args, **kwargs)

    def _on_launch(self, original: Any, kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Every launch of a compiled kernel asks it for its metadata, also one that bypasses the JIT."""
        if not self._inside["trial"] and not self._inside["inductor"]:
            with hooks.ours(HOOK):
                self.add(kernel)
        return self._within("launch", original, kernel, *args, **kwargs)

    def _on_inductor(self, original: Any, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = self._within("inductor", original, tuner, *args, **kwargs)
        with hooks.ours(INDUCTOR_HOOK):
            key, load = inductor_kernel(tuner)
            self._kernels[key] = (load, len(getattr(tuner, "compile_results", ())) > 1)
        return result

    def _hooks(self) -> Iterator[tuple[Any, str, Callable[..., Any]]]:
        import triton

        yield triton.runtime.JITFunction, "run", self._on_run
        yield triton.runtime.Autotuner, "run", self._on_autotuner
        yield triton.runtime.Autotuner, "_bench", functools.partial(self._within, "trial")
        yield triton.compiler.CompiledKernel, "launch_metadata", self._on_launch
        if interpreter := sys.modules.get("triton.runtime.interpreter"):
            yield interpreter.GridExecutor, "__call__", functools.partial(self._within, "launch")
        if "torch._dynamo" in sys.modules:  # importing it takes seconds, and without it nothing is compiled by Inductor
            inductor = importlib.import_module("torch._inductor.runtime.triton_heuristics")
            yield inductor.CachingAutotuner, "run", self._on_inductor


@contextlib.contextmanager
def recording(keep_ir: Path | None = None) -> Iterator[Recording]:
    """Watches every thread, since a backward pass launches from autograd's own. No hook outlives the block."""
    record = Recording(keep_ir)
    limits.begin_call()
    with contextlib.ExitStack() as undo:
        with hooks.ours(HOOK):
            if identity.is_installed():
                undo.enter_context(assembler.keeping_logs())
                undo.enter_context(durations.keeping())
                for owner, name, wrapper in record._hooks():
                    undo.callback(wrap(owner, name, wrapper))
        yield record


def measured(key: str, load: Callable[[], Artifact]) -> KernelEvidence:
    if key not in _measured:
        _measured[key] = _measure(load())
    return _measured[key]


def _measure(compiled: Artifact) -> KernelEvidence:
    evidence = artifact.evidence_of(compiled)
    evidence.compile_s = durations.seconds_of(compiled.binary)
    if "ptx" in compiled.stages:
        with hooks.ours(assembler.HOOK):
            log = assembler.log_of(compiled)
        evidence.registers = assembler.registers(log)
        evidence.spill_bytes = assembler.spill_bytes(log)
        evidence.notes = assembler.notes(log)
    return evidence


def inductor_kernel(tuner: Any) -> tuple[str, Callable[[], Artifact]]:
    launcher = tuner.launchers[0]  # after a launch, the only one left
    config = _inductor_config(tuner, launcher)
    if not hasattr(launcher, "cache_hash"):  # an older torch, whose launcher keeps Triton's kernel
        kernel = launcher.__globals__["bin"]
        return kernel.hash, lambda: replace(artifact.of_compiled(kernel), constants=config)
    from torch._inductor.runtime.runtime_utils import cache_dir, triton_cache_dir

    folder = Path(triton_cache_dir(tuner.device_props.index or 0), launcher.cache_hash)
    if not folder.is_dir():  # with force_disable_caches, each compilation has a cache of its own inside Inductor's
        folder = next(Path(cache_dir()).glob(f"*/triton/**/{launcher.cache_hash}"), folder)
    return launcher.cache_hash, functools.partial(artifact.of_cache_folder, folder, config)


def _inductor_config(tuner: Any, launcher: Any) -> dict[str, Any]:
    """A template such as FlexAttention's has its tile sizes written into its source, among many other settings."""
    settings = tuner.inductor_meta.get("config_args") or {}
    return {**{name: value for name, value in settings.items() if name.startswith("BLOCK_")}, **launcher.config.kwargs}
