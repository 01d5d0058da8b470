"""What a kernel's file may hold besides `attention`: `prepare`, `reference` and `TOLERANCE`."""

from pathlib import Path

import pytest

from attnbench._backends._user import _tolerance
from attnbench._suites.kernel_files import read_kernel
from attnbench._suites.selection import Selection

pytestmark = pytest.mark.integration

PLAIN = """
import time
import torch

def scores(q, k, causal, scale):
    hidden = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool).triu(1) & causal
    return (q.float() @ k.float().mT * scale).masked_fill(hidden, -torch.inf)

def plain(q, k, v, *, causal, scale):
    return (scores(q, k, causal, scale).softmax(-1) @ v.float()).to(q.dtype)
"""
PREPARED = """
SUPPORTS = {"dropout", "alibi"}

def prepare(q, k, v, **keywords):
    time.sleep(0.05)
    order = torch.arange(k.shape[2]).flip(0)
    q, k, v = q.clone(), k[:, :, order][:, :, order], v * 1
    return lambda: plain(q, k, v, **keywords)

def works_ahead(q, k, v, **keywords):
    out = plain(q, k, v, **keywords)
    return lambda: out

def copies_its_work(q, k, v, **keywords):
    held = {"out": plain(q, k, v, **keywords).transpose(1, 2).float().contiguous()}
    return lambda: held["out"].transpose(1, 2).to(q.dtype)

def fills_a_buffer(q, k, v, **keywords):
    v, out = v.clone(), torch.empty_like(q, dtype=torch.float32)
    return lambda: out.copy_(plain(q, k, v, **keywords)).to(q.dtype)

def clears_only_once(q, k, v, **keywords):
    total = torch.zeros_like(q)
    return lambda: total.add_(plain(q, k, v, **keywords)).clone()

def only_paged(q, k, v, *, page_table, **keywords):
    raise ValueError(page_table)

def drops(q, k, v, *, causal, scale, dropout, alibi_slopes):
    copy, place = v.clone(), torch.arange(q.shape[2])
    logits = scores(q, k, causal, scale) - alibi_slopes[:, None, None] * (place[:, None] - place).abs()
    return lambda: (torch.nn.functional.dropout(logits.softmax(-1), dropout) @ copy.float()).to(q.dtype)
"""
SIGMOID = """
def reference(q, k, v, *, causal, scale):
    return (scores(q, k, causal, scale) - 5).sigmoid().to(v.dtype) @ v

def attention(q, k, v, *, causal, scale, bias=5):
    return ((scores(q, k, causal, scale) - bias).sigmoid().to(q.dtype).float() @ v.float()).to(q.dtype)

def slightly_off(q, k, v, **keywords):
    return attention(q, k, v, bias=5.05, **keywords)
"""
LOSSY = """
TOLERANCE = {tolerance}

def rounded(x, levels):
    step = x.float().abs().amax(-1, keepdim=True) / levels
    return (x.float() / step).round() * step

def attention(q, k, v, levels=127, **keywords):
    return plain(rounded(q, levels), rounded(k, levels), v, **keywords).to(q.dtype)

def coarser(q, k, v, **keywords):
    return attention(q, k, v, 63, **keywords)

def loses_a_row(q, k, v, **keywords):
    out = attention(q, k, v, **keywords)
    out[0, 0, -1] = 0
    return out
"""
FORWARD, BACKWARD = "2x2x200x64-fp16-fwd-causal", "2x2x200x64-bf16-bwd-causal"


FAULTY_REFERENCES = {
    "(q, k, v, **_): return q[0]": ("error", "gives (2, 200, 64) for out, not a tensor of the shape"),
    "(q, k, v, **_): return q / 0": ("error", "reference() gives a tensor that is not finite"),
    "(x): return x": ("ok", "reference() was not used"),
    "(q, k, v, causal, scale): w = scores(q, k, causal, scale).exp(); return w / w.sum(-1, keepdim=True) @ v": (
        "ok",
        "not compared on logits above 100",
    ),
}
LOSSY_CELLS = [("attention", FORWARD), ("loses_a_row", FORWARD)]
# What each file holds beside PLAIN, and its functions and cases.
FILES = {
    "prepared": (
        PREPARED,
        [
            *(("works_ahead", FORWARD), ("clears_only_once", FORWARD)),
            *(("drops", "1x4x200x64-fp16-fwd-dropout=0.25-alibi"), ("prepare", BACKWARD), ("only_paged", FORWARD)),
            *(("copies_its_work", FORWARD), ("fills_a_buffer", FORWARD), ("fills_a_buffer", "1x2x1x64-fp16-fwd")),
        ],
    ),
    "sigmoid": (
        SIGMOID,
        [
            *(("attention", case) for case in (FORWARD, BACKWARD, "1x2x1x64-fp16-bwd", "1x2x100x64-fp32-bwd")),
            *(("plain", FORWARD), ("slightly_off", FORWARD), ("slightly_off", BACKWARD)),
        ],
    ),
    "tolerant": (LOSSY.format(tolerance=0.01), LOSSY_CELLS),
    "strict": (LOSSY.format(tolerance=0), LOSSY_CELLS),
    "table": (LOSSY.format(tolerance={"fp16": 0.01}), LOSSY_CELLS[:1]),
    **{body: (f"\ndef reference{body}", [("plain", FORWARD)]) for body in FAULTY_REFERENCES},
}


@pytest.fixture(scope="module")
def results(examine, tmp_path_factory):
    """Of each file, in the order of its cells."""
    paths = {name: tmp_path_factory.mktemp("kernel") / "mine.py" for name in FILES}
    for name, (source, _) in FILES.items():
        paths[name].write_text(PLAIN + source)
    found = examine([(paths[name], *cell) for name, (_, cells) in FILES.items() for cell in cells])
    return {name: [found[(paths[name], *cell)] for cell in cells] for name, (_, cells) in FILES.items()}


def statuses(results):
    return [result["status"] for result in results]


def test_prepare_is_untimed_and_is_called_again_for_new_inputs(attnbench, write):
    cases = ("--case", "1x2x32x16-fp16-fwd", "--case", "1x2x32x16-fp16-fwd_bwd-causal", "--device", "cpu")
    cases += ("--rounds", 1)
    run = attnbench(
        "run", "--env", "pytorch", "--kernel", write("mine.py", PLAIN + PREPARED), *cases, "--format", "json"
    )
    assert [result["status"] for result in run.of("mine")] == ["ok", "ok"]
    for result in run.of("mine"):
        assert result["time_us"] < 50_000
        assert result["notes"] == ["the work of the file's prepare() is not timed, only the call that it returns"]


def test_the_prepared_call_must_do_the_work_each_time(results):
    assert statuses(results["prepared"][:4]) == ["wrong", "wrong", "ok", "ok"]
    assert "the prepared call's second run" in results["prepared"][0]["reason"]


def test_a_call_that_only_copies_what_prepare_computed_is_wrong(results):
    assert statuses(results["prepared"][5:]) == ["wrong", "ok", "ok"]
    assert "the prepared call's second run" in results["prepared"][5]["reason"]


def test_a_tolerance_that_is_for_the_files_own_tests_is_not_used(results):
    [result] = results["table"]
    assert (result["status"], "TOLERANCE was not used" in result["notes"][0]) == ("wrong", True)


@pytest.mark.parametrize("value", [0.75, -0.1, float("nan"), "0.05", True])
def test_a_tolerance_that_is_no_bound_is_refused(value):
    with pytest.raises(ValueError, match="a relative error of at most"):
        _tolerance(value)


def test_a_kernel_that_needs_a_page_table_gets_no_case_without_one(results):
    assert results["prepared"][4]["status"] == "unsupported"


def test_a_file_with_its_own_reference_is_held_to_that(results):
    sigmoid = results["sigmoid"]
    assert statuses(sigmoid) == ["ok"] * 4 + ["wrong"] * 3, [each["reason"] for each in sigmoid]
    assert all("the file's own reference()" in each["notes"][0] for each in sigmoid)
    assert set(sigmoid[1]["accuracy"]) == {"out", "dq", "dk", "dv"}


@pytest.mark.parametrize("body", FAULTY_REFERENCES)
def test_a_fault_in_the_reference_is_not_laid_on_the_kernel(results, body):
    [result], (status, words) = results[body], FAULTY_REFERENCES[body]
    assert (result["status"], words in " ".join([result["reason"], *result["notes"]])) == (status, True), result


def test_a_tolerance_admits_a_lossy_kernel_and_not_a_wrong_one(results):
    assert (statuses(results["tolerant"]), statuses(results["strict"])) == (["ok", "wrong"], ["wrong", "wrong"])
    assert results["tolerant"][0]["notes"] == ["allowed an error of 0.01, by the file's TOLERANCE"]


@pytest.mark.slow
def test_a_lossy_kernel_that_gets_worse_is_found_however_wide_its_tolerance(attnbench, write):
    file = write("int8.py", PLAIN + LOSSY.format(tolerance=0.5).replace("127", "511").replace("63", "255"))
    selection = ("--kernel", f"k={file}:attention,{file}:coarser", "--case", FORWARD, "--device", "cpu", "--rounds", 1)
    diff = attnbench("compare", "pytorch", "pytorch", *selection, "--format", "json")
    assert "less_accurate" in [finding["kind"] for finding in diff.json["findings"]]


@pytest.mark.slow
def test_a_paged_triton_kernel_is_compiled_and_its_faults_are_found_with_no_gpu(attnbench):
    file, functions = Path(__file__).with_name("paged_triton.py"), ("prepare", "ignores_the_table", "reads_the_tail")
    kernels = [word for name in functions for word in ("--kernel", f"{name}={file}:{name}")]
    case = "2x2x1x32-fp16-fwd-kv_heads=1-page=16-kv_lens=45+17"
    run = attnbench("run", "--env", "pytorch", "--target", "sm90", *kernels, "--case", case, "--format", "json")
    right, table, tail = (run.of(name)[0] for name in functions)
    assert [each["status"] for each in (right, table, tail)] == ["ok", "wrong", "wrong"], run.out
    assert {"compiled", "interpreted"} <= set(right["checks"])
    assert "is wrong even if they hold zeros" in table["reason"]
    assert "is right only if they are finite" in tail["reason"]


ONLY_PAGED = """
import served_kernels

SUPPORTS = {{"paged", "gqa", "softcap", "sinks", "alibi", "chunk", "fp8_kv"}}

def attention(q, k, v, *, causal, page_table, cu_seqlens_q=None, **keywords):
    assert causal
    packed = {{}} if cu_seqlens_q is None else {{"cu_seqlens_q": cu_seqlens_q}}
    return served_kernels.{name}(q, k, v, causal=causal, page_table=page_table, **packed, **keywords)
"""


def test_the_default_suite_checks_all_that_a_kernel_with_only_pages_declares(examine, write):
    write("served_kernels.py", Path(__file__).with_name("served_kernels.py").read_text())
    faults = ["sinks_left_out", "slopes_reversed", "cap_after_bias", "k_scale_dropped", "chunk_one_too_long"]
    files = {name: write(f"{name}.py", ONLY_PAGED.format(name=name)) for name in ["attention", *faults]}
    kernel = read_kernel(str(files["attention"]))
    cases = [case for case in Selection(kernels=(kernel,)).added_cases(kernel.name) if case.page and case.causal]
    found = examine([(file, "attention", case.id) for file in files.values() for case in cases])

    def seen(name):
        return {found[files[name], "attention", case.id]["status"] for case in cases}

    assert any(case.varlen for case in cases)
    assert {name: seen(name) for name in files} == {"attention": {"ok"}, **{name: {"ok", "wrong"} for name in faults}}
