"""The requests that a worker answers about a program and its launches."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from attnbench._backends._base import Unavailable
from attnbench._model import programs
from attnbench._model.launch import Launch
from attnbench._model.profile import Phase
from attnbench._model.programs import Deviation, Ended, Replayed, Watch
from attnbench._model.protocol import Assignment, Loaded
from attnbench._model.result import KernelEvidence, Round
from attnbench._model.wording import Reason
from attnbench._triton import hooks, limits, modes
from attnbench._triton.inspection import identity, recorder
from attnbench._worker import process, proving, timers, without_gpu
from attnbench._worker.device import open_device
from attnbench._worker.operations import Operations
from attnbench._worker.programs import contents, deviation, interpreting, supervisor

if TYPE_CHECKING:
    from attnbench._triton.launches.replay import Replay

Record = dict[str, Any]  # of a `Launch`


class ProgramOperations(Operations):
    """The role "program" runs one. The others replay launches: on the device, in the compiler or in the interpreter."""

    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment)
        self._folders = list(map(Path, assignment.folders))
        self._sources = self._folders[0] / f"sources-{os.getpid()}"

    @hooks.surfacing()
    def load(self) -> Loaded:
        role, target = self._assignment.role, self._assignment.target
        if role != "program" and not identity.is_installed():
            raise Unavailable(Reason.NOT_INSTALLED(package="triton"))
        roles = [role] if role != "program" else ["compile", "interpret"] if target else ["native"]
        with process.phase(Phase.PROVING):
            for each in roles:  # it needs the hooks that our own Triton kernel does
                proving.require(replace(self._assignment, role=each, backend="triton"))
        process.enter_stage("starting")
        if role == "native":
            self._device = open_device(self._assignment.device)
            self._device.start()
        elif role != "program":
            without_gpu.start(role, target)
        elif target and identity.is_installed() and (refusal := modes.target_refusal(target)):
            raise Unavailable(refusal)
        return Loaded("", uses_triton=identity.is_installed())

    @hooks.surfacing()
    def watch(
        self, command: list[str], cwd: str, watch: dict[str, Any], patience_s: float, interpreter_s: float
    ) -> Ended:
        return supervisor.run(command, cwd, self._assignment.device, Watch(**watch), patience_s, interpreter_s)

    @hooks.surfacing()
    def inspect(self, launch: Record) -> KernelEvidence:
        """Compiles it for the device or the target, with none of its values."""
        saved = Launch.from_record(launch)
        process.enter_stage(f"compiling {saved.kernel}")
        try:
            replay = self._replay(saved, modes.COMPILE_DEVICE)
            with process.phase(Phase.COMPILING), recorder.recording(self._ir_folder(saved.case)) as recording:
                compiled = replay() if self._assignment.target else replay.compile()
                recording.add(compiled)
        except Exception as error:
            if self._assignment.target and (limit := limits.limit_of(error)):
                raise Unavailable(Reason.NEEDS_GPU(reason=limit)) from error
            raise
        return _evidence(recording, saved)

    @hooks.surfacing()
    def dump(self, launch: Record, folder: str) -> None:
        from attnbench._worker import explaining

        process.enter_stage("dumping the compiler's passes")
        explaining.dump(self._replay(Launch.from_record(launch), modes.COMPILE_DEVICE), Path(folder))

    @hooks.surfacing()
    def replay(self, launch: Record) -> Replayed:
        saved = Launch.from_record(launch)
        process.enter_stage(f"replaying {saved.kernel}")
        replay = self._filled_replay(saved)
        with process.phase(Phase.COMPILING), recorder.recording(self._ir_folder(saved.case)) as recording:
            replay()
        self._device.synchronize()
        written = contents.save_changed(saved, map(contents.content_of, replay.storages), self._folders[0])
        return Replayed(written, _evidence(recording, saved))

    @hooks.surfacing()
    def interpret_launch(self, launch: Record, seconds: float, sample: bool) -> Replayed:
        saved = Launch.from_record(launch)
        answer = interpreting.interpret(saved, self._inputs(saved), self._sources, seconds, sample=sample)
        written = contents.save_changed(saved, answer.contents, self._folders[0]) if answer.contents else []
        return Replayed(written, None, answer.fault, answer.limit, answer.notes, sample)

    def deviation(
        self, launch: Record, expected: list[str], found: list[str], repeats: list[list[str]], sampled: list[bool]
    ) -> Deviation:
        def load(name: str) -> Any:
            process.enter_stage("comparing outputs")
            return torch.frombuffer(contents.load(name, self._folders), dtype=torch.uint8).to(self._device.torch)

        return deviation.deviation(Launch.from_record(launch), expected, found, repeats, load, sampled)

    @hooks.surfacing()
    def warm(self, case: str, checked_hash: str, memory_fraction: float) -> None:
        self._device.limit_memory(memory_fraction)
        for launch in self._timed(case):
            self._filled_replay(launch)()
        self._device.synchronize()

    @hooks.surfacing()
    def time(self, case: str, checked_hash: str, bursts: int) -> Round:
        self._device.limit_memory(1.0)
        return min((self._round(launch, bursts) for launch in self._timed(case)), key=lambda each: each.typical_us)

    def _round(self, launch: Launch, bursts: int) -> Round:
        process.enter_stage("loading the launch")
        replay = self._filled_replay(launch)
        return timers.take_round(replay, self._device, self._method, bursts, _restoring(replay))

    def _timed(self, case: str) -> list[Launch]:
        file = programs.timed_file(self._folders[0], self._assignment.backend, case)
        return list(map(Launch.from_record, json.loads(file.read_bytes())))

    def _replay(self, launch: Launch, device: Any) -> Replay:
        from attnbench._triton.launches.replay import Replay  # only now is it settled how Triton is imported

        return Replay(launch, device, self._sources)

    def _filled_replay(self, launch: Launch) -> Replay:
        replay = self._replay(launch, self._device.torch)
        replay.fill(self._inputs(launch))
        return replay

    def _inputs(self, launch: Launch) -> list[bytearray]:
        return [contents.load(name, self._folders) for name in launch.inputs]


def _evidence(recording: recorder.Recording, launch: Launch) -> KernelEvidence:
    return replace(recording.evidence()[0], name=launch.kernel, autotuned=launch.autotuned)


def _restoring(replay: Replay) -> Callable[[], None]:
    """Puts back what the launch changes, or an update in place would be timed on other values each time."""
    pairs = zip(replay.storages, replay.launch.outputs, strict=True)
    copies = [(storage, storage.clone()) for storage, output in pairs if output]

    def restore() -> None:
        for storage, copy in copies:
            storage.copy_(copy)

    return restore
