from dataclasses import replace

import pytest

from attnbench._compare import trend
from attnbench._compare.comparison import Rules
from attnbench._errors import InputError
from attnbench._report import formats, plots, reports, svg
from tests.report import records


def report(runs):
    return reports.of_trends(trend.trends(runs, Rules()))


def test_steps_are_marked_with_what_changed_whatever_the_order_of_the_files():
    [plot] = plots.trend_plots(report(records.nightly()[::-1]))
    assert [(event.x, event.hint, event.tone) for event in plot.events] == [
        (1.5, "triton 3.5.0 -> 3.6.0", "good"),
        (3.5, "triton 3.6.0 -> 3.7.0", "bad"),
    ]


def test_among_daily_changes_the_regression_keeps_its_label():
    runs = [
        records.run("main", records.sweep(1.2 if day > 3 else 1), f"3.{day}", f"2026-03-{day:02}", comparison="")
        for day in range(1, 25)
    ]
    [plot] = plots.trend_plots(report(runs))
    assert ">3: triton 3.3 -&gt; 3.4<" in svg.document(plot)


def test_a_lost_cell_does_not_move_the_line():
    runs = records.nightly()[:3]
    runs[1].results[0] = records.failed("sdpa_flash", records.case(512))
    [found] = trend.trends(runs, Rules())
    level = next(level for level in found.levels if level.backend == "sdpa_flash")
    assert len(level.cases) == 3
    assert len(set(level.tflops)) == 1
    assert [step.verdict.exit_code for step in (*found.steps, found.overall)] == [1, 0, 0]


def test_a_change_of_gpu_is_no_regression_and_is_said():
    runs = records.nightly()
    for run in runs[4:]:
        run.environment.device_id = "another"
    text = " ".join(formats.render(report(runs), "table").split())
    assert "1 of 5 steps had times that were not judged" in text
    assert "slower" not in text


def test_nightly_comparisons_give_each_environment_its_own_history():
    nights = [replace(run, comparison=run.created) for run in records.nightly()]
    steady = [records.run("stable", records.sweep(), created=run.created, comparison=run.created) for run in nights]
    assert trend.is_history([*steady, *nights])
    found = trend.trends([*steady, *nights], Rules())
    assert [(each.runs[0].name, each.overall.verdict.exit_code) for each in found] == [("stable", 0), ("main", 1)]
    assert trend.verdict(found).text.endswith("(the latest run of main against the first).")


@pytest.mark.parametrize(
    ("names", "tracks"),
    [("ababab", ["aaa", "bbb"]), ("abbaab", ["aaa", "bbb"]), ("aaabbb", ["aaabbb"]), ("aabbaa", ["aabbaa"])],
)
def test_environments_run_in_turns_are_apart_and_an_upgrade_is_one_history(names, tracks):
    runs = [records.run(name, [], created=f"2026-03-0{day}", comparison="") for day, name in enumerate(names, 1)]
    runs.sort(key=lambda run: run.name)
    assert trend.is_history(runs)
    assert ["".join(run.name for run in each.runs) for each in trend.trends(runs, Rules())] == tracks


def test_notes_name_a_run_as_the_trend_does():
    runs = records.nightly()[:3]
    runs[1].notes.append("the GPU was shared")
    [found] = trend.trends(runs, Rules())
    assert f"{found.labels[1]}: the GPU was shared" in found.steps[0].comparison.notes


def test_what_counts_as_a_history():
    hours = [f"2026-03-01T0{hour}:00:00Z" for hour in range(3)]
    assert trend.is_history([records.run("same", [], created=hour, comparison="") for hour in hours])
    assert not trend.is_history([records.run(hour, [], created=hour, comparison="") for hour in hours])
    assert not trend.is_history(records.nightly()[:2])


def test_an_undated_run_is_refused():
    runs = [*records.nightly(), records.run("undated", [], created="last week")]
    assert not trend.is_history(runs)
    with pytest.raises(InputError, match="undated has no date"):
        trend.trends(runs, Rules())
