"""A growth of compile time is confirmed by compiling again."""

import json
from unittest.mock import MagicMock

import pytest

from attnbench._model.result import KernelEvidence
from attnbench._runner import resuming
from attnbench._runner.compile_times import CompileTimes
from attnbench._runner.connections.fork_server import Closed
from attnbench._runner.progress import Progress
from attnbench._runner.scheduler import Scheduler
from tests.model.builders import result, run

KERNEL = """
    import time
    from pathlib import Path

    import torch
    import triton
    import triton.language as tl
    from triton.backends.nvidia.compiler import CUDABackend

    make_ttir, SEEN = CUDABackend.make_ttir, Path(__file__).with_suffix(".seen")


    def busy(*args):
        end = time.thread_time() + {seconds}
        SEEN.touch()
        while time.thread_time() < end:
            pass
        return make_ttir(*args)


    CUDABackend.make_ttir = staticmethod(busy)


    @triton.jit
    def copy(source, out, SIZE: tl.constexpr, UNIQUE: tl.constexpr):
        tl.store(out + tl.arange(0, SIZE), tl.load(source + tl.arange(0, SIZE)) + UNIQUE * 0)


    def attention(q, k, v, *, causal, scale):
        out = torch.empty_like(v)
        copy[(1,)](v, out, v.numel(), {unique})
        return out
"""


ONCE = "4 * (not SEEN.exists())"


@pytest.mark.integration
@pytest.mark.parametrize(
    ("env", "seconds", "found"),
    [
        ("pytorch", ONCE, False),
        pytest.param("pytorch", "4", True, marks=pytest.mark.slow),
        pytest.param("current", ONCE, False, marks=pytest.mark.gpu),
    ],
)
def test_a_compilation_that_was_slow_only_once_is_no_finding(attnbench, write, tmp_path, env, seconds, found):
    write("old.py", KERNEL.format(seconds=0, unique=hash(str(tmp_path)) % 2**30))
    write("new.py", KERNEL.format(seconds=seconds, unique=hash(str(tmp_path)) % 2**30 + 1))
    selection = ("--kernel", "k=old.py,new.py", "--case", "1x1x1x64-fp16-fwd", "--runs", "runs")
    done = attnbench("compare", env, env, *selection, "--fail-on", "slower_compile", "--format", "json")
    assert (done.code, [each["kind"] for each in done.of("k")]) == (int(found), ["slower_compile"] * found)
    runs = [json.loads(file.read_text()) for file in (tmp_path / "runs").glob("*.json")]
    assert [kernel["compiled_again"] for run in runs for kernel in run["results"][0]["evidence"]] == [True, True]


def compile_times(cached, again, cells=1):
    """Both are by side. All cells have one binary, and None in `again` is a failure to compile it."""

    def evidence(seconds):
        return [KernelEvidence("fwd", compile_s=seconds)] if seconds else []

    def runner(side, backend):
        return MagicMock(compile_again=lambda _: evidence(again[state.sides.index(side)]))

    results = [[[result(evidence=evidence(seconds))] for seconds in cached] for _ in range(cells)]
    state = MagicMock(sides=[MagicMock() for _ in cached], results=lambda backend, case: results[case])
    workload = MagicMock(**{"runner.side_effect": runner})
    kernels = [each.evidence[0] for [each] in results[0]]
    return CompileTimes(state, workload, Progress()), {"triton": list(range(cells))}, kernels, workload


def test_a_growth_that_shows_only_in_the_baselines_new_time_is_confirmed_too():
    times, cells, kernels, _ = compile_times(cached=[2.0, 4.0, 9.0], again=[1.0, 4.0, 9.0])
    assert times.any_is_open(cells)
    times.confirm(cells)
    assert [(each.compile_s, each.compiled_again) for each in kernels] == [(1.0, True), (4.0, True), (9.0, True)]
    assert not times.any_is_open(cells)


@pytest.mark.parametrize("lost", [0, 1])
def test_a_time_that_one_sides_cache_lacks_is_taken_again(lost):
    times, cells, kernels, _ = compile_times(cached=[1.0, 4.0], again=[1.0, 4.0])
    kernels[lost].compile_s = None
    times.confirm(cells)
    assert [(each.compile_s, each.compiled_again) for each in kernels] == [(1.0, True), (4.0, True)]


def test_a_binary_that_gives_no_new_time_is_not_tried_for_each_of_its_cells():
    times, cells, _, workload = compile_times(cached=[1.0, 4.0], again=[1.0, None], cells=10)
    times.confirm(cells)
    assert workload.runner.call_count == 4


@pytest.mark.parametrize("again", [None, 1.0, 4.0])
def test_a_growth_that_cannot_be_confirmed_is_told(again):
    times, cells, _, _ = compile_times(cached=[1.0, 4.0], again=[1.0, again])
    times.confirm(cells)
    told = "triton: fwd took 4.0 s to compile, and 1.0 s in the baseline. That is not confirmed."
    notes = [[call.args[0] for call in side.writer.note.call_args_list] for side in times._state.sides]
    assert notes == [[], [] if again else [told]]
    stored = run("new", [result()])
    stored.notes = notes[1]
    assert resuming.salvaged([stored])[0].notes == []


@pytest.mark.parametrize("is_open", [False, True])
def test_a_budget_that_ends_before_the_confirmation_says_so(is_open):
    side, state = MagicMock(), MagicMock(unchecked=dict, due=dict)
    scheduler = MagicMock(_sides=[side], **{"_selection.budget_s": 5})
    with Scheduler._until(scheduler, 0.0, state, lambda: is_open):
        raise Closed
    notes = [call.args[0] for call in side.writer.note.call_args_list]
    assert notes == ["The budget of 5 s ended before a slower compile was confirmed. --resume goes on."] * is_open


@pytest.mark.slow
def test_compiling_again_changes_no_file_that_the_next_run_would_take_for_damaged(attnbench, write, tmp_path):
    write("old.py", KERNEL.format(seconds=0, unique=hash(str(tmp_path)) % 2**30))
    write("new.py", KERNEL.format(seconds=2, unique=hash(str(tmp_path)) % 2**30 + 1))
    command = ("compare", "pytorch", "pytorch", "--kernel", "k=old.py,new.py", "--case", "1x1x1x64-fp16-fwd")
    *_, last = (attnbench(*command, "--format", "json") for _ in range(3))
    assert [each["kind"] for each in last.of("k")] == ["slower_compile"]
    assert "could not be trusted" not in last.out
