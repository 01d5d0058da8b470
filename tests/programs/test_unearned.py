"""Programs that could pass for checked when they are not, or be blamed for what they did not do."""

import json
import os

import pytest

from tests.programs.test_without_gpu import JSON, LAUNCH

pytestmark = [pytest.mark.integration, pytest.mark.slow]

ON_NEW = "import pytest, triton\nif triton.__version__.startswith('3.9'):\n    {}\ndef test_it():\n    pass\n"
OUTCOMES = """
    import os, unittest
    import pytest
    from small_kernels import *

    def test_launch():
        print(os.environ["MY_TOKEN"])
        x = torch.ones(64, device="cuda")
        scale[(1,)](x, x, 2.0, 64)

    @pytest.mark.xfail(strict=True)
    def test_passes_for_want_of_values():
        x, out = torch.ones(1, device="cuda"), torch.zeros(1, device="cuda")
        gather[(1,)](torch.tensor([x.data_ptr()], device="cuda"), out)
        assert out[0] == 0

    class Parts(unittest.TestCase):
        def test_each(self):
            for part in (0, 1, 2):
                with self.subTest(part):
                    self.assertFalse(part == 1 and triton.__version__.startswith("3.9"))
"""


def test_a_file_that_is_no_longer_collected_breaks_its_tests(attnbench, write, samples):
    write("my tests/test_never.py", "import not_installed")
    write("my tests/test_import.py", ON_NEW.format("from triton import removed"))
    write("my tests/test_skip.py", ON_NEW.format("pytest.skip('too new', allow_module_level=True)"))
    write("my tests/test_rest.py", OUTCOMES)
    options = ("--continue-on-collection-errors", "-p", "no:cacheprovider", "--strict-config", "-s")
    variables = os.environ | {"MY_TOKEN": "not-for-a-log"}
    sides = ("triton-3.6", "triton-3.9", *JSON, "--runs", "runs")
    diff = attnbench("compare", *sides, "--", "pytest", *options, "my tests", env=variables)
    assert {each["case"]: each["after"] for each in diff.json["findings"]} == {
        "my tests/test_import.py::test_it": "error",
        "my tests/test_skip.py::test_it": "unsupported",
        "my tests/test_rest.py::Parts::test_each": "wrong",
    }
    assert (diff.code, [each["backend"] for each in diff.json["failing"]]) == (1, ["program"])
    for file in (samples / "runs").iterdir():
        assert "not-for-a-log" not in file.read_text()


def test_a_later_pytest_does_not_hide_an_earlier_ones_failure(attnbench, write, samples):
    write("test_modes.py", LAUNCH + "import os\ndef test_it():\n    assert os.environ['MODE'] == 'b'")
    write("job.sh", "for mode in a b; do MODE=$mode pytest test_modes.py || code=1; done; exit $code")
    run = attnbench("run", "--env", "triton-3.9", *JSON, "--with", "pytest", "--", "job.sh")
    assert (run.code, [each["status"] for each in run.of("pytest")]) == (1, ["wrong"])


def test_launches_that_only_look_alike_are_apart_and_a_warm_up_stands_for_none(attnbench, samples):
    assert attnbench("capture", "--env", "triton-3.9", "--out", "saved", "--", "lookalikes.py").code == 0
    launches = json.loads((samples / "saved" / "capture.json").read_text())["launches"]
    assert [(each["kernel"], each["count"]) for each in launches] == [
        *[("scale", 1)] * 4,
        *[("jitter", 1)] * 2,
        *[("jitter", 2)] * 2,
        ("negate", 3),
        ("accumulate", 1),
        ("apply", 1),
        ("apply", 2),
    ]
    run = attnbench("run", "--env", "triton-3.9", *JSON, "--capture", "saved")
    assert [(each["backend"], each["unchecked"]) for each in run.json["results"] if "unchecked" in each] == [
        ("accumulate", "it changed no tensor, so there were no outputs to compare")
    ]


def test_namesakes_in_two_packages_are_two_cells(attnbench, write, samples):
    for package in ("first", "second"):
        write(f"{package}/kernels.py", (samples / "small_kernels.py").read_text())
    write("both.py", "".join(LAUNCH.replace("small_kernels", f"{name}.kernels") for name in ("first", "second")))
    run = attnbench("run", "--env", "triton-3.9", *JSON, "--", "both.py")
    assert [each["launches"] for each in run.of("scale")] == [1, 1]


INTERRUPTED = """
    import time
    import pytest
    from small_kernels import *

    x = torch.ones(64, device="cuda")

    @pytest.mark.timeout(0.01)
    def test_with_a_limit():
        time.sleep(0.1)
        scale[(1,)](x, x, 2.0, 64)

    def test_interrupted():
        jitter[lambda _: pytest.fail("as from a signal")](x, x, 64)

    def test_ends_the_session():
        pytest.exit("no weights here")
"""


def test_neither_a_time_limit_nor_an_interruption_is_a_crash(attnbench, write, samples):
    run = attnbench(
        "run",
        "--env",
        "triton-3.9",
        *JSON,
        "--with",
        "pytest-timeout",
        "--",
        "pytest",
        write("test_it.py", INTERRUPTED),
    )
    assert [(each["status"], each.get("reason", "")) for each in run.of("pytest")] == [
        ("ok", ""),
        ("error", "as from a signal"),
        ("error", "no weights here"),
    ]
    assert ([each["status"] for each in run.of("scale")], run.of("jitter")) == (["ok"], [])


def test_a_bool_that_is_no_constant_makes_a_cell_for_each_value(attnbench, write, samples):
    write("flags.py", LAUNCH + "for flag in (1, True, False, False): scale[(1,)](x, x, flag, 64)")
    run = attnbench("run", "--env", "triton-3.9", *JSON, "--", "flags.py")
    assert [each["launches"] for each in run.of("scale")] == [1, 1, 1, 2]


def test_a_script_goes_past_a_pytest_that_has_none_of_the_tests_that_are_left(attnbench, write, samples):
    write("test_first.py", "def test_it(): pass")
    write("test_second.py", LAUNCH + "import os\ndef test_dies(): os.abort()\ndef test_last(): pass")
    write("job.sh", "set -e; pytest test_first.py; pytest test_second.py")
    run = attnbench("run", "--env", "triton-3.9", *JSON, "--with", "pytest", "--", "job.sh")
    assert [each["status"] for each in (*run.of("pytest"), *run.of("program"))] == ["ok", "crash", "ok", "ok"]


def test_the_verdict_says_why_a_program_in_tritons_interpreter_has_no_launch(attnbench, write, samples):
    write("conftest.py", "import os; os.environ['TRITON_INTERPRET'] = '1'")
    write(
        "test_it.py", "from small_kernels import scale, torch\ndef test_it(): scale[(1,)](*torch.ones(2, 64), 2.0, 64)"
    )
    run = attnbench("run", "--env", "triton-3.9", "--target", "sm90", "--", "pytest", "test_it.py")
    assert "The program sets TRITON_INTERPRET=1" in run.out.splitlines()[-1]
