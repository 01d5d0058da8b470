from pathlib import Path

import pytest

from attnbench._worker.causes import MAX_LENGTH, Cause, cause_of_death, cause_of_exception

LOGS = Path(__file__).parents[1] / "triton" / "recorded"
FAILED_PASS = RuntimeError("PassManager::run failed")
SITE = "/env/lib/python3.12/site-packages"


def message(error):
    return cause_of_exception(error, "").message


def raised(source, file):
    with pytest.raises(Exception) as caught:
        exec(compile(source, file, "exec"), {})
    return caught.value


def test_an_abort():
    assert cause_of_death("SIGABRT", (LOGS / "abort-3.1.txt").read_text()) == Cause(
        "SIGABRT: SharedEncodingAttr builder when the MMAEncodingAttr is Hopper has not been implemented yet",
        "warps8_abort.py:45",
    )


@pytest.mark.parametrize(
    ("release", "why"), [("3.4", "Assertion `false' failed"), ("3.9", "unsupported load type for producer commit")]
)
def test_a_failed_pass(release, why):
    cause = cause_of_exception(FAILED_PASS, (LOGS / f"failed-pass-{release}.txt").read_text())
    assert cause == Cause(f"pass NVGPUWarpSpecialization failed: {why}", "warp_spec_ptr.py:10")


@pytest.mark.parametrize(
    "place",
    [
        "/me/triton/k.py:26:8: error: {}",
        'loc("/me/k.py":26:8): error: {}',
        f'loc(callsite("{SITE}/triton/language/standard.py":9:1 at "/me/k.py":26:8)): error: {{}}',
        f"{SITE}/triton/language/standard.py:9:1: error: {{}}\n/me/k.py:26:8: note: called from",
    ],
)
def test_a_diagnostic_names_the_kernels_own_line(place):
    log = place.format("cannot lower tensor<128x64xf16>") + "\n/me/k.py:10:1: error: Failures have been detected"
    assert cause_of_exception(FAILED_PASS, log) == Cause("cannot lower tensor<...xf16>", "k.py:26")


def test_a_silent_death_is_placed_by_the_thread_that_died():
    log = f"""Thread 0x01 (most recent call first):
      File "/me/other.py", line 3 in wait
    Current thread 0x02 (most recent call first):
      File "{SITE}/triton/backends/nvidia/compiler.py", line 216 in make_llir
      File "{SITE}/attnbench/_triton/patches.py", line 19 in wrapped
      File "{SITE}/attnbench/_kernels/forward.py", line 45 in launch"""
    assert cause_of_death("SIGSEGV", log) == Cause("SIGSEGV in Triton's make_llir", "forward.py:45")
    assert cause_of_death("SIGKILL", "") == Cause("SIGKILL")


def test_one_fault_reads_the_same_under_any_class():
    bare = AttributeError("module 'triton.language' has no attribute 'advance'")
    quoted = RuntimeError("at 5:9: ...")
    quoted.error_message = repr(bare)
    chained = RuntimeError("backend='inductor' raised")
    chained.inner_exception = bare
    as_text = RuntimeError(
        f"In a worker:\nTraceback (most recent call last):\nCompilationError: at 1:0:\nx\n^\n{bare!r}"
    )
    assert {message(error) for error in (bare, quoted, chained, as_text)} == {str(bare)}


@pytest.mark.parametrize(
    "text",
    [
        "out of resource: shared memory, Required: {}, Hardware limit: 101376. Reducing block sizes may help.",
        "CUDA out of memory. Tried to allocate {} GiB. GPU 0 has a total capacity of 79 GiB",
        "shape '[2, {}, 64]' is invalid",
        "cannot read /tmp/run{0}/tmpab{0}.ptx at 0x7f00{0}",
        "The size of tensor a ({}) must match the size of tensor b (64)",
    ],
)
def test_what_varies_between_cells_is_left_out(text):
    assert message(RuntimeError(text.format(131072))) == message(RuntimeError(text.format(262144))) != ""


def test_a_link_is_not_taken_for_a_path():
    assert message(RuntimeError("see https://example.org/a/b, /tmp/c/d")) == "see https://example.org/a/b, d"


def test_an_error_that_says_little_keeps_its_class(write):
    file = write("kernel.py", "size = 3\nassert size == 4  # a remark\n")
    assert message(raised(file.read_text(), str(file))) == "AssertionError at `assert size == 4`"
    assert message(KeyError("BLOCK")) == "KeyError: 'BLOCK'"
    assert message(SystemExit(3)) == "SystemExit: 3"


def test_the_location_is_the_innermost_line_outside_the_toolchain():
    assert cause_of_exception(raised("import json\njson.loads('')", "/me/attnbench/k.py"), "").location == "k.py:2"


def test_it_is_one_short_line():
    assert message(ValueError("first\nsecond")) == "first"
    assert len(message(ValueError("word " * 100))) <= MAX_LENGTH
