"""--budget, --verbose, findings as they settle, and results that are reused."""

import json
import uuid
from pathlib import Path
from unittest.mock import MagicMock

import pytest

from attnbench._envs.resolve import resolve
from attnbench._model.case import parse_case
from attnbench._runner import scheduler
from attnbench._runner.connections.inductor_server import InductorServer
from attnbench._runner.progress import Progress
from attnbench._runner.side import Side
from attnbench._suites.selection import Selection
from attnbench._worker import gpu_files

pytestmark = pytest.mark.integration

TROUBLED = Path(__file__).with_name("troubled_kernels.py")
PLAIN, CAUSAL = "1x2x32x16-fp16-fwd", "1x2x32x16-fp16-fwd-causal"
CASES = ["--device", "cpu", "--case", PLAIN, "--case", CAUSAL]


def pair(name):
    return ["--kernel", f"{name}={TROUBLED}:fine,{TROUBLED}:{name}"]


@pytest.fixture(scope="module")
def compared(attnbench_once, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    selection = ["--backend", "sdpa_flash", *pair("is_slow"), *pair("is_wrong"), *CASES]
    outcome = attnbench_once("compare", "pytorch", "pytorch", *selection, "--runs", folder, "--verbose")
    return outcome, json.loads(max(folder.glob("*.json")).read_text())


def test_a_break_is_told_before_a_slowdown_and_both_before_the_end(compared):
    told = compared[0].err
    assert told.index(f"broke in pytorch #2: is_wrong {CAUSAL}") < told.index("slower in") < told.index("Results are")


def test_the_run_file_and_verbose_say_where_the_time_went(compared):
    outcome, run = compared
    assert {"starting", "compiling", "checking", "timing"} <= set(run["profile"]["wall_s"])
    assert f"Wall time: {sum(run['profile']['wall_s'].values()):.1f} s" in outcome.err
    slow, quick = (run["profile"]["worker_s"][name]["timing"] for name in ("is_slow", "sdpa_flash"))
    assert slow > max(quick, 2.0)  # 2 cells, 5 rounds, and 4 calls of 50 ms


def test_only_our_own_backends_share_a_process_between_rounds(compared):
    firsts = {each["backend"]: [one["process"] for one in each["rounds"][:2]] for each in compared[1]["results"][:4]}
    assert firsts == {"sdpa_flash": [0, 0], "is_slow": [None, None]}


@pytest.mark.slow
def test_a_budget_that_ends_before_the_checks_gives_no_verdict_and_can_be_resumed(attnbench, write):
    kernel = write(
        "waits.py",
        """
        import pathlib, time, torch

        def attention(q, k, v, *, causal, scale):
            while causal and not pathlib.Path("go").exists():
                time.sleep(0.1)
            return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal, scale=scale)
        """,
    )
    command = ["compare", "pytorch", "pytorch", "--kernel", kernel, *CASES, "--runs", "runs", "--jobs", 2]
    cut = attnbench(*command, "--budget", 40)
    assert cut.code == 3
    assert "The budget of 40 s ended with 1 cell not checked" in cut.out.splitlines()[-1]
    write("go", "")
    resumed = attnbench(*command, "--resume")
    assert (resumed.code, "budget" in resumed.out) == (0, False)


@pytest.mark.slow
def test_a_budget_that_ends_before_a_cells_first_round_gives_no_verdict(attnbench, write):
    kernel = write(
        "waits.py",
        """
        import gc, time, torch

        def attention(q, k, v, *, causal, scale):
            time.sleep(0 if gc.isenabled() else 600)  # as it is not while a call is timed
            return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal, scale=scale)
        """,
    )
    cut = attnbench("compare", "pytorch", "pytorch", "--kernel", kernel, *CASES, "--budget", 40)
    assert (cut.code, "the times of 2 cells still open" in cut.out) == (3, True)


def test_a_budget_goes_to_checks_first_and_says_which_times_stayed_open(attnbench):
    selection = [*pair("is_wrong"), *CASES, "--rounds", 10_000, "--format", "json"]
    diff = attnbench("compare", "pytorch", "pytorch", *selection, "--budget", 25)
    assert diff.code == 1
    assert [each["case"] for each in diff.of("is_wrong") if each["kind"] == "broke"] == [CAUSAL]
    assert "The budget of 25 s ended with the times of 1 cell still open" in diff.out


@pytest.fixture
def reused(attnbench, kernels, write, monkeypatch):
    """Runs a kernel whose scale depends on a module, a file and a variable. Gives its status, and if it was reused."""
    # A new name keeps it out of Triton's cache, so the first run really compiles, through temporary files.
    write("base.py", (kernels / "int_unit_stride.py").read_text().replace("fwd", f"fwd_{uuid.uuid4().hex}"))
    write("factor.txt", "1")
    write("settings.py", "FACTOR = 1")
    write("far/by_path.py", "FACTOR = 1")
    write(
        "scaled.py",
        """
        import importlib.util, os, pathlib, triton, base, settings

        spec = importlib.util.spec_from_file_location("by_path", "far/by_path.py")
        spec.loader.exec_module(by_path := importlib.util.module_from_spec(spec))

        def attention(q, k, v, *, causal, scale):
            scale *= settings.FACTOR * by_path.FACTOR * float(pathlib.Path("factor.txt").read_text())
            return base.attention(q, k, v, causal=causal, scale=scale * float(os.environb.get(b"FACTOR", 1)))
        """,
    )

    def run(*flags, env="triton-3.6"):
        selection = ["--kernel", "scaled.py", "--device", "cpu", "--case", "1x1x64x64-fp16-fwd"]
        [result] = attnbench("run", "--env", env, *selection, "--format", "json", *flags).json["results"]
        return result["status"], "reused" in result

    assert [run(), run()] == [("ok", False), ("ok", True)]
    return run


def test_a_result_is_reused_until_a_file_that_it_read_changes(reused, write):
    write("factor.txt", "2")
    assert reused() == ("wrong", False)


@pytest.mark.slow
def test_nor_is_it_reused_with_another_module_variable_or_target_or_with_fresh(reused, write, monkeypatch):
    assert reused("--fresh") == reused("--target", "sm80") == ("ok", False)
    with monkeypatch.context() as patch:
        patch.setenv("FACTOR", "2")
        assert [reused(), reused()] == [("wrong", False)] * 2
    assert reused() == ("ok", False)
    write("far/by_path.py", "FACTOR = 2.0")
    assert reused() == ("wrong", False)
    write("far/by_path.py", "FACTOR = 1")
    assert reused() == ("ok", False)
    write("settings.py", "FACTOR = 2")
    assert reused() == ("wrong", False)


@pytest.mark.slow
@pytest.mark.parametrize("line", ["import subprocess; subprocess.run(['true'])", "import os; list(os.environ)"])
def test_a_kernel_that_may_depend_on_anything_is_never_reused(reused, write, line):
    write("settings.py", f"FACTOR = 1; {line}")
    assert [reused(), reused()] == [("ok", False)] * 2


@pytest.mark.slow
@pytest.mark.parametrize("usable", [True, False])
def test_flex_runs_from_the_fork_server_that_has_inductor_or_else_from_the_first(monkeypatch, usable):
    """The CPU stands in for a GPU, on which alone that server is used. It has started before it is tried."""
    tried, real = [], InductorServer._try
    monkeypatch.setattr(Side, "gpu", True)
    monkeypatch.setattr(gpu_files, "rules_out_cpu", lambda device: True)

    def try_it(server, assignment):
        tried.extend([server.fork_server._alive, real(server, assignment)])
        return usable

    monkeypatch.setattr(InductorServer, "_try", try_it)
    selection = Selection(device="cpu", backends=("flex",), cases=(parse_case(PLAIN),))
    [run] = scheduler.execute([resolve("pytorch", report=print)], selection, [None], Progress())
    assert (tried, bool(run.results[0].time_us)) == ([True, True], True)


@pytest.mark.parametrize(
    ("options", "early"),
    [
        ({"device": "cuda"}, True),
        ({"device": "cuda", "backends": ("triton", "flex")}, True),
        ({"device": "cuda", "backends": ("triton",)}, False),
        ({"device": "cpu", "backends": ("flex",)}, False),
        ({"targets": ("sm90",)}, False),
    ],
)
def test_the_fork_server_for_inductor_starts_early_only_where_it_will_be_needed(options, early):
    server = InductorServer(MagicMock())
    server.expect(Selection(**options))
    server._background.shutdown()
    assert server.fork_server.start.call_count == early


def test_numpy_has_one_thread_in_a_worker_and_the_programs_that_it_starts_are_left_alone(attnbench, write, monkeypatch):
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    write(
        "threads.py",
        """
        import os, numpy

        def attention(q, k, v, *, causal, scale):
            numpy.ones((512, 512)) @ numpy.ones((512, 512))
            raise ValueError(f"{len(os.listdir('/proc/self/task'))} thread, {os.environ.get('OPENBLAS_NUM_THREADS')}")
        """,
    )
    selection = ["--kernel", "threads.py", "--device", "cpu", "--case", PLAIN, "--format", "json"]
    assert "1 thread, None" in attnbench("run", "--env", "pytorch", *selection).out
