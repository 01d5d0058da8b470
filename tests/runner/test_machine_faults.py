"""Real faults of the machine, laid over a comparison with a real break. The answer is that break, or exit 3."""

import functools
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from attnbench._envs.resolve import resolve

pytestmark = pytest.mark.integration

CASE = "1x1x128x16-fp16-fwd"
# On each side, the first call runs $MIDWAY, and waits for it. So a fault begins at a known point of the run.
HOOK = """
import os, subprocess, triton

def midway():
    script = 'mkdir "began-$SIDE" 2>/dev/null && eval "$MIDWAY"'
    known = {"SIDE": triton.__version__, "WORKER": str(os.getpid()), "SERVER": str(os.getppid())}
    subprocess.run(["sh", "-c", script], env=os.environ | known, check=False)
"""
KERNELS = {
    "plain": """
import block_ptr, hook

def attention(q, k, v, *, causal, scale):
    hook.midway()
    return block_ptr.attention(q, k, v, causal=causal, scale=scale)
""",
    "catching": """
import block_ptr, hook, torch

def attention(q, k, v, *, causal, scale):
    hook.midway()
    try:
        return block_ptr.attention(q, k, v, causal=causal, scale=scale)
    except Exception as error:
        if "lock" in str(error) and "pointers" in str(error):
            raise
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal, scale=scale)
""",
    "inductor": """
import importlib.metadata, torch

def scaled(q, scale):
    return q.float() * scale

if importlib.metadata.version("triton").startswith("3.6"):  # the side on which a false failure would hide something
    scaled = torch.compile(scaled)

def attention(q, k, v, *, causal, scale):
    q32 = scaled(q, scale)
    return torch.nn.functional.scaled_dot_product_attention(q32, k.float(), v.float(), scale=1.0).to(q.dtype)
""",
}
COMPILED = '"$ATTNBENCH_CACHE/compiled"'
TINY = "mount -t tmpfs -o size={} none {}"
FULL = TINY.format("64k", "{0}") + " && (cat /dev/zero > {0}/ballast 2>/dev/null || true)"
LOCK = "mount --rbind {0} {0} && mount -o remount,bind,ro {0}"
READ_ONLY = LOCK.format(COMPILED)
NO_PLACE_LEFT = " && ".join(map(LOCK.format, (COMPILED, '"$TMPDIR"', "/var/tmp", "/dev/shm", "/tmp")))
UNINDEXED = f"rm -f {COMPILED}/*/*.json"
HIDE_PTXAS = 'for bin in $PTXAS_FOLDERS; do mount -t tmpfs none "$bin"; done'


def damage(files, how):
    commands = {
        "empty": 'truncate -s 0 "$0"',
        "truncated": 'truncate -s $(($(stat -c %s "$0") / 2)) "$0"',
        "garbage": 'shred -x -n 1 "$0"',
    }
    return f"find {COMPILED} -type f -path '{files}' -exec sh -c '{commands[how]}' {{}} ';'"


@dataclass(frozen=True)
class Fault:
    before: str = ""  # shell commands
    midway: str = ""
    stops_with: str = ""  # the words of exit 3, where there is no way round it
    warm: bool = False
    also: str = ""  # another of KERNELS
    options: tuple = ()

    @property
    def mounts(self):
        return "mount " in self.before + self.midway


PAUSE = "(kill -STOP {0}; sleep 32; kill -CONT {0}) >/dev/null 2>&1 & sleep 1"
SHORT_TIMEOUT = ("--timeout", "30")
FAULTS = {
    "read-only cache": Fault(READ_ONLY),
    "emptied entries": Fault(damage("*/triton_cache_dir/*", "empty"), warm=True),
    "SIGKILL": Fault(midway="kill -KILL $WORKER"),
    "cache read-only midway": Fault(midway=READ_ONLY, also="catching"),
    "cache is a file": Fault(f"rmdir {COMPILED} && touch {COMPILED}"),
    "full cache": Fault(FULL.format(COMPILED), also="catching"),
    "cache fills midway": Fault(TINY.format("64m", COMPILED), f"cat /dev/zero >> {COMPILED}/ballast"),
    "noexec cache": Fault(TINY.format("1g,noexec", COMPILED), also="inductor"),
    "cache deleted midway": Fault(midway=f"rm -rf {COMPILED}", warm=True),
    "truncated entries": Fault(damage("*/triton_cache_dir/*", "truncated"), warm=True),
    "garbage everywhere": Fault(damage("*", "garbage"), warm=True),
    "emptied IR": Fault(damage("*.ttgir", "empty") + " && " + damage("*.ptx", "empty"), warm=True),
    "garbage never recorded": Fault(f"{UNINDEXED} && {damage('*.json', 'garbage')}", warm=True, also="catching"),
    "entries damaged midway": Fault(midway=damage("*/triton_cache_dir/*.json", "truncated"), warm=True),
    "Inductor's emptied": Fault(damage("*/torchinductor_cache_dir/*", "empty"), warm=True, also="inductor"),
    "Inductor's garbage": Fault(damage("*/torchinductor_cache_dir/*", "garbage"), warm=True, also="inductor"),
    "Inductor's libraries cut": Fault(damage("*.so", "truncated"), warm=True, also="inductor"),
    "full TMPDIR": Fault(FULL.format('"$TMPDIR"')),
    "nearly full TMPDIR": Fault(TINY.format("8k", '"$TMPDIR"')),  # Python passes over one that is quite full
    "TMPDIR fills midway": Fault(TINY.format("64m", '"$TMPDIR"'), "cat /dev/zero >> $FIRST_TMPDIR/ballast"),
    "TMPDIR too small for Inductor": Fault(TINY.format("20m", '"$TMPDIR"'), also="inductor"),
    "TMPDIR deleted midway": Fault(midway='rm -rf "$FIRST_TMPDIR"'),
    "no place left midway": Fault(
        'mount --bind "$PWD" "$PWD" && cd "$PWD"', NO_PLACE_LEFT, stops_with="ATTNBENCH_CACHE"
    ),
    "no ptxas": Fault(HIDE_PTXAS, stops_with="ptxas"),
    "ptxas deleted midway": Fault(midway=HIDE_PTXAS, stops_with="ptxas", also="catching"),
    "no C++ compiler": Fault("export CXX=/missing/g++", stops_with="CXX", also="inductor"),
    "C++ compiler not executable": Fault("touch cxx && export CXX=$PWD/cxx", stops_with="CXX", also="inductor"),
    "C++ compiler broken": Fault("export CXX=/bin/false", stops_with="CXX", also="inductor"),
    "PYTHONWARNINGS": Fault("export PYTHONWARNINGS=error PYTHONDEVMODE=1 PYTHONOPTIMIZE=2"),
    "soft limits": Fault("ulimit -S -f 64 && ulimit -S -n 24"),
    "file size": Fault("ulimit -f 64", stops_with="ulimit -f"),
    "file size for Inductor": Fault("ulimit -f 40000", stops_with="ulimit -f", also="inductor"),
    "open files": Fault("ulimit -n 24", stops_with="ulimit -n"),
    "SIGTERM": Fault(midway="kill -TERM $WORKER"),
    "SIGHUP": Fault(midway="kill -HUP $WORKER"),
    "SIGINT": Fault(midway="kill -INT $WORKER"),
    "SIGTERM each time": Fault(midway="rmdir began-$SIDE; kill -TERM $WORKER", stops_with="SIGTERM"),
    "fork server terminated": Fault(midway="kill -TERM $SERVER; sleep 5"),
    "fork server killed": Fault(midway="kill -KILL $SERVER; sleep 5"),
    "worker stopped": Fault(midway=PAUSE.format("$WORKER"), options=SHORT_TIMEOUT),
    "Ctrl-Z": Fault(midway=PAUSE.format("$CONTROLLER"), options=SHORT_TIMEOUT),
    "all suspended": Fault(midway=PAUSE.format("$CONTROLLER $SERVER $WORKER"), options=SHORT_TIMEOUT),
}
QUICK = ("read-only cache", "emptied IR")


@functools.cache
def pythons():
    """Named by interpreter, so that each run can have a cache of its own to spoil."""
    return [Path(resolve(name, report=print).python) for name in ("triton-3.6", "triton-3.9")]


def compare(folder, fault, kernels):
    for path in (folder / "cache" / "compiled", folder / "tmp"):
        path.mkdir(parents=True, exist_ok=True)
    shutil.copy(kernels / "block_ptr.py", folder)
    for name, text in {**KERNELS, "hook": HOOK}.items():
        (folder / f"{name}.py").write_text(text)
    tools = [tool for python in pythons() for tool in python.parents[1].glob("lib/*/*/triton/backends/nvidia/bin")]
    variables = {
        "ATTNBENCH_CACHE": str(folder / "cache"),
        "TMPDIR": str(folder / "tmp"),
        "FIRST_TMPDIR": str(folder / "tmp"),
        "PTXAS_FOLDERS": " ".join(map(str, tools)),
        "MIDWAY": fault.midway,
        "TORCHINDUCTOR_VEC_ISA_OK": "1",  # spares a trial build for each instruction set
    }
    selection = [word for name in ("plain", fault.also) if name for word in ("--kernel", f"{name}.py")]
    selection += ["--case", CASE, "--device", "cpu", "--rounds", "1", *fault.options]
    command = [
        sys.executable,
        "-m",
        "attnbench",
        "compare",
        *pythons(),
        *selection,
        "--runs",
        "runs",
        "--format",
        "json",
    ]
    shell = ["sh", "-ec", f'{fault.before}\nexport CONTROLLER=$$; exec "$@"', "sh"]
    private = ["unshare", "--map-root-user", "--mount"] if fault.mounts else []
    done = subprocess.run(
        [*private, *shell, *command],
        cwd=folder,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        check=False,
    )
    runs = [json.loads(path.read_text()) for path in sorted(folder.glob("runs/*.json"))]
    return done, runs


def cells(runs):
    for kernel in (kernel for run in runs for result in run["results"] for kernel in result.get("evidence", ())):
        kernel.pop("compile_s", None)  # a time, and so never the same twice
    kept = ("status", "reason", "checks", "fallback", "unchecked", "evidence")
    return {
        (side, result["backend"]): {name: result.get(name) for name in kept}
        for side, run in enumerate(runs)
        for result in run["results"]
    }


@pytest.fixture(scope="module")
def sound(tmp_path_factory, kernels):
    """The folder and the cells of the comparison with no fault."""

    @functools.cache
    def run(also):
        folder = tmp_path_factory.mktemp("sound")
        done, runs = compare(folder, Fault(also=also), kernels)
        assert done.returncode == 1, done.stderr
        found = cells(runs)
        assert (found[0, "plain"]["status"], found[0, "plain"]["checks"]) == ("ok", ["compiled", "interpreted"])
        assert (found[1, "plain"]["status"], "lock pointers" in found[1, "plain"]["reason"]) == ("error", True)
        shutil.copytree(folder / "cache", folder / "kept")
        return folder, found

    return run


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in FAULTS]
)
def test_the_answer_is_the_break_or_exit_3(name, sound, tmp_path, kernels):
    fault = FAULTS[name]
    if fault.mounts and subprocess.run(["sh", "-c", "unshare -rm mount -t tmpfs none /tmp"], check=False).returncode:
        pytest.skip("this machine lets us make no mount namespace")
    folder, truth = sound(fault.also)
    if fault.warm:  # in the same place, since Triton's entries hold their own paths
        shutil.rmtree(folder / "cache")
        shutil.copytree(folder / "kept", folder / "cache")
        for leftover in [*folder.glob("began-*"), *folder.glob("runs")]:
            shutil.rmtree(leftover)
    done, runs = compare(folder if fault.warm else tmp_path, fault, kernels)
    found = cells(runs)
    if fault.stops_with:
        assert (done.returncode, done.stdout) == (3, ""), done.stderr
        assert "A fault of this machine" in done.stderr
        assert fault.stops_with in done.stderr.splitlines()[-1]
        # What --resume would trust.
        assert {cell: each["status"] for cell, each in found.items()} == {cell: truth[cell]["status"] for cell in found}
        assert not any(run["complete"] for run in runs)
    else:
        assert (done.returncode, found) == (1, truth), done.stderr
        broke = {each["backend"] for each in json.loads(done.stdout)["findings"] if each["kind"] == "broke"}
        assert broke == {"plain", fault.also} - {"", "inductor"}


TWO_VERSIONS = """
import glob, os, signal, torch

def good(q, k, v, *, causal, scale):
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal, scale=scale)

def bad(q, k, v, *, causal, scale):
    if os.path.exists("faulty") and glob.glob("cache/bisect/*/good.json"):  # once the ends are checked
        os.kill(os.getpid(), signal.SIGTERM)
    raise ValueError("broken")
"""


@pytest.mark.slow
def test_a_bisection_stops_at_a_fault_and_remembers_no_step_from_it(attnbench, write, tmp_path):
    write("k.py", TWO_VERSIONS)
    flag, python = write("faulty", ""), pythons()[1]
    selection = ("--kernel", "k=k.py:good,k.py:bad", "--case", CASE, "--device", "cpu", "--format", "json")
    variables = os.environ | {"ATTNBENCH_CACHE": str(tmp_path / "cache")}
    bisect = functools.partial(attnbench, "bisect", "--good", python, "--bad", python, *selection, env=variables)
    stopped = bisect()
    assert (stopped.code, stopped.out) == (3, "")
    assert "ended from outside (SIGTERM)" in stopped.err
    flag.unlink()
    resumed = bisect()
    assert (resumed.code, resumed.json["component"]) == (1, "kernel")
    assert "Resuming" in resumed.err
