import json

import pytest

from attnbench._compare.comparison import Rules, diff_runs
from attnbench._model.result import Check
from attnbench._report import formats, reports
from tests.model.builders import result, run

CELLS = {
    "ok": lambda: result(times=[100] * 6),
    "slow": lambda: result(times=[150] * 6),
    "noisy": lambda: result(times=[70, 160, 100, 140, 60, 150]),
    "error": lambda: result(status="error", reason="the call is gone"),
    "wrong": lambda: result(status="wrong", reason="out is off"),
    "compiled": lambda: result(checks=[Check.COMPILED]),
    "missing": lambda: result(case="1x1x128x64-fp16-fwd"),
}


def series(words):
    return diff_runs([run(name, [CELLS[word]()]) for name, word in zip("abcde", words.split(), strict=False)], Rules())


@pytest.mark.parametrize(
    ("words", "step"),
    [
        ("ok error error error", ("a", "b")),
        ("ok ok error error", ("b", "c")),
        ("ok error ok error", ("c", "d")),
        ("ok ok missing error", ("b", "d")),
        ("ok ok compiled wrong", ("b", "d")),
        ("ok ok compiled error", ("c", "d")),
        ("ok ok slow error slow", ("b", "c")),
        ("ok ok noisy slow", ("b", "d")),
        ("error error ok ok", ("b", "c")),
        ("ok error", None),
    ],
)
def test_the_step_at_which_the_last_runs_finding_came(words, step):
    [finding] = series(words).comparisons[-1].findings
    assert finding.came_between == step


def test_reports_name_the_step_once():
    report = reports.of_diff(series("ok ok error error"))
    assert formats.render(report, "table").count("b -> c  broke") == 1
    assert all(
        "b -&gt; c" in text or "b -> c" in text for text in (formats.render(report, x) for x in ("html", "markdown"))
    )
    assert [each["came_between"] for each in json.loads(formats.render(report, "json"))["findings"]] == [["b", "c"]] * 2
