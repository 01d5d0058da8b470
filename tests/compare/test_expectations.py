import pytest

from attnbench._compare import verdicts
from attnbench._compare.comparison import Rules, diff_runs
from attnbench._compare.expectations import read_expectations
from attnbench._errors import InputError
from tests.model.builders import result, run

KNOWN = """
[[known]]
backend = "tri*"
case = "*-fwd"
triton = ">=3.9"
cause = "block pointers"
reason = "to be ported"
"""


def judge(write, after, triton="3.9.0+git1234"):
    rules = Rules(known=read_expectations(write("known.toml", KNOWN)))
    return diff_runs([run("old", [result()]), run("new", [after], triton=triton)], rules)


def test_a_known_failure_is_shown_and_does_not_fail(write):
    broken = result(status="error", reason="block pointers are removed")
    found = judge(write, broken)
    assert (found.findings[0].expected, found.verdict.exit_code) == ("to be ported", 0)
    known = read_expectations(write("known.toml", KNOWN))
    assert [verdicts.of_run(found.runs[1], each).exit_code for each in (known, [])] == [0, 1]


def test_it_excuses_no_other_version_and_no_other_cause(write):
    assert judge(write, result(status="error", reason="block pointers"), "3.8.0").verdict.exit_code == 1
    assert judge(write, result(status="wrong", reason="out is wrong")).verdict.exit_code == 1


def test_it_is_announced_when_fixed(write):
    assert '"to be ported" is fixed in 1 of its 1 cells' in " ".join(judge(write, result()).comparisons[0].notes)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (KNOWN.replace("backend", "bakend"), "Did you mean 'backend'"),
        (KNOWN.replace('">=3.9"', "3.10"), "Put it in quotes"),
        (KNOWN.replace(">=3.9", "newer"), "no version range"),
        (KNOWN.replace(">=3.9", ""), "no version range"),
        (KNOWN.replace('reason = "to be ported"', ""), "has no reason"),
        (KNOWN.replace("[[known]]", "[known]"), "double brackets"),
        (KNOWN + 'kind = "faster"', "unknown kind"),
        ("format = 2", "Upgrade"),
        ("[[known", "not valid TOML"),
    ],
)
def test_a_bad_file_is_refused(write, text, cause):
    with pytest.raises(InputError, match=cause):
        read_expectations(write("known.toml", text))
