"""For `explain`: records the launches of one attention case, and dumps the passes of one launch."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import triton

from attnbench._model import recording
from attnbench._model.launch import Launch
from attnbench._model.programs import Watch
from attnbench._model.protocol import plain
from attnbench._model.recording import Recorded
from attnbench._triton import hooks
from attnbench._triton.inspection import artifact
from attnbench._triton.launches import calls, signatures
from attnbench._triton.launches.calls import Call, JitCall
from attnbench._triton.launches.interception import Cell, Interception, Observer
from attnbench._triton.launches.replay import Replay
from attnbench._triton.launches.values import Encoder, NotPortable
from attnbench._worker import checks, process
from attnbench._worker.programs import contents
from attnbench._worker.trial import Trial

HOOK = "the record of a case's launches"


def record(trial: Trial, watch: Watch) -> None:
    """Its hooks stay, so the process serves for nothing else. With no target, the launches' tensors are saved too."""
    observer = _Recorder(watch)
    with hooks.ours(HOOK):
        interception = Interception(observer)
        interception.install()
        if "torch._dynamo" in sys.modules:
            interception.install_in_inductor(importlib.import_module("torch._inductor.runtime.triton_heuristics"))
        hooks.wrap(triton.runtime.Autotuner, "_bench", observer.on_trial)
        hooks.wrap(triton.runtime.JITFunction, "run", observer.on_run)
    process.enter_stage("recording the launches")
    if not watch.target:
        # Autotuners settle on other inputs, so that no output holds the right answer before its launch.
        trial.fill(checks.SEED + 1)
        trial.timed_call()()
        trial.fill(checks.SEED)
        observer.keep_tensors()
    call = trial.timed_call()
    call()  # with all that only a first call launches
    observer.counts.clear()
    call()
    observer.save()


class _Recorder(Observer):
    def __init__(self, watch: Watch) -> None:
        self.counts: Counter[int] = Counter()
        self._watch, self._with_tensors, self._trying = watch, False, False
        self._cells: dict[tuple[str, str], Cell] = {}
        self._recorded: dict[Cell, Recorded] = {}
        self._tried: list[Launch] | None = None  # by the autotuner of the launch that is being recorded

    def keep_tensors(self) -> None:
        self._with_tensors = True
        for cell in self._cells.values():
            cell.settled = False

    def save(self) -> None:
        for cell, each in self._recorded.items():
            each.launch.count = self.counts[cell.slot]
        text = json.dumps(plain(list(self._recorded.values())))
        Path(self._watch.folder, recording.LAUNCHES_FILE).write_text(text, encoding="utf-8")

    def cell(self, kernel: str, case: str) -> Cell:
        return self._cells.setdefault((kernel, case), Cell(kernel, case, len(self._cells)))

    def around(self, cell: Cell, launch: Callable[[], Any]) -> Any:
        tried = self._tried = self._recorded[cell].others if cell in self._recorded else []
        try:
            return launch()
        except Exception:
            if tried and cell not in self._recorded:  # no config could be compiled
                self._recorded[cell] = Recorded(replace(tried[-1], kernel=cell.kernel, case=cell.case))
                self.save()
            raise
        finally:
            self._tried = None

    def before_tuning(self, arguments: Iterable[Any]) -> None:
        pass

    def busy(self) -> None:
        process.enter_stage("autotuning")

    def failed(self, cell: Cell, kernel: Any, error: Exception) -> None:
        pass

    def on_trial(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._trying = True
        return original(*args, **kwargs)

    def on_run(self, original: Any, kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_trial, self._trying = self._trying, False  # a trial launches many times
        if is_trial and self._tried is not None:
            launch = Launch("", "")
            named = {name: value for name, value in kwargs.items() if name not in signatures.OF_THE_LAUNCH}
            call = JitCall(kernel, dict(zip(kernel.arg_names, args, strict=False)) | named, kwargs["grid"], repr)
            with hooks.ours(HOOK), contextlib.suppress(NotPortable):
                call.complete(launch, call.encoded(launch))
                self._tried.append(launch)
        return original(kernel, *args, **kwargs)

    def make(self, cell: Cell, call: Call, *, autotuned: bool) -> Any:
        launch, encoder = Launch(cell.kernel, cell.case, autotuned=autotuned), Encoder()
        recorded = self._recorded[cell] = Recorded(launch, others=self._tried or [])
        with hooks.ours(HOOK), _if_portable(launch):
            encoder = call.encoded(launch)
            if isinstance(call, JitCall):  # now, since the compiler may kill the process
                call.complete(launch, encoder)
            if self._with_tensors:
                contents.save_inputs(launch, encoder.storages, self._watch)
        self.save()
        returned = call.run()
        with hooks.ours(HOOK):
            with _if_portable(launch):
                calls.inspect_code(call, launch)
                call.complete(launch, encoder)
            if self._with_tensors and not launch.unreplayable:
                contents.save_outputs(launch, map(contents.content_of, encoder.storages), self._watch)
            recorded.evidence = calls.evidence_of(call, launch)
        cell.settled = True
        self.save()
        return returned


@contextlib.contextmanager
def _if_portable(launch: Launch) -> Iterator[None]:
    try:
        yield
    except NotPortable as error:
        launch.functions, launch.unreplayable = [], str(error)


def dump(replay: Replay, folder: Path) -> None:
    """In a process that has not compiled this launch before."""
    os.environ.update(MLIR_ENABLE_DUMP="1", TRITON_ALWAYS_COMPILE="1")
    os.environ.pop("MLIR_DUMP_PATH", None)
    shown = os.dup(2)
    with (folder / recording.PASSES_FILE).open("wb") as file:
        os.dup2(file.fileno(), 2)
        try:
            compiled = replay.compile()
        finally:
            os.dup2(shown, 2)
            os.close(shown)
    (folder / recording.BINARY_FILE).write_bytes(artifact.of_compiled(compiled).binary)
