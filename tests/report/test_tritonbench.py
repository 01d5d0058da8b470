import json
import re
import textwrap

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from attnbench._errors import InputError
from attnbench._report import formats, plots, reports
from attnbench._report.foreign import Measurement, Shape, load

CSV = """\
(Batch, Heads, SeqLen, SeqLen_KV, Dhead);aten-latency;cudnn-91900-latency;cudnn-91900-tflops
(4, 48, 1024, 1024, 64);2.0;0.125;400.5
(4, 48, 2048, 4096, 64);8.0;CUDA OOM;
average;;;200.0
"""
KEY = "tritonbench_flash_attention_fwd_bwd[x_{}-{}]_{}"
JSON = json.dumps(
    {
        KEY.format("(4, 48, 1024, 1024, 64)", "aten", "latency"): "2.0",
        KEY.format("(4, 48, 1024, 1024, 64)", "cudnn", "91900-latency"): "0.125",
        KEY.format("(4, 48, 1024, 1024, 64)", "cudnn-91900", "tflops"): 400.5,
        KEY.format("(4, 48, 2048, 4096, 64)", "aten", "latency"): "8.0",
        KEY.format("(4, 48, 2048, 4096, 64)", "cudnn", "91900-latency"): "CUDA OOM",
        KEY.format("(4, 48, 2048, 4096, 64)", "cudnn", "91900-tflops"): None,
        KEY.format("average", "cudnn", "91900-tflops"): 200.0,
        "tritonbench_flash_attention_fwd_bwd[aten]-latency-avg": 5.0,
    },
    indent=4,
)


def expected(mode=""):
    short, long = Shape(4, 48, 1024, 1024, 64, mode), Shape(4, 48, 2048, 4096, 64, mode)
    return [
        Measurement("aten", short, 2000),
        Measurement("cudnn-91900", short, 125, 400.5),
        Measurement("aten", long, 8000),
        Measurement("cudnn-91900", long, error="CUDA OOM"),
    ]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("foreign") / "history"

    def read_text(text, encoding="utf-8"):
        path.write_bytes(text.encode(encoding))
        return load(path)

    return read_text


def test_json_gives_the_mode_too(read):
    assert read(JSON).measurements == expected("fwd_bwd")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CSV, "utf-8"),
        (CSV.replace("\n", "\r\n"), "utf-8-sig"),
        (CSV.replace(";", "\t"), "utf-16"),
        (CSV.replace(";", ",").replace("(", '"(').replace(")", ')"'), "utf-8"),
        (CSV.replace(".", ","), "cp1252"),
        (f"Results; März\n\n{CSV}\n;;;\nSource: our cluster\n", "cp1252"),
        (CSV.replace(";", " ; "), "utf-8"),
        (CSV.replace("0.125", "0.125 (±1.52%)"), "utf-8"),
        (CSV.rstrip(), "utf-8"),
    ],
)
def test_csv_as_people_save_it(read, text, encoding):
    imported = read(text, encoding)
    assert (imported.measurements, imported.notes) == (expected(), [])


PRINTED = """\
$ python run.py --op flash_attention --metrics latency,speedup
100%|##########| 3/3 [00:09<00:00,  3.10s/it]
  (Batch, Heads, SeqLen, SeqLen_KV, Dhead)    aten-latency    flash_v3-latency    flash_v3-speedup
------------------------------------------  --------------  ------------------  ------------------
                   (4, 48, 1024, 1024, 64)  0.250 (±1.50%)      0.125 (±2.00%)               2
                     (4, 48, 512, 512, 64)                      0.500 (±1.10%)               1.125
                   (4, 48, 2048, 4096, 64)  8.000 (±0.40%)            CUDA OOM
                                   average                                                   1.5
"""


@pytest.mark.parametrize(
    "text",
    [
        PRINTED,
        PRINTED.rstrip(),
        PRINTED[PRINTED.index("(Batch") :],
        f"On an H100:\n\n```\n{PRINTED}```\n(faster than before)\nThanks!\n",
        "".join(f"> {line}\n" for line in PRINTED.splitlines()),
        "".join(f"{line.strip()}\r\n" for line in PRINTED.splitlines()),
        PRINTED.replace("OOM\n", "OOM\n" + " " * 66 + "at line 3\n"),
        "".join(f"2026-01-02T03:04:05.6789012Z {line}\n" for line in PRINTED.splitlines()),
    ],
    ids=["whole", "no newline", "trimmed", "fenced", "quoted", "lines stripped", "long error", "in a log"],
)
def test_the_console_table_as_people_paste_it(read, text):
    first, second, third = (Shape(4, 48, *lengths, 64) for lengths in ((1024, 1024), (512, 512), (2048, 4096)))
    assert read(text).measurements == [
        Measurement("aten", first, 250),
        Measurement("flash_v3", first, 125, speedup=2),
        Measurement("flash_v3", second, 500, speedup=1.125),
        Measurement("aten", third, 8000),
        Measurement("flash_v3", third, error="CUDA OOM"),
    ]


@pytest.mark.parametrize("width", range(40, 98, 3))
@pytest.mark.parametrize("at_spaces", [False, True])
def test_a_wrapped_table_is_refused_as_that(read, width, at_spaces):
    def pieces(line):
        if at_spaces:
            return textwrap.wrap(line, width, break_on_hyphens=False)
        return [line[at : at + width] for at in range(0, len(line), width)]

    with pytest.raises(InputError, match="lines are wrapped"):
        read("\n".join(piece for line in PRINTED.splitlines() for piece in pieces(line)))


def test_a_full_row_needs_no_alignment(read):
    squeezed = "\n".join(" ".join(line.split()) for line in PRINTED.splitlines()[:5])
    assert [(each.time_us, each.speedup) for each in read(squeezed).measurements] == [(250, None), (125, 2)]


def test_a_markdown_table_is_read_as_csv_is(read):
    header, *rows = (f"| {line.replace(';', ' | ')} |\n" for line in CSV.splitlines())
    assert read("".join([header, "|---|---:|---:|---:|\n", *rows, "\n---\n"])).measurements == expected()


@pytest.mark.parametrize("form", ["table", "markdown", "html", "csv", "json"])
def test_a_speed_up_is_shown(read, form):
    text = formats.render(reports.unjudged([read(PRINTED.replace("1.125", "7.370"))]), form)
    assert "7.37" in text


def test_the_order_of_columns_and_keys_does_not_matter(read):
    mirrored = "".join(";".join(line.split(";")[::-1]) + "\n" for line in CSV.splitlines())
    assert sorted(read(mirrored).measurements, key=str) == sorted(expected(), key=str)
    assert read(json.dumps(dict(reversed(json.loads(JSON).items())))).measurements == expected("fwd_bwd")[::-1]


def test_a_cell_without_a_figure_is_counted(read):
    assert read(CSV.replace("2.0", "nan")).notes == ["1 cell(s) hold no figure, and are left out."]


def test_an_older_file_has_four_sizes_and_no_average(read):
    imported = read("(Batch, Heads, SeqLen, Dhead);sdpa-latency\n(4, 48, 1024, 64);0.5\n")
    assert imported.measurements == [Measurement("sdpa", Shape(4, 48, 1024, 1024, 64), 500)]
    assert "may be cut off" in imported.notes[0]


def test_a_result_that_failed_its_accuracy_check_is_shown_without_its_time(read):
    imported = read("(Batch, Heads, SeqLen, Dhead);a-latency;a-accuracy\n(4, 48, 1024, 64);0.777;0.0\n")
    text = formats.render(reports.unjudged([imported]), "table")
    assert "wrong: it failed tritonbench's accuracy check" in text
    assert "777" not in text


@pytest.mark.parametrize("form", formats.FORMATS)
def test_what_the_file_lacks_is_unknown(read, form):
    text = " ".join(formats.render(reports.unjudged([read(CSV)]), form).split())
    assert "No verdict" in text
    assert "dtype, causality, mode, samples, environment and correctness are unknown" in text
    assert "fp16" not in text


def test_no_speed_is_made_up_from_a_time(read):
    report = reports.unjudged([read(CSV)])
    assert [reading.tflops for reading in report.sheets["history"].readings] == [None, 400.5, None, None]
    assert {plot.unit for plot in plots.speed_plots(report)} == {"ms"}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (CSV[: CSV.index("00.5")], "cut off in line 2"),
        (JSON[:-30], "cut off"),
        (CSV.replace("2.0", "2.0 s"), "line 2, aten-latency: '2.0 s' is not a plain figure"),
        (CSV.replace("2.0", "2.0 ± 0.1 ms"), "not a plain figure"),
        (CSV.replace("2.0", "-2.0"), "not a plain figure"),
        (CSV.replace("2.0", "2e999"), "not a plain figure"),
        ("(Batch, Heads, SeqLen, Dhead);a-latency\n(4, 48, 1024, 64);1,234\n", "'1,234' is not a plain figure"),
        (CSV.replace("2048, 4096", "1024, 1024"), "line 3, aten-latency repeats .*line 2"),
        (CSV.replace("2048, 4096, ", ""), "line 3: .* is not a shape"),
        (CSV.replace("400.5", "400.5;1"), "line 2 has more fields"),
        ("(M, N, K);aten-latency\n(1, 2, 3);0.5\n", "flash_attention operator"),
        (JSON.replace("flash_attention", "gemm"), "another operator"),
        (PRINTED + PRINTED, "line 11: a second table starts here"),
        (re.sub(" +", " ", PRINTED), "line 6: it has empty fields, and is not aligned"),
        (PRINTED.replace("    flash_v3-speedup", ""), "line 3: it has 3 names above 4 columns"),
        (CSV.splitlines()[0] + "\n", "holds no latency"),
        ('{"tritonbench_a": ' + "[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_file_gets_one_line_with_the_cause(read, text, complaint):
    with pytest.raises(InputError, match=complaint) as raised:
        read(text)
    assert "\n" not in str(raised.value)


@settings(max_examples=150, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.sampled_from([CSV, JSON, PRINTED]),
    st.floats(0, 1),
    st.integers(0, 12),
    st.text(';,"\n-.09e()[]{}:x ', max_size=3),
)
def test_a_damaged_file_is_shown_or_refused(read, text, place, cut, added):
    start = int(place * len(text))
    try:
        imported = read(text[:start] + added + text[start + cut :])
    except InputError as error:
        assert "history" in str(error)
    else:
        assert "No verdict" in formats.render(reports.unjudged([imported]), "table")


@pytest.mark.parametrize("error", ["0 active drivers ([]). There should only be one.", "\x1b[31mCUDA OOM\x1b[0m"])
def test_an_error_that_starts_like_a_number_costs_only_its_cell(read, error):
    assert [each.error for each in read(CSV.replace("CUDA OOM", error)).measurements] == ["", "", "", error]
