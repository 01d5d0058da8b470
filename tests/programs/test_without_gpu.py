"""Real programs on the fake CUDA, in real environments."""

import json
import os
import shlex
import textwrap
import uuid
from pathlib import Path

import pytest

pytestmark = pytest.mark.integration

JSON = ("--target", "sm90", "--format", "json")
PACKAGES = Path(__file__).with_name("packages")
LAUNCH = "from small_kernels import *; x = torch.ones(64, device='cuda'); scale[(1,)](x, x, 2.0, 64)\n"


def statuses(outcome, backend):
    return {each["case"].rpartition("::")[2]: each["status"] for each in outcome.of(backend)}


def test_a_race_is_wrong(attnbench, write, kernels):
    call = "attention(*torch.randn(3, 1, 2, 128, 64, device='cuda').half(), causal=False, scale=0.125)\n"
    write("racing.py", (kernels / "scratch_race.py").read_text() + call)
    run = attnbench("run", "--env", "triton-3.9", *JSON, "--", "python", "racing.py")
    (launch,) = run.of("fwd")
    assert (run.code, launch["status"], "a race on TMP" in launch.get("reason", "")) == (1, "wrong", True)


def test_a_launch_has_its_compile_time(attnbench, write, samples):
    write("new.py", LAUNCH)
    kernels = samples / "small_kernels.py"
    kernels.write_text(
        kernels.read_text().replace("* factor)", f"* factor + {uuid.uuid4().int % 2**30})")
    )  # in no cache
    (launch,) = attnbench("run", "--env", "triton-3.9", *JSON, "--", "python", "new.py").of("scale")
    assert launch["evidence"][0]["compile_s"] > 0


def test_a_pytest_file_shows_which_test_broke_in_which_kernel_and_line(attnbench, samples):
    diff = attnbench("compare", "triton-3.6", "triton-3.9", *JSON, "--runs", "runs", "--", "pytest", "users_tests.py")
    line = 1 + next(
        at for at, text in enumerate((samples / "users_tests.py").read_text().splitlines()) if "block_ptr" in text
    )
    kernel, test = diff.json["findings"]
    assert (diff.code, kernel["backend"], test["case"]) == (1, "copy_block", "users_tests.py::test_copy")
    assert test["cause"].startswith("error: in copy_block: Block pointers have been removed")
    assert test["cause"].endswith(f"(users_tests.py:{line})")
    # One assertion fails on true values. The other lacks them, and so does not count.
    assert [each["case"] for each in diff.json["failing"]] == ["users_tests.py::test_expects_too_much"]
    unchecked = {(each["why"], each["backend"]): each for each in diff.json["unchecked"]}
    assert unchecked["no_outcome", "pytest"]["case"] == "users_tests.py::test_follows_a_pointer"
    assert "addresses that are held in tensors" in unchecked["no_numerics", "gather"]["detail"]
    results = json.loads((samples / "runs" / "2-triton-3.9.json").read_text())["results"]
    assert [(each["launches"], each["checks"]) for each in results if each["backend"] == "scale"] == [
        (3, ["compiled", "interpreted"])
    ]
    assert "test_copy" in (samples / "runs" / "2-triton-3.9.attnbench.log").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["-n", "2"]])
def test_tests_go_on_after_one_that_aborts_and_children_are_watched(attnbench, samples, options):
    command = ["--with", "pytest-xdist"] * bool(options) + ["--", "pytest", *options, "users_tests.py"]
    run = attnbench("run", "--env", "triton-3.6", *JSON, *command, env=os.environ | {"ABORT": "1"})
    tests = statuses(run, "pytest")
    assert (tests["test_aborts"], tests["test_in_a_child"], tests["test_copy"]) == ("crash", "ok", "ok")
    assert "users_tests.py::test_in_a_child" in [each["test"] for each in run.of("scale")]
    assert list(statuses(run, "program").values()) == ["ok"]


@pytest.mark.slow
def test_a_findings_command_shows_it_again_and_bisect_follows_it(attnbench, samples):
    program = ("--", "pytest", "users_tests.py", "-k", "copy or scale")
    for finding in attnbench("compare", "triton-3.6", "triton-3.9", *JSON, *program).json["findings"]:
        command, *words = shlex.split(finding["command"])[1:]
        assert attnbench(command, "--format", "json", *words).json["findings"] == [finding]
    found = attnbench("bisect", "--good", "triton-3.7", "--bad", "triton-3.9", *JSON, *program).json
    assert (found["component"], found["last_good"], found["first_bad"]) == ("triton", "3.8.0", "3.9.0")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "exit_code", "status", "words"),
    [
        ("print('fine')", 3, "ok", ""),
        ("import time\nwhile True:\n    print('waiting')\n    time.sleep(0.1)", 1, "timeout", "raise --timeout"),
        ("import ctypes\nctypes.string_at(0)", 1, "crash", "SIGSEGV"),
        ("input()", 1, "error", "EOF when reading a line"),
        ("import sys\nsys.exit('no weights found')", 1, "error", "exit code 1, after: no weights found"),
        ("import not_installed", 1, "error", "No module named 'not_installed'"),
        ("import os, time\nos.fork() or time.sleep(600)", 3, "ok", ""),
    ],
)
def test_a_troubled_program_gets_a_clear_result(attnbench, write, code, exit_code, status, words):
    write("program.py", code)
    run = attnbench("run", "--env", "triton-3.9", *JSON, "--timeout", 4, "--", "program.py")
    [result] = run.json["results"]
    assert (run.code, result["status"]) == (exit_code, status)
    assert words in result["reason"]
    assert "The program launched no Triton kernel." in run.json["verdict"]


@pytest.mark.slow
def test_of_gigabytes_of_output_the_log_keeps_both_ends(attnbench, write, samples):
    write("loud.py", "print('first')\n" + LAUNCH + "for _ in range(2048):\n    print('x' * 2**20)\nprint('last')")
    run = attnbench("run", "--env", "triton-3.9", *JSON, "--out", "run.json", "--", "loud.py")
    log = (samples / "run.attnbench.log").read_text()
    assert (run.code, log[:5], log[-5:], len(log) < 9 << 20) == (0, "first", "last\n", True)
    assert "attnbench left out 2,139," in log


@pytest.mark.slow
def test_a_compilers_abort_and_a_stray_store_are_their_launchs(attnbench, write, samples, kernels):
    write("stray.py", LAUNCH.replace("[(1,)]", "[(2,)]"))
    run = attnbench("run", "--env", "triton-3.9", *JSON, "--", "stray.py")
    assert [(each["backend"], each["status"]) for each in run.json["results"]] == [
        ("scale", "crash"),
        ("program", "crash"),
    ]
    assert run.of("scale")[0]["location"].startswith("small_kernels.py:")
    write("aborts.py", (kernels / "warps8_abort.py").read_text() + ATTEND)
    run = attnbench("run", "--env", "triton-3.1", *JSON, "--", "aborts.py")
    assert [(each["backend"], each["status"]) for each in run.json["results"]] == [
        ("fwd", "crash"),
        ("program", "crash"),
    ]
    assert "SIGABRT" in run.of("fwd")[0]["reason"]


ATTEND = """
q = torch.randn(1, 2, 256, 64, device="cuda", dtype=torch.float16)
attention(q, q, q, causal=True, scale=0.125)
"""


@pytest.mark.slow
def test_many_launches_and_endless_shapes_make_few_cells(attnbench, write, samples):
    loops = """
        for step in range(10_000):
            scale[(1,)](x, x, 1.0 + step, 64)
        for length in range(300):
            negate[(1,)](torch.ones(128 + length, device="cuda"), torch.ones(128, device="cuda"))
        torch.compile(lambda: x.sin())()
    """
    write("decode.py", LAUNCH + textwrap.dedent(loops))
    run = attnbench("run", "--env", "triton-3.9", *JSON, "--timeout", 30, "--", "decode.py")
    assert [each["launches"] for each in run.of("scale")] == [10_001]
    assert [each["launches"] for each in run.of("negate")] == [1] * 100 + [200]
    assert "launched too often" in run.of("program")[0]["unchecked"]
    assert "torch.compile ran eagerly" in run.json["verdict"]


@pytest.mark.slow
def test_what_programs_commonly_ask_of_cuda_is_no_failure(attnbench, samples):
    run = attnbench("run", "--env", "triton-3.9", *JSON, "--", "pytest", "cuda_habits.py")
    failing = {test: status for test, status in statuses(run, "pytest").items() if status != "ok"}
    assert failing == {"test_a_time_that_is_only_printed_excuses_nothing": "wrong"}
    unchecked = [each["case"].partition("::")[2] for each in run.of("pytest") if "unchecked" in each]
    assert unchecked == ["test_is_fast", "test_is_faster_than_torch", "test_fake_tensors", "test_graph"]


@pytest.mark.slow
def test_a_script_that_starts_another_triton_is_refused(attnbench, write, samples):
    write("shadow/triton/__init__.py", "")
    write("job.sh", "PYTHONPATH=shadow:$PYTHONPATH python -c 'import triton'")
    run = attnbench("run", "--env", "triton-3.9", *JSON, "--", "job.sh")
    assert run.code == 3
    assert "The program loaded triton from" in run.err


@pytest.mark.slow
def test_a_capture_needs_neither_the_program_nor_its_packages(attnbench, samples):
    made = attnbench("capture", "--env", "triton-3.6", "--target", "sm80", "--out", "saved", "--", "small_kernels.py")
    assert (made.code, "5 cells for 123 launches" in made.out, "private data" in made.out) == (0, True, True)
    (samples / "small_kernels.py").unlink()
    diff = attnbench("compare", "triton-3.6", "triton-3.9", "--capture", "saved", "--device", "cpu", "--format", "json")
    coverage = diff.json["comparisons"][0]["coverage"]
    assert (diff.code, coverage["compiled_and_interpreted"], coverage["only_compiled"]) == (0, 4, 1)
    assert {each["target"] for each in diff.json["unchecked"]} == {"sm80"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "requirement", "kernel"),
    [
        ("sageattention", "sageattention==1.0.6", "_attn_fwd"),
        ("conch", "conch-triton-kernels==1.3", "_paged_attention_compute_splits_kernel"),
        ("fla", "fla-core==0.6.2", "parallel_attn_bwd_kernel_dkv"),
    ],
)
def test_other_projects_kernels_need_no_adapter(attnbench, name, requirement, kernel):
    program = ("--with", requirement, "--", PACKAGES / f"with_{name}.py")
    diff = attnbench("compare", "triton-3.6", "triton-3.9", *JSON, *program)
    checked = {each["backend"]: each for each in diff.json["comparisons"][0]["checked"]}
    assert (diff.json["failing"], checked[kernel]["numerics"], checked["program"]["outcomes"]) == ([], 1, 1)


@pytest.mark.slow
def test_lmdeploys_block_pointers_are_bisected_to_their_removal(attnbench):
    program = ("--with", "lmdeploy==0.18.0", "--", PACKAGES / "with_lmdeploy.py")
    found = attnbench("bisect", "--good", "triton-3.6", "--bad", "triton-3.9", *JSON, *program).json
    assert (found["component"], found["last_good"], found["first_bad"]) == ("triton", "3.8.0", "3.9.0")
    assert found["finding"]["backend"] == "_flash_prefill_fwd_kernel"
    assert "Block pointers have been removed" in found["finding"]["cause"]
