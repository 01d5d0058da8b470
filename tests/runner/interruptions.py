"""Runs that can be caught half-way, and the records that such runs leave."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from attnbench._model.case import Case
from attnbench._model.result import Check, Result, Round, Status
from attnbench._model.run import Run
from attnbench._model.toolchain import Fingerprint

SHORT, LONG = Case(1, 2, 32, 16), Case(1, 2, 64, 16)
SELECTION = ["--kernel", "gated.py", "--case", SHORT.id, "--case", LONG.id, "--device", "cpu", "--jobs", "1"]
# The long case waits for as long as the file `closed` is there, and says who is waiting.
_GATED = """
import os, pathlib, time, torch

HERE = pathlib.Path(__file__).parent

def attention(q, k, v, *, causal, scale):
    (HERE / f"called-{q.shape[2]}").touch()
    while q.shape[2] == 64 and (HERE / "closed").exists():
        (HERE / f"waiting-{os.environ.get('SLURM_JOB_ID', os.getpid())}").touch()
        time.sleep(0.05)
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal, scale=scale)
"""
_PATIENCE_S = 240


class Gated:
    """A real command, held up in its second case."""

    def __init__(self, folder, process):
        self.folder, self.process, self._seen = folder, process, set()

    def until(self, look):
        deadline = time.monotonic() + _PATIENCE_S
        while not (found := look()):
            assert self.process.poll() is None, self.process.communicate()[1]
            assert time.monotonic() < deadline
            time.sleep(0.1)
        return found

    def next_waiter(self):
        """The Slurm job, or else the process, that has newly reached the gate."""
        [name] = self.until(lambda: {path.name for path in self.folder.glob("waiting-*")} - self._seen)
        self._seen.add(name)
        return name.removeprefix("waiting-")

    def until_timed(self, name):
        path = self.folder / name
        self.until(lambda: path.exists() and any("rounds" in each for each in json.loads(path.read_text())["results"]))

    def open(self):
        (self.folder / "closed").unlink(missing_ok=True)

    def end(self):
        out, err = self.process.communicate(timeout=_PATIENCE_S)
        return self.process.returncode, out, err


@contextlib.contextmanager
def gated(folder, *arguments):
    (folder / "gated.py").write_text(_GATED)
    (folder / "closed").touch()
    command = [sys.executable, "-m", "attnbench", *arguments]
    variables, pipe = {**os.environ, "TMPDIR": str(folder)}, subprocess.PIPE  # a lost job's logs are kept there
    with subprocess.Popen(command, cwd=folder, env=variables, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            yield Gated(folder, process)
        finally:
            process.terminate()


def status_of(pid):
    """A process's state and parent, or nothing once it is gone."""
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[:2]
    return []


def timed(case, *indexes, time_us=100.0):
    checks = [Check.EXECUTED, Check.TIMED] if indexes else [Check.EXECUTED]
    return Result("naive", case, Status.OK, checks=checks, rounds=[Round([time_us], index) for index in indexes])


def unfinished(*results, comparison="c", **fingerprint):
    seen = {"name": "env", "platform": "cuda", "device": "H100", "device_id": "a", "declared": ["naive"], **fingerprint}
    return Run(Fingerprint(**seen), list(results), comparison=comparison, complete=False)
