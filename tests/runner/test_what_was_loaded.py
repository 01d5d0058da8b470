"""Overlays that do not take effect, sources that change during a run, and modules that are missing."""

import json

import pytest

from attnbench._runner.guards import overlay_use
from tests.runner.interruptions import LONG, SELECTION, SHORT, gated

SMALL = ("--case", SHORT.id, "--device", "cpu", "--rounds", 1, "--format", "json")
USES_MYLIB = """
import mylib, torch

def attention(q, k, v, *, causal, scale):
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal, scale=scale)
"""


def test_a_library_is_told_apart_by_its_content(write, tmp_path):
    def hashed(site, name, content):
        write(f"{site}/mylib/__init__.py", "")
        write(f"{site}/mylib/{name}", content)
        return overlay_use.hashes_of([tmp_path / site])["mylib"]

    assert hashed("a", "_C.so", "one") == hashed("b", "_C.so", "one") != hashed("c", "_C.so", "two")
    assert hashed("d", "libmy.so.9", "one") != hashed("e", "libmy.so.9", "two")


@pytest.mark.integration
@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (["site/mylib/__init__.py", "k/mylib.py"], "k/mylib.py, and not from"),
        (["site/build.py", "site/src/mylib/__init__.py", "k/mylib.py"], "no cell loaded anything from ./site"),
    ],
    ids=["shadowed", "nested"],
)
def test_an_overlay_that_did_not_take_effect_is_exit_3(attnbench, write, tmp_path, files, cause):
    for name in files:
        write(name, "")
    kernel = write("k/uses.py", USES_MYLIB)
    done = attnbench("run", "--env", "pytorch+./site", "--kernel", kernel, *SMALL, "--out", "run.json")
    assert (done.code, done.out) == (3, "")
    assert "did not take effect" in done.err
    assert cause in done.err
    assert not any(json.loads(path.read_text())["complete"] for path in tmp_path.glob("run.json"))


@pytest.mark.integration
def test_a_package_that_is_found_through_its_pth_file_can_be_laid_over(attnbench, write):
    write("site/outer/__init__.py", "")
    write("site/outer/inside/mylib.py", "import outer")
    write("site/outer.pth", "outer/inside\n")
    write("site/outer-1.dist-info/METADATA", "Name: outer\nVersion: 1\n")
    done = attnbench("run", "--env", "pytorch+./site", "--kernel", write("k/uses.py", USES_MYLIB), *SMALL)
    assert [result["status"] for result in done.of("uses")] == ["ok"]


@pytest.mark.slow
@pytest.mark.parametrize("command", [("compare", "pytorch"), ("bisect", "--good", "pytorch", "--bad")], ids=str)
def test_so_is_a_requirement_that_no_cell_loads(attnbench, command):
    done = attnbench(*command, "pytorch+six>=1.16", "--backend", "naive", *SMALL)
    assert (done.code, done.out) == (3, "")
    assert "no cell loaded anything from six>=1.16. It offers six" in done.err


@pytest.mark.integration
def test_overlays_that_work_pass_and_a_missing_module_names_the_overlay_to_add(attnbench, write):
    write("checkout/mylib/__init__.py", "")
    write("extra/unused.py", "")  # on both sides, so the comparison is not about it
    kernel = write("k/uses.py", USES_MYLIB)
    sides = ("pytorch+./extra+./checkout/mylib", "pytorch+./extra")
    done = attnbench("compare", *sides, "--kernel", kernel, *SMALL, "--runs", "runs")
    assert (done.code, [each["cause"] for each in done.of("uses")]) == (
        1,
        ["error: No module named 'mylib' (uses.py:2)"],
    )
    [result] = json.loads(next(kernel.parents[1].glob("runs/2-*")).read_text())["results"]
    assert result["notes"] == ["Add the package that provides mylib, as in pytorch+./extra+mylib"]


@pytest.mark.integration
def test_an_edit_during_a_run_stops_it_and_a_second_run_cannot_take_its_file(attnbench, tmp_path):
    command = ("run", "--env", "pytorch", *SELECTION, "--out", "run.json")
    with gated(tmp_path, *command) as first:
        first.next_waiter()
        before = (tmp_path / "run.json").read_text()
        second = attnbench("run", "--env", "pytorch", "--backend", "naive", *SMALL, "--out", "run.json")
        assert (second.code, (tmp_path / "run.json").read_text()) == (3, before)
        assert "Another run is writing run.json" in second.err
        with (tmp_path / "gated.py").open("a") as file:
            file.write("# edited\n")
        first.open()
        code, out, err = first.end()
    assert (code, out) == (3, "")
    assert "gated.py was edited during the run" in err
    assert [each["case"] for each in json.loads((tmp_path / "run.json").read_text())["results"]] == [SHORT.id]
    assert not list(tmp_path.glob(".run.json*"))


@pytest.mark.integration
def test_so_does_an_edit_to_a_module_that_no_reading_of_the_kernel_finds(attnbench, write):
    helper = write("helper.py", "")
    kernel = USES_MYLIB.replace(
        "import mylib, torch", "import importlib, torch\nimportlib.import_module('hel' + 'per')"
    )
    kernel = kernel.replace(
        "    return", f"    if q.shape[2] == 64: open({str(helper)!r}, 'w').write('x = 1')\n    return"
    )
    done = attnbench("run", "--env", "pytorch", "--kernel", write("k.py", kernel), *SMALL, "--case", LONG.id)
    assert (done.code, done.out) == (3, "")
    assert f"{helper} was edited during the run" in done.err


@pytest.mark.integration
def test_a_module_that_the_kernel_writes_for_each_shape_is_no_edit(attnbench, write):
    generate = """
    open("generated.py", "w").write(f"LENGTH = {q.shape[2]}")
    spec = importlib.util.spec_from_file_location("generated", os.path.abspath("generated.py"))
    sys.modules["generated"] = importlib.util.module_from_spec(spec)
    return"""
    kernel = USES_MYLIB.replace("mylib", "importlib.util, os, sys").replace("\n    return", generate)
    done = attnbench("run", "--env", "pytorch", "--kernel", write("k.py", kernel), *SMALL, "--case", LONG.id)
    assert [each["status"] for each in done.json["results"]] == ["ok", "ok"]


@pytest.mark.integration
def test_an_unused_overlay_is_found_in_shards_and_beside_a_known_failure(attnbench, write):
    write("site/unused.py", "")
    sides = ("compare", "pytorch", "pytorch+./site", "--backend", "naive", "--case", SHORT.id, "--rounds", 1)
    sharded = attnbench(*sides, "--devices", "cpu")
    assert (sharded.code, "no cell loaded anything from ./site" in sharded.err) == (3, True)
    known = write("known.toml", '[[known]]\nbackend = "uses"\nreason = "mylib is not out yet"\n')
    beside = attnbench(*sides, "--device", "cpu", "--kernel", write("uses.py", USES_MYLIB), "--known", known)
    assert beside.code == 3
    assert beside.out.splitlines()[-1].startswith("No verdict: no cell loaded anything from the overlay ./site")
