"""One environment of a run: its worker, what it turned out to load, and its results."""

from __future__ import annotations

import contextlib
import datetime
import functools
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import asdict, replace
from pathlib import Path

from packaging.version import InvalidVersion, Version

import attnbench
from attnbench import _privacy as privacy
from attnbench._cache import digest
from attnbench._envs.environment import Environment, Promise
from attnbench._errors import ExecutionError
from attnbench._model.message import Message
from attnbench._model.profile import Phase
from attnbench._model.program_case import PROGRAM
from attnbench._model.protocol import Assignment, Failed, Probe, Reads
from attnbench._model.result import Status
from attnbench._model.run import Flags, Run
from attnbench._model.storage import structure
from attnbench._model.toolchain import Fingerprint
from attnbench._runner.connections.fork_server import ForkServer, how_to_add
from attnbench._runner.connections.inductor_server import InductorServer
from attnbench._runner.connections.worker import Worker, value_of
from attnbench._runner.connections.worker_process import Outcome, WorkerProcess
from attnbench._runner.guards import faults, overlay_use
from attnbench._runner.guards.edits import EditWatch
from attnbench._runner.guards.machine import Machine
from attnbench._runner.guards.overlay_use import OverlayUse
from attnbench._runner.guards.proofs import Proofs
from attnbench._runner.guards.scratch import Scratch
from attnbench._runner.profiling import Span, ending_now
from attnbench._runner.run_writer import RunWriter
from attnbench._runner.transports import hosts
from attnbench._suites import plugins
from attnbench._suites.kernel_files import KernelFile
from attnbench._suites.programs import DEFAULT_MAX_BYTES, Program, scratch_dir
from attnbench._suites.selection import DEFAULT_TARGET, DEFAULT_TIMEOUT_S, Selection

PROBE_TIMEOUT_S = 300


class Side:
    probe: Probe
    writer: RunWriter

    def __init__(self, index: int, environment: Environment, selection: Selection) -> None:
        environment = selection.base.for_side(environment, index) if selection.base else environment
        self.environment, self._selection, self._index = hosts.pinned(environment), selection, index
        self.kernels: dict[str, KernelFile] = {kernel.name: kernel.file_for(index) for kernel in selection.kernels}
        others = {name: plugins.staged(name) for name in selection.plugin_names}
        self.kernels |= others
        self.spans: list[Span] = []
        # What watching a program showed, before there was a run to put it in.
        self.notes: list[Message] = []
        self.sources: dict[str, str] = (
            {PROGRAM: selection.base.versions[index]} if selection.base and selection.program else {}
        )
        self._reads: dict[str, Reads] = {}
        self._overlays: dict[str, set[str]] = {}  # the folders that each backend loaded something from
        self._unloadable: set[str] = set()
        self._modules_lock = threading.Lock()
        self._edits = EditWatch(self.kernels.values(), sees_workers_files=not environment.image)
        self.overlay_use = OverlayUse(environment)
        self.proofs = Proofs(self.worker)
        self._scratch = Scratch(environment)
        readable = [file.root for file in self.kernels.values()]
        readable += [folder for file in others.values() for folder in plugins.linked(file)]
        readable += self._scratch.readable
        writable = [*self._scratch.writable, *filter(None, [selection.keep_ir])]
        readable += [selection.base.tree.parent] if selection.base else []
        if program := selection.program:
            readable += [program.capture.folder] if program.capture else []
            writable += [scratch_dir(), *([program.folder] if program.command else [])]
        cpu_only = selection.wanted_device == "cpu"
        connect = functools.partial(hosts.connect, self.environment, readable, writable, cpu_only=cpu_only)
        self.fork_server = ForkServer(environment, connect)
        self._inductor = InductorServer(ForkServer(environment, connect))

    @property
    def gpu(self) -> bool:
        return self.probe.device != "cpu"

    @property
    def is_baseline(self) -> bool:
        return not self._index

    @property
    def compile_cache(self) -> Path:
        return self._scratch.current.cache

    def open(self) -> None:
        """Starts the worker, and holds what it loads against what the environment promised."""
        started = time.monotonic()
        target = next(iter(self._selection.targets), DEFAULT_TARGET)
        if not self.environment.image:  # which has limits of its own
            faults.require_usable_limits()
        self._inductor.expect(self._selection)
        assignment = Assignment(self._selection.wanted_device, target=target, overlays=self.overlay_use.expected)
        process = WorkerProcess(self.fork_server, assignment)
        process.send("probe", PROBE_TIMEOUT_S, {"modules": list(self.environment.promises)})
        wanted = self._selection.wanted_device
        cases = [] if self._selection.program else self._selection.planned_cases(gpu=wanted != "cpu")
        backward = any(case.backward for case in cases)
        # It and the probe take seconds each, and so run side by side.
        self.fork_server.send(op="preload", device=wanted, backward=backward)
        outcome = process.outcome()
        faults.require_no_sign(outcome.words)
        try:
            answer = value_of(outcome)
        except Failed as error:
            raise ExecutionError(f"Cannot run in {self.environment.name}: {error.failure.reason}.") from None
        process.stop()
        self.probe = structure(answer, Probe)
        for module, promise in self.environment.promises.items():
            self._require_kept(module, promise)
        self._observe(outcome)
        self._scratch.open(self._toolchain())
        self._machine = Machine(self.environment, self.probe.fingerprint, self._scratch)
        self.fork_server.send(op="preload", device=self.probe.device, backward=backward)
        self.spans = [ending_now({Phase.STARTING: time.monotonic() - started})]

    def stop_workers(self) -> None:
        """For good."""
        self.fork_server.close()
        self._inductor.fork_server.close()

    def close(self) -> None:
        self.stop_workers()
        self._scratch.close()

    def update_run(self) -> None:
        """With what the guards have seen."""
        run = self.writer.run
        run.overlays_loaded = sorted({*run.overlays_loaded, *self.overlay_use.loaded})
        for note in self._scratch.notes:
            self.writer.note(note)

    def _observe(self, outcome: Outcome, backend: str = "") -> None:
        self.spans.append(ending_now(outcome.seconds, backend))
        self._edits.require_unedited(outcome.usage.files)
        self.overlay_use.observe(outcome.usage)
        with self._modules_lock:
            self._reads[backend] = self.reads_of(backend).joined(outcome.usage.reads)
            self._overlays[backend] = self._overlays.get(backend, set()).union(outcome.usage.overlays)
        if outcome.failure and outcome.failure.missing_module:
            outcome.failure.notes.append(Message(how_to_add(outcome.failure.missing_module, self.environment)))

    def begin(self, run: Run, path: Path | None) -> None:
        self.writer = RunWriter(run, path)
        self.writer.save()

    def new_run(self, backends: list[str], comparison: str, earlier: Run | None = None) -> Run:
        """The backends whose versions `earlier` holds are loaded, since only that shows what they are now."""
        selection, method, program = self._selection, self._selection.method, self._selection.program or Program()
        run = Run(
            self.fingerprint(backends),
            method=method if self.gpu else replace(method, timer="wall", sustained=False, warm_l2=False),
            created=datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),
            attnbench=attnbench.__version__,
            comparison=comparison,
            complete=False,
            notes=list(dict.fromkeys(self.notes)),
            flags=Flags(
                device="" if selection.device == "auto" or not self.gpu else selection.device,
                timeout_s=0.0 if selection.timeout_s == DEFAULT_TIMEOUT_S else selection.timeout_s,
                rounds=selection.rounds,
                command=tuple(map(privacy.shareable, program.command)),
                capture=privacy.shareable(str(program.capture.folder)) if program.capture else "",
                max_bytes=0 if program.max_bytes == DEFAULT_MAX_BYTES else program.max_bytes,
                base=selection.base.ref if selection.base and self.is_baseline else "",
                full_shape=selection.full_shape,
                sanitize=selection.sanitize,
            ),
            kernel_arguments={each.name: privacy.shareable(each.argument) for each in self._selection.kernels},
        )
        for name in earlier.environment.backends.keys() & backends if earlier else ():
            worker = self.worker(name)
            with contextlib.suppress(Failed):  # as does one that can only be compiled here
                run.environment.backends[name] = worker.load().version
            worker.stop()
        if earlier:
            modules = earlier.environment.kernel_modules
            run.environment.kernel_modules = {name: self._reloaded(name, old) for name, old in modules.items()}
        return run

    def is_users(self, backend: str) -> bool:
        return backend in self.kernels and bool(self.kernels[backend].function)

    def note_modules(self, backend: str, worker: Worker) -> None:
        """Adds to the fingerprint what a user's kernel has loaded in this worker."""
        if self.is_users(backend):
            self.add_modules(backend, self._modules_in(backend, worker))

    def reads_of(self, backend: str) -> Reads:
        return self._reads.get(backend, Reads())

    def overlays_of(self, backend: str) -> list[str]:
        """The modules of the overlays that it used."""
        return [name for site in self._overlays.get(backend, ()) for name in self.overlay_use.expected.get(site, ())]

    def add_modules(self, backend: str, hashes: dict[str, str]) -> None:
        if hashes:
            seen = self.writer.run.environment
            with self._modules_lock:  # and a new dict, since another thread may be saving the old one
                seen.kernel_modules = seen.kernel_modules | {backend: hashes | seen.kernel_modules.get(backend, {})}

    def _reloaded(self, backend: str, earlier: dict[str, str]) -> dict[str, str]:
        if not self.is_users(backend):
            return earlier
        worker = self.worker(backend)
        hashes = self._modules_in(backend, worker)
        worker.stop()
        return earlier | hashes

    def _modules_in(self, backend: str, worker: Worker) -> dict[str, str]:
        try:
            return dict(worker.ask("modules"))
        except Failed as error:  # its cells report that
            if error.failure.status is not Status.ERROR or backend in self._unloadable:
                return {}
        self._unloadable.add(backend)
        spare = self.worker(backend)
        try:
            return dict(spare.request("modules_tried", self._selection.timeout_s))
        except Failed:
            return {}
        finally:
            spare.stop()

    def fingerprint(self, backends: list[str]) -> Fingerprint:
        seen, environment = self.probe.fingerprint, self.environment
        hashes = {name: info.source_hash for name, info in self.probe.backends.items()}
        hashes |= {name: file.source_hash for name, file in self.kernels.items()}
        return replace(
            seen,
            name=privacy.without_secrets(environment.name),
            torch_path=privacy.shareable(seen.torch_path),
            triton_path=privacy.shareable(seen.triton_path),
            ptxas_path=privacy.shareable(seen.ptxas_path),
            variables={name: privacy.variable(name, value) for name, value in seen.variables.items()},
            lock_hash=environment.lock_hash,
            image=environment.image,
            builds=dict(environment.sources),
            declared=[name for name in backends if self.declares(name)],
            kernel_sources=self.sources
            if self._selection.program
            else {name: hashes[name] for name in backends if name in hashes},
            overlays=overlay_use.hashes_of(environment.overlays),
        )

    def declares(self, backend: str) -> bool:
        info = self.probe.backends.get(backend)
        return info is None or not info.third_party or info.installed or backend in self.environment.backends

    def worker(
        self,
        backend: str,
        role: str = "native",
        target: str = "",
        *,
        proved_apart: bool = False,
        folders: Sequence[Path] = (),
    ) -> Worker:
        file, keep_ir = self.kernels.get(backend), self._selection.keep_ir
        assignment = Assignment(
            self.probe.device,
            backend,
            file=str(file.path) if file else "",
            function=file.function if file else "",
            role=role,
            target=target,
            method=asdict(self._selection.method),
            keep_ir=str(keep_ir / str(self._index + 1) / backend) if keep_ir else "",
            variables=self._worker_variables(),
            overlays=self.overlay_use.expected,
            proved_apart=proved_apart,
            folders=list(map(str, folders)),
        )
        observe = functools.partial(self._observe, backend=backend)
        fork_server = self.fork_server
        if role == "native" and (usable := self._inductor_for(backend)):
            started = time.monotonic()
            if usable.result():
                fork_server, assignment = self._inductor.fork_server, replace(assignment, with_inductor=True)
            self.spans.append(ending_now({Phase.STARTING: time.monotonic() - started}))
        return Worker(fork_server, assignment, self._selection.timeout_s, self._machine, observe)

    def is_ready_for(self, backend: str) -> bool:
        """Whether its workers can start at once. If not, what they need is started now."""
        usable = self._inductor_for(backend)
        return usable is None or usable.done()

    def _inductor_for(self, backend: str) -> Future[bool] | None:
        info = self.probe.backends.get(backend)
        if not (self.gpu and info and info.triton_on_gpu_only):
            return None
        return self._inductor.start(Assignment(self.probe.device, variables=self._scratch.current.variables))

    def _toolchain(self) -> str:
        seen = self.probe.fingerprint
        torch = [seen.torch, seen.torch_commit, seen.torch_path]
        triton = [seen.triton_hash, seen.triton_path, seen.ptxas, seen.ptxas_path]
        return digest([seen.python, *torch, *triton], seen.variables, self.environment.image)

    def _worker_variables(self) -> dict[str, str]:
        variables = {"ATTNBENCH_AUTOTUNE": str(int(self._selection.method.autotune))}
        return variables if self.gpu else variables | {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}

    def _require_kept(self, module: str, promise: Promise) -> None:
        version, file = self.probe.modules[module]
        wrong_version = promise.version and _public(version) != _public(promise.version)
        wrong_place = promise.folder and not _lies_in(Path(file), promise.folder)
        if wrong_version or wrong_place:
            place = f"from {promise.folder}" if promise.folder else ""
            wanted = " ".join(filter(None, [module, promise.version, place]))
            found = f"{version} from {file}" if file else version or "none"
            raise ExecutionError(
                f"{self.environment.name} should load {wanted}, but loads {found}. Look for a PYTHONPATH or .pth file "
                "that shadows it; `attnbench env remove` has a built environment made anew."
            )


def _public(version: str) -> Version | str:
    try:
        return Version(Version(version).public)
    except InvalidVersion:
        return version


def _lies_in(file: Path, folder: Path) -> bool:
    return file.is_relative_to(folder) or file.resolve().is_relative_to(folder.resolve())
