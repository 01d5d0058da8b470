from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from attnbench._build import log
from attnbench._build.recipe import BuildError
from tests.builds.files import is_running

NOISE = """\
[3/9] nvcc -Werror=all -c error.cu
kernel.cu(4): warning #177-D: variable "error" was declared but never referenced
FAILED: kernel.o
{}
ninja: build stopped: subcommand failed.
subprocess.CalledProcessError: Command '['ninja', '-v']' returned non-zero exit status 1.
RuntimeError: Error compiling objects for extension
ERROR Backend subprocess exited when trying to invoke build_wheel
"""


@pytest.mark.parametrize(
    "line",
    [
        'kernel.cu(9): error: identifier "tile" is undefined',
        "api.cpp:1:10: fatal error: cusparse.h: No such file or directory",
        "g++: fatal error: Killed signal terminated program cc1plus",
        "nvcc error   : 'cicc' died due to signal 9 (Kill signal)",
        "nvcc fatal   : Unsupported gpu architecture 'compute_70'",
        "ptxas kernel.ptx, line 7; error   : Instruction 'wgmma' not supported on .target 'sm_90'",
        "/usr/bin/ld: cannot find -lcuda: No such file or directory",
        "urllib.error.URLError: <urlopen error [Errno -3] Temporary failure in name resolution>",
    ],
)
def test_the_first_real_error_is_found_under_the_layers_that_repeat_it(line: str) -> None:
    assert log.first_error(NOISE.format(line)) == line


def test_cmake_gives_its_reason_on_the_next_lines() -> None:
    text = NOISE.format("CMake Error at CMakeLists.txt:9 (find_package):\n  Could not find MLIR\n\nCall Stack:")
    assert log.first_error(text) == "CMake Error at CMakeLists.txt:9 (find_package): Could not find MLIR"


def test_a_failure_names_its_own_step_and_the_log(tmp_path: Path) -> None:
    steps = log.Log(tmp_path / "build.log", "fa3", print)
    steps.run("", ["echo", "probe.c:1:1: error: harmless"], os.environ, tmp_path)
    with pytest.raises(
        BuildError, match=rf"fa3 did not compile: .*MAX_JOBS lower\)\nThe log is {steps.path}"
    ) as killed:
        steps.run("did not compile", ["sh", "-c", "kill -9 $$"], os.environ, tmp_path)
    with pytest.raises(BuildError) as refused:
        steps.run("did not compile", ["false"], os.environ, tmp_path)
    assert (killed.value.repeatable, refused.value.repeatable) == (False, True)  # bisect remembers only the second
    with pytest.raises(BuildError, match="cannot run no-such-program"):
        steps.run("did not compile", ["no-such-program"], os.environ, tmp_path)


def test_a_long_step_reports_its_progress(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(log, "PROGRESS_EVERY_S", 0.02)
    said: list[str] = []
    steps = log.Log(tmp_path / "log", "fa3", said.append)
    steps.run("", ["sh", "-c", "echo '[2/10] nvcc'; sleep 0.2"], os.environ, tmp_path)
    assert "fa3: still building, 2 of 10 done" in said


# As under ninja, the compiler has a process group of its own.
COMPILER = "import os, time; os.setpgid(0, 0); print(os.getpid(), flush=True); time.sleep(120)"
CONTROLLER = """
import os, pathlib, signal, sys
from attnbench._build.log import Log
signal.signal(signal.SIGINT, signal.default_int_handler)
command = ["sh", "-c", '"$0" -c "$1" > pid & wait', sys.executable, sys.argv[1]]
Log(pathlib.Path("log"), "", print).run("", command, os.environ, pathlib.Path.cwd())
"""


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_no_compiler_outlives_attnbench(tmp_path: Path, ending: signal.Signals) -> None:
    file, deadline = tmp_path / "pid", time.monotonic() + 60
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen([sys.executable, "-c", CONTROLLER, COMPILER], cwd=tmp_path, env=variables) as controller:
        while not (file.exists() and file.read_text()) and time.monotonic() < deadline:
            time.sleep(0.01)
        controller.send_signal(ending)
    compiler = int(file.read_text())
    while is_running(compiler) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not is_running(compiler)
