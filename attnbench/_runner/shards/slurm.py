"""`--on slurm`: jobs on a cluster, submitted through submitit."""

from __future__ import annotations

import contextlib
import io
import os
import re
import shlex
import shutil
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from attnbench._envs import gpu
from attnbench._envs.environment import Environment
from attnbench._errors import ExecutionError, InputError
from attnbench._programs import last_line, run_program
from attnbench._runner.shards import shard
from attnbench._runner.shards.devices import end_of_log
from attnbench._suites.selection import Selection

DEFAULT_JOBS = 4
_DEFAULT_TIME = "2:00:00"
# Enough to compile several kernels at once, and no more than a GPU's part of any node.
_CPUS_PER_GPU = 4
_OPTION = re.compile(r"(?:--)?([a-z][a-z_-]+)(?:=([^\r\n]+))?")
_OURS = ("array", "chdir", "error", "job-name", "nodes", "ntasks", "ntasks-per-node", "output", "requeue", "wait")
_ENDED = ("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED")
_TIMED_OUT = "TIMEOUT"
_USERS_SETTINGS = ("SLURM_CONF", "SLURM_CLUSTERS", "SBATCH_")
# The queue is asked less often as jobs grow old, since every user of the cluster shares its controller.
_QUEUE_INTERVALS_S = (2.0, 30.0)
_QUEUE_INTERVAL_OF_AGE = 0.1
# A controller that restarts is back well within this.
_LONGEST_SILENCE_S = 900
_COMMAND_TIMEOUT_S = 60
_EXIT_WAIT_S = 10


class Slurm:
    remote = True

    def __init__(self, names: Sequence[str], options: Sequence[str], jobs: int) -> None:
        self._names, self._jobs = names, jobs or DEFAULT_JOBS
        self._options: dict[str, str | bool] = {"time": _DEFAULT_TIME, **dict(map(_option, options))}
        self._job_name = f"attnbench-{os.urandom(4).hex()}"
        self._logs: dict[str, Path] = {}  # by job id
        self._endings: dict[str, str] = {}
        self._built_for = ""
        self._submitted = self._asked = self._answered = time.monotonic()
        for program in ("sbatch", "srun", "squeue", "scancel", "sinfo"):
            if not shutil.which(program):
                raise ExecutionError(f"--on slurm needs {program}, which is not on PATH. Run it on a login node.")

    def prepare(self, environments: Sequence[Environment], selection: Selection) -> int:
        self._built_for = gpu.detect_target()
        partition = [f"--partition={self._options['partition']}"] if "partition" in self._options else []
        offered = _ask("sinfo", "--noheader", "--format=%G", *partition)
        wants_gpu = "gpu" in offered if selection.wanted_device == "auto" else selection.wanted_device != "cpu"
        if wants_gpu and not any(name.startswith(("gres", "gpus")) for name in self._options):
            self._options["gres"] = "gpu:1"
        if wants_gpu and "cpus-per-gpu" not in self._options:
            self._options.setdefault("cpus-per-task", str(_CPUS_PER_GPU))
        return self._jobs

    def start(self, order: shard.Order) -> str:
        try:
            import submitit
        except ImportError:
            raise ExecutionError("--on slurm needs submitit. Install it: pip install submitit") from None
        # With `exec` and no srun, the job is the one process that Slurm signals, and waits for.
        executor = submitit.SlurmExecutor(order.report.parent, python=f"exec {shlex.quote(sys.executable)}")
        executor.update_parameters(
            job_name=self._job_name,
            use_srun=False,
            stderr_to_stdout=True,
            wckey=None,
            additional_parameters={**self._options, "no-requeue": True},  # retries are ours, and are counted
        )
        settings = {name: value for name, value in os.environ.items() if name.startswith(_USERS_SETTINGS)}
        try:
            # attnbench may itself run inside a job. What submitit prints of sbatch's words comes back in its error.
            with submitit.helpers.clean_env(), contextlib.redirect_stderr(io.StringIO()):
                os.environ.update(settings)
                job = executor.submit(shard.perform, replace(order, names=self._names, built_for=self._built_for))
        except (submitit.core.utils.FailedJobError, submitit.core.utils.FailedSubmissionError) as error:
            words = "; ".join(re.findall(r"(?m)^sbatch: (?:error: )?(.+)", str(error))) or str(error)
            raise ExecutionError(f"Slurm refused the job: {words[:400]}. Set its options with --slurm.") from None
        self._logs[job.job_id], self._submitted = job.paths.stdout, time.monotonic()
        return _label(job.job_id)

    def endings(self) -> dict[str, str]:
        now, (shortest, longest) = time.monotonic(), _QUEUE_INTERVALS_S
        if now - self._asked >= min(max((now - self._submitted) * _QUEUE_INTERVAL_OF_AGE, shortest), longest):
            self._asked = now
            try:
                self._look()
            except ExecutionError:
                if now - self._answered > _LONGEST_SILENCE_S:
                    raise
        return self._endings

    def close(self, *, finished: bool) -> None:
        """By name, which also reaches a job whose submission was interrupted."""
        if finished:  # so that the cluster's accounts show them as completed
            self._wait()
        try:
            _ask("scancel", f"--name={self._job_name}")
        except ExecutionError as error:
            print(f"attnbench: {error} End the jobs yourself: scancel --name={self._job_name}", file=sys.stderr)
        else:
            self._wait()

    def _wait(self) -> None:
        deadline = time.monotonic() + _EXIT_WAIT_S
        with contextlib.suppress(ExecutionError):
            while self._look() and time.monotonic() < deadline:
                time.sleep(0.5)

    def _look(self) -> int:
        """Returns how many jobs are not over. submitit asks sacct, which many clusters do not have."""
        listing = _ask("squeue", "--all", "--noheader", "--states=all", f"--name={self._job_name}", "--format=%A %T")
        states, self._answered = dict(re.findall(r"^(\d+) (\w+)", listing, re.MULTILINE)), time.monotonic()
        for job, log in self._logs.items():
            state = states.get(job, "no longer listed")
            if state == _TIMED_OUT:
                self._endings[_label(job)] = f"{state}: raise --slurm time=, or --slurm-jobs"
            elif (state in _ENDED or job not in states) and _label(job) not in self._endings:
                self._endings[_label(job)] = state if state == "CANCELLED" else f"{state}: {_last_words(log)}"
        return len(self._logs) - len(self._endings)


def _label(job_id: str) -> str:
    return f"Slurm job {job_id}"


def _last_words(log: Path) -> str:
    return end_of_log(log) if log.exists() else "it left no log, so the nodes may not see the run files' folder"


def _option(text: str) -> tuple[str, str | bool]:
    match = _OPTION.fullmatch(text)
    if not match:
        raise InputError(f"--slurm takes one of sbatch's long options, such as partition=gpu, and not {text!r}.")
    name = match[1].replace("_", "-")
    if name in _OURS:
        raise InputError(f"--slurm {name} is set by attnbench. For the number of jobs, use --slurm-jobs.")
    return name, match[2] or True


def _ask(*command: str) -> str:
    # Such variables add filters or change the format.
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        done = run_program(command, variables, timeout=_COMMAND_TIMEOUT_S)
    except TimeoutError:
        raise ExecutionError(f"{command[0]} gave no answer for {_COMMAND_TIMEOUT_S} s. Is the cluster up?") from None
    if done.returncode:
        words = last_line(done.stderr) or "it gave no reason"
        raise ExecutionError(f"{command[0]} failed: {words.rstrip('.')}. Is the cluster up?")
    return done.stdout
