"""Which outcomes without a GPU are verdicts on the kernel. Each kernel is the control with one thing changed."""

import itertools
import json
from pathlib import Path

import pytest

from attnbench._model.case import Case
from attnbench._runner.workloads import reduction

integration = pytest.mark.integration

KERNELS = Path(__file__).parents[2] / "kernels"
CONTROL = (KERNELS / "base_ptr.py").read_text()
RAGGED, LONG, GROUPED = "2x8x147x64-fp16-fwd", "1x1x1024x64-fp16-fwd", "1x32x128x64-fp16-fwd-kv_heads=8"
SHORT = "1x1x128x64-fp16-fwd"
SDPA = "torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal, scale={}scale)"
RIGHT, WRONG = SDPA.format(""), SDPA.format("2 * ")
TRITON = "inner(q, k, v, causal=causal, scale=scale)"


def edited(*changes, source=CONTROL):
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in source
        source = source.replace(old, new)
    return source


def function(*lines):
    return "\ndef attention(q, k, v, *, causal, scale):\n" + "".join(f"    {line}\n" for line in lines)


def around(*lines, source=CONTROL):
    return edited("def attention", "def inner", source=source) + function(*lines)


def with_counts(first, second):
    return edited("scale, seq, D:", "scale, seq, A, B, D:", "scale, n, D=d", f"scale, n, {first}, {second}, D=d")


def arguments(folder, sources):
    for name, source in sources.items():
        (folder / f"{name}.py").parent.mkdir(exist_ok=True)
        (folder / f"{name}.py").write_text(source)
    return [word for name in sources if "/" not in name for word in ("--kernel", folder / f"{name}.py")]


@pytest.fixture(scope="module")
def run(attnbench_once, tmp_path_factory):
    def run_kernels(case, sources, *more):
        files = arguments(tmp_path_factory.mktemp("kernels"), sources)
        done = attnbench_once("run", "--env", "pytorch", *files, "--case", case, "--format", "json", *more)
        return {(each["backend"], each.get("target", "")): each for each in done.json["results"]}

    return run_kernels


@pytest.fixture(scope="module")
def ragged(run):
    mixed_up = "head = (tl.program_id(1) // B * A + tl.program_id(1) % B) *"
    helper = "import sys, pathlib\nsys.path.insert(0, str(pathlib.Path(__file__).parent / 'src'))\n"
    sources = {
        "stray_store": edited("out, mask=rows[:, None] < seq)", "out)"),
        "stray_load": edited(", mask=rows[:, None] < seq, other=0.0", ""),
        "asserts": around(f"o = {TRITON} / 0", "assert o.isfinite().all(), 'NaN in output'", "return o"),
        "eight_heads": around(f"o = {TRITON}", "assert q.shape[1] == 8", "return o"),
        "mixed_up": edited("head = tl.program_id(1) *", mixed_up, source=with_counts("b", "h")),
        "src/impl": CONTROL,
        "lazy": helper + function("import impl", "return impl.attention(q, k, v, causal=causal, scale=scale)"),
        "sdpa_cuda": "import torch, triton" + function("assert q.is_cuda", f"return {RIGHT}"),
        "asks_early": "import torch\ntorch.cuda.get_device_properties(0).pci_bus_id\n" + CONTROL,
        "plain_failure": function("return q @ k"),
        "top_from_zero": edited('tl.full([BM], float("-inf")', "tl.full([BM], 0.0"),
        "cached_by_q": around(f"return OUTS.setdefault(q.sum().item(), {TRITON})") + "OUTS = {}\n",
    }
    return run(RAGGED, sources)


@integration
def test_a_store_out_of_bounds_is_a_crash_at_its_line(ragged):
    result = ragged["stray_store", "sm90"]
    line = next(number for number, text in enumerate(CONTROL.splitlines(), 1) if "tl.store" in text)
    assert (result["status"], result["location"]) == ("crash", f"stray_store.py:{line}")


@integration
@pytest.mark.parametrize(
    ("kernel", "reason"),
    [("top_from_zero", "on logits below -100"), ("cached_by_q", "did not change when k and v did")],
)
def test_the_interpreter_also_tries_low_logits_and_new_keys(ragged, kernel, reason):
    result = ragged[kernel, "sm90"]
    assert (result["status"], reason in result["reason"]) == ("wrong", True), result


@integration
def test_a_load_just_past_the_end_that_is_masked_later_is_only_noted(ragged):
    result = ragged["stray_load", "sm90"]
    assert (result["status"], result["checks"]) == ("ok", ["compiled", "interpreted"])
    assert "a load reaches outside Q" in result["notes"][0]


@integration
def test_an_assertion_counts_on_results_and_not_on_the_reduced_shape(ragged):
    assert (ragged["asserts", "sm90"]["status"], ragged["asserts", "sm90"]["reason"]) == ("error", "NaN in output")
    assert ragged["eight_heads", "sm90"]["status"] == "ok"


@integration
def test_counts_taken_for_each_other_are_wrong(ragged, run):
    assert ragged["mixed_up", "sm90"]["status"] == "wrong"
    keys = "(tl.program_id(1) // A * B + tl.program_id(1) % A // B) * seq * D"
    source = edited("K + head", f"K + {keys}", "V + head", f"V + {keys}", source=with_counts("h", "k.shape[1]"))
    assert run(GROUPED, {"groups": source + "\nSUPPORTS = {'gqa'}"})["groups", "sm90"]["status"] == "wrong"


@integration
def test_only_a_failure_for_want_of_a_gpu_is_tried_again(ragged):
    assert ragged["lazy", "sm90"]["checks"] == ["compiled", "interpreted"]
    assert (ragged["sdpa_cuda", "sm90"]["status"], ragged["sdpa_cuda", "sm90"]["checks"]) == ("ok", ["interpreted"])
    assert (ragged["plain_failure", ""]["status"], ragged["plain_failure", ""]["location"]) == (
        "error",
        "plain_failure.py:3",
    )


@integration
def test_a_gap_in_the_stand_in_is_excused_at_import(ragged):
    assert ragged["asks_early", "sm90"]["status"] == "unavailable"


@integration
@pytest.mark.slow
def test_an_autotuner_runs_a_trial_and_another_config(run):
    def tuned(name, sizes, options="", source=CONTROL):
        tuner = f"@triton.autotune([triton.Config({{'{name}': size}}) for size in {sizes}], key=[]{options})"
        untuned = edited(f" {name}={name},", "", ", num_warps=WARPS, num_stages=STAGES", "", source=source)
        return edited("@triton.jit", f"{tuner}\n@triton.jit", source=untuned)

    adding = edited("tl.store", "tl.atomic_add", "empty_like", "zeros_like")
    sources = {
        "fixed_grid": tuned("BM", (128, 64)),
        "never_reset": tuned("BN", (64, 32), source=adding),
        "reset": tuned("BN", (64, 32), ", reset_to_zero=['O']", adding),
        "only_reset": tuned("BN", (64, 32), ", reset_to_zero=['O']", edited("tl.store", "tl.atomic_add")),
    }
    results = {name: result for (name, _), result in run(SHORT, sources).items()}
    assert results["fixed_grid"]["reason"].startswith("with another autotune config (fwd at BM=64): out is unwritten")
    assert "needs reset_to_zero" in results["never_reset"]["reason"]
    assert (results["reset"]["status"], results["reset"]["checks"]) == ("ok", ["compiled", "interpreted"])
    assert results["only_reset"]["reason"].startswith("out is unwritten")


SUMS_DQ = """
import torch, triton, triton.language as tl

@triton.autotune([triton.Config({}, num_warps=warps) for warps in (4, 8)], key=[], reset_to_zero=["DQ"])
@triton.jit
def halves(PART, DQ):
    places = tl.arange(0, 128 * 64)
    tl.atomic_add(DQ + places, tl.load(PART + places) / 2)

def summed(part):
    dq = torch.zeros(part.shape, device=part.device)
    halves[(2,)](part.contiguous(), dq)
    return dq.to(part.dtype)
""" + function("q = q.view_as(q)", "q.register_hook(summed)", f"return {RIGHT}")


@integration
@pytest.mark.slow
def test_faults_in_summing_dq(run):
    sources = {
        "right": SUMS_DQ,
        "never_reset": edited(', reset_to_zero=["DQ"]', "", source=SUMS_DQ),
        "racing": edited("tl.atomic_add(DQ + places,", "tl.store(DQ + places, tl.load(DQ + places) +", source=SUMS_DQ),
    }
    results = {name: result for (name, _), result in run(f"{SHORT}_bwd", sources).items()}
    assert (results["right"]["status"], results["right"]["checks"]) == ("ok", ["compiled", "interpreted"])
    assert "needs reset_to_zero or restore_value: on the first call, dq is wrong" in results["never_reset"]["reason"]
    assert (results["racing"]["status"], results["racing"]["location"]) == ("wrong", "racing.py:8")


@integration
def test_the_true_length_decides(run):
    sources = {
        "two_paths": around(f"return {RIGHT} if q.shape[2] < 512 else 2 * {TRITON}"),
        "multiples": edited("triton.cdiv(n, BM)", "4 * (n // 512)"),
    }
    results = run(LONG, sources)
    assert results["two_paths", "sm90"]["status"] == "wrong"
    assert (results["multiples", "sm90"]["status"], results["multiples", "sm90"]["checks"][-1]) == ("ok", "interpreted")


@integration
def test_out_of_reach_a_kernel_that_never_ran_is_named(run):
    sources = {
        "two_paths": around(f"return {RIGHT} if q.shape[2] < 8192 else {TRITON}"),
        "multiples": edited("triton.cdiv(n, BM)", "4 * (n // 512)"),
        "no_short_ones": around(f"o = {TRITON}", "assert q.shape[2] >= 8192", "return o"),
    }
    results = run("1x1x8192x64-fp16-fwd", sources)
    assert {each["status"] for each in results.values()} == {"ok"}
    assert "did not run fwd" in results["two_paths", "sm90"]["unchecked"]
    assert results["multiples", "sm90"]["checked_case"] == LONG
    assert results["no_short_ones", "sm90"]["checks"] == ["compiled"]


@integration
def test_every_target_gets_a_status(run):
    hopper = "torch.cuda.get_device_capability()[0] >= 9"
    results = run(SHORT, {"arch": around(f"return {TRITON} if {hopper} else {WRONG}")}, "--target", "sm80,sm90")
    assert {target: each["status"] for (_, target), each in results.items()} == {"sm80": "wrong", "sm90": "ok"}


@integration
def test_a_break_behind_a_fallback_and_a_lost_check_are_findings(attnbench, tmp_path):
    guarded = ("try:", f"    return {TRITON}", "except Exception:", f"    return {RIGHT}")
    hangs = edited("for start in range(0, stop, BN):", "start = 0\n    while start < stop:")
    sources = {"fallback": around(*guarded, source=(KERNELS / "block_ptr.py").read_text()), "a/old": CONTROL}
    files = [*arguments(tmp_path, {**sources, "a/new": hangs}), "--kernel", "hang=a/old.py,a/new.py"]
    options = ("--case", SHORT, "--rounds", 1, "--timeout", 12, "--format", "json")
    done = attnbench("compare", "triton-3.8", "triton-3.9", *files, *options)

    (lost,), unchecked = done.of("fallback"), done.of("hang")[-1]  # a `while` loop loses its pipelining too
    assert (done.code, lost["kind"], unchecked["kind"]) == (1, "codegen", "inconclusive")
    assert lost["cause"].startswith("fwd: no longer launched, as the host code caught: Block pointers")
    assert "no answer for 12 s" in unchecked["cause"]
    assert not done.json["comparisons"][0]["coverage"]["compiled_and_interpreted"]


@integration
@pytest.mark.slow
@pytest.mark.parametrize("environment", ["triton-3.1", "triton-3.9"])
@pytest.mark.parametrize(
    ("error", "fault"),
    [("CompilationError", ("tl.arange(0, D)", "tl.arange(0, 3)")), ("OutOfResources", ("=STAGES", "=40"))],
)
def test_a_fallback_is_checked_if_it_catches_only_tritons_error(attnbench, write, environment, error, fault):
    assert fault[0] in CONTROL
    guarded = ("try:", f"    return {TRITON}", f"except triton.{error}:", f"    return {WRONG}")
    kernel = write("mine.py", around(*guarded, source=CONTROL.replace(*fault)))
    done = attnbench("run", "--env", environment, "--kernel", kernel, "--case", SHORT, "--format", "json")
    assert [each["status"] for each in done.of("mine")] == ["wrong"]


@integration
def test_an_overlay_and_an_edited_module_are_named(attnbench, write, tmp_path):
    for side, call in (("lib1", RIGHT), ("lib2", WRONG)):
        write(f"{side}/mylib/__init__.py", "import torch" + function(f"return {call}"))
    write("src/impl.py", "import torch" + function(f"return {RIGHT}"))
    write("uses.py", "from mylib import attention")
    write("own.py", "import sys\nsys.path.insert(0, __file__[:-6] + 'src')\nfrom impl import attention")
    options = ("--kernel", "uses.py", "--kernel", "own.py", "--case", SHORT, "--rounds", 1)
    attnbench("run", "--env", "pytorch+./lib1", *options, "--out", "old.json")
    write("src/impl.py", "import torch.no_such_module")
    attnbench("run", "--env", "pytorch+./lib2", *options, "--out", "new.json")
    done = attnbench("diff", "old.json", "new.json", "--format", "json")

    assert done.of("uses")[0]["suspect"].startswith("overlay mylib (likely")
    assert done.of("own")[0]["suspect"].startswith("module impl (likely")
    modules = json.loads((tmp_path / "old.json").read_text())["environment"]["kernel_modules"]
    assert {name: list(hashes) for name, hashes in modules.items()} == {"uses": ["mylib"], "own": ["impl"]}
    refused = attnbench("run", "--env", "pytorch+./lib1", *options, "--out", "old.json", "--resume")
    assert (refused.code, "module impl was" in refused.err) == (2, True)


@pytest.mark.parametrize("choose", [reduction.reduced, reduction.confirming])
def test_unequal_counts_stay_unequal(choose):
    for batch, kv_heads, group in itertools.product((1, 2, 3, 4, 8), repeat=3):
        small = choose(Case(batch, kv_heads * group, 32768, 64, kv_heads=kv_heads))
        assert small.batch != small.heads or batch == kv_heads * group
        assert small.kv_heads**2 != small.heads or kv_heads == group


@pytest.mark.parametrize(
    ("true", "wanted"),
    [((4, 16), (4, 16, 512)), ((8, 32), (8, 32, 256)), ((64, 32), (2, 32, 256)), ((64, 512), (64, 3, 256))],
)
def test_the_most_heads_that_one_call_affords(true, wanted):
    case = Case(*true, 8192, 64)
    crowded = reduction.with_most_heads(case, reduction.reduced(case))
    assert (crowded.batch, crowded.heads, crowded.seq_len) == wanted


@pytest.mark.parametrize(("length", "divisor"), [(32768, 512), (6144, 1536), (7680, 192), (8200, 8)])
def test_a_confirming_length_keeps_divisors_and_the_ragged_block(length, divisor):
    shorter = reduction.confirming(Case(4, 16, length, 64)).seq_len
    assert (shorter < length, shorter % divisor, shorter % 128) == (True, 0, length % 128)
