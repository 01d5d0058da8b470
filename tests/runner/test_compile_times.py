"""A growth of compile time is confirmed by compiling again, through the real command."""

import json

import pytest

pytestmark = pytest.mark.integration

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
