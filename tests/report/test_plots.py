from dataclasses import replace
from xml.etree import ElementTree

import pytest

from attnbench._model.result import Round
from attnbench._report import plots, reports, svg
from attnbench._suites.suites import SUITES
from tests.report import records


def of_results(results):
    return list(plots.speed_plots(reports.of_run(records.run("one", results))))


def test_the_flash_suite_gives_a_line_for_each_kind_of_problem_though_its_batch_varies():
    found = of_results([records.timed("triton", case) for case in SUITES["flash"](True)])
    assert len(found) == len(plots.by_file_name(found)) == 12
    assert all(plot.kind == "lines" and len(plot.series[0].points) == 10 for plot in found)
    assert "bf16-fwd-causal-16-heads-of-128.svg" in plots.by_file_name(found)


def test_two_batches_at_one_length_are_not_joined():
    cases = [replace(records.case(length), batch=batch) for batch in (1, 8) for length in (512, 1024)]
    titles = [plot.title for plot in of_results([records.timed("triton", case) for case in cases])]
    assert titles == ["bf16 fwd, 16 heads of 64, batch 1", "bf16 fwd, 16 heads of 64, batch 8"]


def test_the_interval_runs_from_the_slowest_round_to_the_fastest():
    result = records.timed("triton", records.case(), tflops=400)
    result.rounds = [Round([result.time_us * factor]) for factor in (0.8, 1, 2)]
    [plot] = of_results([result])
    assert plot.kind == "bars"
    assert plot.series[0].points[0].span == pytest.approx((200, 500))


def test_a_line_breaks_at_a_wrong_result_and_heights_are_in_proportion():
    speeds = {512: 100, 1024: 200, 2048: None, 4096: 400}
    results = [
        records.timed("ours", records.case(length), speed) if speed else records.wrong("ours", records.case(length))
        for length, speed in speeds.items()
    ]
    root = ElementTree.fromstring(svg.document(*of_results(results)))
    lines = [line.get("points").split() for line in root.iterfind(".//{*}polyline")]
    assert list(map(len, lines)) == [2, 1]
    first, second, last = (float(corner.split(",")[1]) for line in lines for corner in line)
    assert first > second
    assert second - last == pytest.approx(2 * (first - second), abs=0.3)
    assert len(root.findall(".//*[@class='cross']")) == 1


def test_with_many_runs_each_backend_has_a_plot_and_those_that_regressed_lead():
    runs = [records.run(name, records.sweep(slowdown)) for name, slowdown in (("a", 1), ("b", 1), ("c", 1.2))]
    found = list(plots.speed_plots(reports.of_diff(records.diff(runs))))
    assert len(found) == 4
    assert found[0].title.startswith("triton: ")
    assert [series.name for series in found[0].series] == ["a", "b", "c"]


def test_a_problem_that_only_one_of_many_runs_has_keeps_its_backends_together():
    own = [records.timed(backend, records.case(causal=True)) for backend in ("flex", "triton")]
    runs = [records.run("a", records.sweep()), records.run("b", records.sweep()), records.run("c", own)]
    [plot] = [each for each in plots.speed_plots(reports.unjudged(runs)) if "causal" in each.title]
    assert [series.name for series in plot.series] == ["flex", "triton"]
    assert plot.subtitle.startswith("only in c;")
