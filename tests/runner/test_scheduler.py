"""Real workers in real environments, with kernels that hang, crash and are wrong."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

pytestmark = pytest.mark.integration

TROUBLED = Path(__file__).with_name("troubled_kernels.py")
PLAIN, CAUSAL = "1x2x32x16-fp16-fwd", "1x2x32x16-fp16-fwd-causal"
TROUBLES = {
    "aborts": ("crash", "SIGABRT: cannot select this"),
    "segfaults": ("crash", "SIGSEGV"),
    "exits": ("crash", "exit code 0"),
    "quits": ("error", "SystemExit"),
    "raises": ("error", "no [bold]mask[/bold] here"),
    "exhausts": ("oom", "can't allocate memory"),
    "is_killed": ("oom", "SIGKILL"),
    "is_wrong": ("wrong", "out is wrong"),
    "lacks_its_data": ("error", "No such file or directory: 'weights.bin'"),
    "is_flaky": ("error", "only now and then"),
    "declines": ("unsupported", "no mask yet"),
}


def kernel(name, before=""):
    files = [f"{TROUBLED}:{function}" for function in (before, name) if function]
    return ["--kernel", f"{name}={','.join(files)}"]


def cases(*ids):
    return ["--device", "cpu", *(word for each in ids for word in ("--case", each))]


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


@pytest.fixture(scope="module")
def compared(attnbench_once, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    kernels = [word for name in (*TROUBLES, "chatters", "is_slow") for word in kernel(name, before="fine")]
    options = ("--runs", folder, "--format", "json", "--rounds", 3)
    diff = attnbench_once("compare", "triton-3.6", "pytorch", *kernels, *cases(CAUSAL, PLAIN), *options)
    return diff, [json.loads(path.read_text()) for path in sorted(folder.iterdir())]


@pytest.mark.parametrize("name", TROUBLES)
def test_a_fault_costs_one_cell_and_has_its_cause(compared, name):
    diff, (_, after) = compared
    status, cause = TROUBLES[name]
    failed, next_one = (result for result in after["results"] if result["backend"] == name)
    assert (failed["status"], next_one["status"]) == (status, "ok")
    assert cause in failed["reason"]
    assert "time_us" not in failed
    assert [finding["case"] for finding in diff.of(name) if finding["kind"] == "broke"] == [CAUSAL]
    assert diff.code == 1


def test_a_crash_names_the_kernels_line(compared):
    [finding] = [finding for finding in compared[0].of("aborts") if finding["kind"] == "broke"]
    line = TROUBLED.read_text().splitlines().index("    os.abort()") + 1
    assert f"troubled_kernels.py:{line}" in finding["cause"]


def test_a_kernels_printing_and_reading_disturb_nothing(compared):
    assert {result["status"] for result in compared[1][1]["results"] if result["backend"] == "chatters"} == {"ok"}


def test_rounds_of_both_sides_reach_the_verdict(compared):
    changes = [finding["change"] for finding in compared[0].of("is_slow")]
    assert [(change["rounds"], change["ratio"] > 10) for change in changes] == [(3, True)] * 2


def test_each_side_reports_what_it_loaded(compared):
    before, after = (run["environment"] for run in compared[1])
    assert (before["triton"][:3], after["triton"][:3]) == ("3.6", "3.9")
    assert before["torch"] == after["torch"]
    assert all(before[part] != after[part] for part in ("ptxas", "triton_path", "triton_hash", "lock_hash"))
    assert before["kernel_sources"]["aborts"] != after["kernel_sources"]["aborts"]


def test_a_hang_times_out_where_it_hung_and_leaves_nothing_running(attnbench, tmp_path):
    run = attnbench(
        "run", "--env", "pytorch", *kernel("hangs"), *cases(CAUSAL, PLAIN), "--timeout", 4, "--format", "json"
    )
    hung, next_one = run.json["results"]
    assert (hung["status"], next_one["status"], run.code) == ("timeout", "ok", 1)
    assert "no answer for 4 s during the first call" in hung["reason"]
    assert hung["location"].startswith("troubled_kernels.py:")
    assert "timeout" in run.err
    assert not any(map(alive, (tmp_path / "hanging.pids").read_text().split()))


def test_forks_daemons_and_signals_from_outside_change_no_result(attnbench, tmp_path):
    names = ("forks", "starts_a_daemon", "meets_sigterm", "meets_sigkill", "meets_sigstop")
    kernels = [word for name in names for word in kernel(name)]
    options = ("--jobs", 1, "--timeout", 5, "--rounds", 1, "--format", "json")
    run = attnbench("run", "--env", "pytorch", *kernels, *cases(CAUSAL, PLAIN), *options)
    seen = [
        (each["backend"], each["case"], each["status"], len(each.get("rounds", ()))) for each in run.json["results"]
    ]
    assert seen == [(name, case, "ok", 1) for name in names for case in (CAUSAL, PLAIN)]
    assert all((tmp_path / mark).exists() for mark in ("forked", "SIGTERM", "SIGKILL", "SIGSTOP"))
    assert not alive((tmp_path / "daemon.pid").read_text().strip())


def test_the_loss_of_a_fork_server_costs_only_the_cell_that_caused_it(attnbench):
    kernels = (*kernel("loses_its_parent"), *kernel("is_slow"), *kernel("fine"), "--jobs", 3)
    run = attnbench("run", "--env", "pytorch", *kernels, *cases(CAUSAL, PLAIN), "--format", "json")
    assert [result["status"] for result in run.json["results"]] == ["crash", *["ok"] * 5]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda stop: stop.name)
def test_stopping_keeps_the_results_and_leaves_no_worker(tmp_path, stop):
    arguments = ["run", "--env", "pytorch", *kernel("hangs"), *cases(PLAIN, CAUSAL), "--jobs", "1", "--out", "run.json"]
    with subprocess.Popen(
        [sys.executable, "-m", "attnbench", *arguments],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),  # a background job ignores it
    ) as controller:
        wait_until(lambda: (tmp_path / "hanging.pids").exists() or controller.poll() is not None)
        os.killpg(controller.pid, stop)
        assert "Traceback" not in controller.communicate(timeout=60)[1]
    assert controller.returncode == (-stop if stop is signal.SIGKILL else 130)
    saved = json.loads((tmp_path / "run.json").read_text())
    assert ([result["status"] for result in saved["results"]], saved["complete"]) == (["ok"], False)
    wait_until(lambda: not any(map(alive, (tmp_path / "hanging.pids").read_text().split())))


def test_every_planned_cell_gets_a_status(attnbench, write):
    broken = write("broken.py", "import missing_module\ndef attention(): ...")
    selection = ("--backend", "sdpa_cudnn,fa3", *kernel("has_no_backward"), "--kernel", broken)
    run = attnbench("run", "--env", "pytorch", *selection, *cases("1x2x32x16-fp16-bwd"), "--format", "json")
    assert [(result["backend"], result["status"]) for result in run.json["results"]] == [
        ("sdpa_cudnn", "unavailable"),
        ("fa3", "unavailable"),
        ("has_no_backward", "unsupported"),
        ("broken", "error"),
    ]
