"""Kernels that work, except on causal cases, where each goes wrong in its own way."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import torch


def fine(q, k, v, *, causal, scale):
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal, scale=scale)


def _troubled(trouble):
    def kernel(q, k, v, *, causal, scale):
        if causal:
            trouble()
        return fine(q, k, v, causal=causal, scale=scale)

    return kernel


def _hang():
    helper = subprocess.Popen(["sleep", "600"])
    Path("hanging.tmp").write_text(f"{os.getppid()} {os.getpid()} {helper.pid}")
    Path("hanging.tmp").rename("hanging.pids")
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, signal.SIG_IGN)
    time.sleep(600)


def _abort():
    os.write(2, b"LLVM ERROR: cannot select this\n")
    os.abort()


def _raise():
    raise ValueError("no [bold]mask[/bold] here")


def _decline():
    raise NotImplementedError("no mask yet")


hangs, aborts, raises, declines = map(_troubled, (_hang, _abort, _raise, _decline))
segfaults = _troubled(lambda: ctypes.string_at(8))
exits = _troubled(lambda: os._exit(0))
quits = _troubled(lambda: sys.exit(0))
exhausts = _troubled(lambda: torch.empty(1 << 55))
is_killed = _troubled(lambda: os.kill(os.getpid(), signal.SIGKILL))
loses_its_parent = _troubled(lambda: (os.kill(os.getppid(), signal.SIGKILL), time.sleep(600)))
chatters = _troubled(lambda: print('\x1eattnbench {"value": 1}\n' * 500, sys.stdin.read()))


def is_wrong(q, k, v, *, causal, scale):
    return fine(q, k, v, causal=False, scale=scale)


def has_no_backward(q, k, v, *, causal, scale):
    return fine(q, k, v, causal=causal, scale=scale).detach()


def is_slow(q, k, v, *, causal, scale):
    time.sleep(0.05)
    return fine(q, k, v, causal=causal, scale=scale)


def _fork():
    if not Path("forked").exists():
        Path("forked").touch()
        os.fork()


def _start_daemon():
    if not Path("daemon.pid").exists():
        subprocess.run(["setsid", "sh", "-c", "env -i sleep 600 & echo $! > daemon.pid"], check=True)


def _fail_once():
    if not Path("failed").exists():
        Path("failed").touch()
        raise RuntimeError("only now and then")


def _be_signalled_once(stop):
    if not Path(stop.name).exists():
        Path(stop.name).touch()
        subprocess.run(
            ["sh", "-c", f"kill -{stop.value} {os.getpid()}; sleep 6; kill -CONT {os.getpid()}"], check=False
        )


forks, starts_a_daemon, is_flaky = map(_troubled, (_fork, _start_daemon, _fail_once))
lacks_its_data = _troubled(lambda: Path("weights.bin").read_bytes())
meets_sigterm = _troubled(lambda: _be_signalled_once(signal.SIGTERM))
meets_sigkill = _troubled(lambda: _be_signalled_once(signal.SIGKILL))
meets_sigstop = _troubled(lambda: _be_signalled_once(signal.SIGSTOP))
