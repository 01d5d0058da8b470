"""`--devices`: a job for each device of this host."""

from __future__ import annotations

import contextlib
import itertools
import pickle
import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from attnbench._envs.environment import Environment
from attnbench._errors import ExecutionError, InputError
from attnbench._model.protocol import Assignment, Failed, Probe
from attnbench._model.result import Status
from attnbench._model.storage import structure
from attnbench._runner.batches import default_jobs
from attnbench._runner.connections.fork_server import ForkServer
from attnbench._runner.connections.worker import value_of
from attnbench._runner.connections.worker_process import WorkerProcess
from attnbench._runner.shards.shard import Order
from attnbench._runner.side import PROBE_TIMEOUT_S, Side
from attnbench._suites.selection import DEFAULT_TARGET, Selection
from attnbench._worker.process import ending

ALL = "all"
_DEVICE = re.compile(r"cpu|(cuda|xpu):(0|[1-9]\d*)")
# With the controller's own search path, which need not start with the working folder as that of `python -c` does.
_SERVE = "import sys; sys.path[:] = sys.argv[1:]; from attnbench._runner.shards.shard import serve; serve()"
# Time for a job to close its workers.
_EXIT_WAIT_S = 30


class Devices:
    remote = False

    def __init__(self, names: Sequence[str], selection: Selection) -> None:
        self._names = list(names)
        self._processes: dict[str, tuple[subprocess.Popen[bytes], Path]] = {}
        self._memory_bytes = 0
        if self._names != [ALL] and not all(map(_DEVICE.fullmatch, names)):
            raise InputError(f"--devices {','.join(names)} is no list of devices. Write cuda:0,cuda:1 or {ALL}.")
        if len({name.partition(":")[0] for name in names}) > 1:
            raise InputError("--devices names devices of different kinds, whose results do not belong in one run.")
        if "cpu" not in names and len(set(names)) < len(names):
            raise InputError("--devices names a GPU twice, and two jobs on one GPU would spoil each other's times.")
        if selection.device != "auto" or (selection.targets and "cpu" not in names):
            raise InputError("--devices names the devices already. Leave out --device and --target.")

    def prepare(self, environments: Sequence[Environment], selection: Selection) -> int:
        if "cpu" in self._names:
            return len(self._names)
        side = Side(0, environments[0], selection)
        fork_server = side.fork_server
        try:
            probes = (
                _all_gpus(fork_server) if self._names == [ALL] else [_probe(fork_server, name) for name in self._names]
            )
        except Failed as error:
            raise ExecutionError(f"Cannot run in {environments[0].name}: {error.failure.reason}.") from None
        finally:
            side.close()
        if len({probe.fingerprint.device for probe in probes}) > 1:
            found = ", ".join(f"{probe.device} is {probe.fingerprint.device}" for probe in probes)
            raise InputError(f"One run takes GPUs of one model, and {found}. Name those of one model in --devices.")
        self._names = [probe.device for probe in probes]
        self._memory_bytes = min(probe.memory_bytes for probe in probes)
        return len(self._names)

    def start(self, order: Order) -> str:
        device, log = self._names[order.index], order.report.with_suffix(".log")
        jobs = order.selection.jobs or self._jobs_for_each(order.count)
        command = [sys.executable, "-c", _SERVE, *sys.path]
        with log.open("wb") as output:
            # In a session of its own, so that Ctrl-C reaches the controller alone.
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=output, stderr=output, start_new_session=True
            )
        name = f"job {len(self._processes) + 1} on {device}"
        self._processes[name] = (process, log)
        selection = replace(order.selection, device=device, jobs=jobs)
        assert process.stdin
        with contextlib.suppress(BrokenPipeError):  # `endings` reports its death
            process.stdin.write(pickle.dumps(replace(order, selection=selection)))
            process.stdin.flush()
        return name

    def _jobs_for_each(self, count: int) -> int:
        """They share the host's cores, and on a GPU each has its own memory."""
        cores = max(default_jobs(sys.maxsize) // count, 1)
        return min(cores, default_jobs(self._memory_bytes)) if self._memory_bytes else 1

    def endings(self) -> dict[str, str]:
        return {
            name: end_of_log(log) if code >= 0 else ending(-code)
            for name, (process, log) in self._processes.items()
            if (code := process.poll()) is not None
        }

    def close(self, *, finished: bool) -> None:
        for process, _ in self._processes.values():
            assert process.stdin
            with contextlib.suppress(BrokenPipeError):
                process.stdin.close()
        for process, _ in self._processes.values():
            try:
                process.wait(_EXIT_WAIT_S)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


def end_of_log(log: Path) -> str:
    with contextlib.suppress(OSError):
        if text := log.read_text(errors="replace").strip():
            return text.splitlines()[-1][:300]
    return "it left no log"


def _probe(fork_server: ForkServer, device: str) -> Probe:
    process = WorkerProcess(fork_server, Assignment(device, target=DEFAULT_TARGET))
    try:
        return structure(value_of(process.request("probe", PROBE_TIMEOUT_S, {"modules": []})), Probe)
    finally:
        process.stop()


def _all_gpus(fork_server: ForkServer) -> list[Probe]:
    """As the environment's own torch numbers them."""
    found = [_probe(fork_server, "auto")]
    if (kind := found[0].device.partition(":")[0]) == "cpu":
        raise ExecutionError(f"--devices {ALL} finds no GPU here. Leave it out to run on the CPU.")
    try:
        for index in itertools.count(1):
            found.append(_probe(fork_server, f"{kind}:{index}"))
    except Failed as error:
        if error.failure.status is not Status.UNAVAILABLE:
            raise
    return found
