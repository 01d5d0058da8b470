import json
import resource

import pytest

from attnbench._compare.comparison import Rules, diff_runs
from attnbench._errors import InputError
from attnbench._files import write_whole
from attnbench._model import storage
from attnbench._model.result import KernelEvidence
from tests.model.builders import error, result, run
from tests.report.records import render_diff

RUN = run(
    "base",
    [
        result(times=[10.5, 11], accuracy={"out": error(1e-4)}, deterministic=False, peak_memory_bytes=0),
        result("k", status="crash", reason="SIGABRT", target="sm90", evidence=[KernelEvidence("fwd", registers=90)]),
    ],
)
TEXT = storage.run_text(RUN)


def load(tmp_path, content):
    path = tmp_path / "run.json"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return storage.load_run(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_run_reads_back_whole(tmp_path, encoding):
    assert load(tmp_path, TEXT.encode(encoding)) == RUN


def test_the_file_has_what_the_interface_promises():
    record = json.loads(TEXT)
    assert record["format"] == 1
    assert {"torch", "triton"} <= record["environment"].keys()
    assert all({"backend", "case", "status", "reason"} <= each.keys() for each in record["results"])


def test_fields_from_a_later_release_are_passed_over(tmp_path):
    assert load(tmp_path, TEXT.replace('"backend": "k"', '"backend": "k", "new": [1]')) == RUN


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TEXT[:-40], "cut off"),
        ("", "cut off"),
        (b"\xff\xfe\xfd", "not JSON"),
        ("[1, 2]", "not an attnbench run file"),
        ('{"format": 1}', "not an attnbench run file"),
        ("[" * 200_000, "too deeply"),
        (TEXT.replace('"format": 1', '"format": 2'), "Upgrade attnbench"),
        (TEXT.replace('"crash"', '"fine"'), r"damaged.*results\[1\].status"),
        (TEXT.replace("[10.5]", "[NaN]"), "expected a number"),
        (TEXT.replace("[10.5]", "[]"), "above zero"),
        (TEXT.replace("[10.5]", '[10.5], "bursts": -1').replace(', "bursts": null', ""), "bursts to be 1 or more"),
        (TEXT.replace("[10.5]", f"[1{'0' * 400}]"), "damaged"),
        (TEXT.replace('"complete": true', '"complete": "no"'), "expected bool"),
        (TEXT.replace('"backend": "k"', '"backend": null'), "expected str"),
        (TEXT.replace("2x16x", "0x16x"), "batch is 0"),
        (storage.run_text(run("twice", [result(), result()])), "twice"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_file_gets_one_line(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause) as raised:
        load(tmp_path, content)
    assert "\n" not in str(raised.value)


def places(value):
    keys = value.keys() if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    return [place for key in keys for place in [(value, key), *places(value[key])]]


@pytest.mark.parametrize(
    "junk",
    [None, -1, 0, 1e308, 1e-320, 10**400, "", "x", True, [], [[]], {}, {"a": None}],
    ids=lambda junk: repr(junk)[:9],
)
def test_damage_to_any_field_is_refused_or_harmless(tmp_path, junk):
    for index in range(len(places(json.loads(TEXT)))):
        record = json.loads(TEXT)
        holder, key = places(record)[index]
        holder[key] = junk
        try:
            damaged = load(tmp_path, json.dumps(record))
        except InputError:
            continue
        for runs in ([RUN, damaged], [damaged, RUN]):
            diff = diff_runs(runs, Rules())
            assert diff.verdict.text in render_diff(diff, "table"), key


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "run.json"
    path.write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(OSError, match="File too large"):
            write_whole(path, TEXT)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("run.json", "old")]
