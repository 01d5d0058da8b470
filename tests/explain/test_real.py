"""Real environments and compilers. Each reproducer is run again here, as its reader would run it."""

import subprocess
from pathlib import Path

import pytest

from attnbench._envs.resolve import resolve

pytestmark = pytest.mark.integration

HERE = Path(__file__).parent
CASE = "2x4x1024x64-fp16-fwd-causal"


@pytest.fixture
def explain(attnbench):
    def run(good, bad, *selection):
        outcome = attnbench("explain", good, bad, "--reproducer", "out", "--format", "json", *selection)
        assert outcome.code == 1, outcome.err
        return next(each for each in outcome.json["findings"] if each["explained_case"])

    return run


def exit_codes(script, *names):
    commands = ([resolve(name, report=print).python, "-I", script] for name in names)
    return [subprocess.run(command, capture_output=True, check=False).returncode for command in commands]


def simulated(write, faults=""):
    spec = 'format = 1\nbase = "triton-{}"\n[variables]\nPYTHONPATH = "{}"\nFAULTS = "{}"\n'
    return [write(f"{each}.toml", spec.format(each, HERE / "simulated_gpu", faults)) for each in ("3.6", "3.9")]


def settings(finding):
    return [each["setting"] for each in finding["remedies"]]


def test_a_renamed_call_is_fixed_and_reported(explain, kernels, tmp_path):
    finding = explain(
        "triton-3.3", "triton-3.9", "--kernel", kernels / "tma_experimental_make.py", "--case", "1x1x128x64-fp16-fwd"
    )
    assert (finding["component"], finding["kernel"]) == ("triton", "fwd")
    assert settings(finding) == ["make_tensor_descriptor in place of _experimental_make_tensor_descriptor"]
    assert exit_codes(tmp_path / finding["reproducer"], "triton-3.3", "triton-3.9") == [0, 1]
    report = (tmp_path / finding["reproducer"]).with_suffix(".md").read_text()
    assert (tmp_path / finding["reproducer"]).read_text() in report
    assert all(text in report for text in ("### Describe the bug", "has no attribute", "- Triton: 3.9.0", "- GPU: "))
    assert 'File "triton/' in report and "attnbench/" not in report


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "good", "bad", "target", "remedy"),
    [
        ("block_ptr", "3.8", "3.9", "sm90", None),
        ("annotated_global", "3.2", "3.3", "sm90", "LOG2E = tl.constexpr(...)"),
        ("int_unit_stride", "3.3", "3.4", "sm90", None),
        ("warps8_abort", "3.2", "3.1", "sm90", "num_warps=4"),
        ("tf32x3_smem", "3.7", "3.8", "sm89", "num_stages=2"),
        ("warp_spec_ptr", "3.4", "3.3", "sm100", None),
    ],
)
def test_each_known_regression_is_reproduced(attnbench, explain, kernels, tmp_path, kernel, good, bad, target, remedy):
    sides, case = (f"triton-{good}", f"triton-{bad}"), CASE.replace("16", "32") if "tf32" in kernel else CASE
    finding = explain(*sides, "--kernel", kernels / f"{kernel}.py", "--case", case, "--target", target)
    assert finding["component"] == "triton"
    assert exit_codes(tmp_path / finding["reproducer"], *sides) == [0, 1]
    assert remedy in settings(finding) if remedy else not finding["remedies"]
    assert bool(finding["advice"]) == (kernel == "block_ptr")
    if kernel == "annotated_global":  # what the remedy compiled must not make the kernel itself pass
        assert attnbench("compare", *sides, "--kernel", kernels / f"{kernel}.py", "--case", case, "--fresh").code == 1
    if kernel == "int_unit_stride":
        assert finding["first_pass"]["after"] == "TritonGPUPipeline"
        assert "int_unit_stride.py:25" in finding["first_pass"]["places"]


@pytest.mark.slow
def test_a_loss_that_follows_ptxas_is_fixed_by_the_other_ptxas(explain, kernels):
    finding = explain(
        "triton-3.4", "triton-3.3", "--kernel", kernels / "base_ptr.py", "--case", "2x4x1024x128-fp16-fwd-causal"
    )
    assert (finding["component"], settings(finding)[-1]) == ("ptxas", "ptxas 12.8.93")
    assert "ptxas serialises wgmma" in [each["name"] for each in finding["changes"]]
    assert finding["reproducer"]


FALLS_BACK = """
    import torch, triton, triton.language as tl

    @triton.jit
    def kernel(x, out):
        tl.store(out + tl.arange(0, 64), tl.load(tl.make_block_ptr(x, (64,), (1,), (0,), (64,), (0,))))

    def attention(q, k, v, causal, scale):
        try:
            kernel[(1,)](q, torch.zeros_like(q))
        except {}:
            pass
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal, scale=scale)

    if __name__ == "__main__":
        attention(*torch.ones(3, 1, 1, 8, 8, device="cuda"), False, 1.0)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("caught", "flags"),
    [
        ("Exception", ["--"]),
        *((x, ["--case", "1x1x64x64-fp16-fwd", "--kernel"]) for x in ("Exception", "triton.CompilationError")),
    ],
)
def test_a_failure_that_the_host_code_catches_is_reproduced(explain, write, tmp_path, caught, flags):
    finding = explain("triton-3.6", "triton-3.9", *flags, write("mine.py", FALLS_BACK.format(caught)))
    assert (finding["kernel"], "make_tensor_descriptor" in finding["advice"]) == ("kernel", True)
    assert exit_codes(tmp_path / finding["reproducer"], "triton-3.6", "triton-3.9") == [0, 1]


@pytest.mark.slow
def test_a_programs_launch_with_helpers_of_one_name(explain, write, tmp_path):
    helper = (
        "import triton, triton.language as tl\nSTEP = tl.constexpr({})\n@triton.jit\ndef add(x):\n    return x + STEP\n"
    )
    write("one.py", helper.format(1))
    write("two.py", helper.format(2))
    program = """
        import torch, triton, triton.language as tl
        import one
        from two import add

        @triton.jit
        def kernel(x, out):
            block = tl.make_block_ptr(x, (64,), (1,), (0,), (64,), (0,))
            tl.store(out + tl.arange(0, 64), one.add(add(tl.load(block))))

        kernel[(1,)](torch.ones(64, device="cuda"), torch.empty(64, device="cuda"))
    """
    finding = explain("triton-3.6", "triton-3.9", "--", "python", write("program.py", program))
    assert (finding["backend"], finding["component"]) == ("kernel", "triton")
    assert exit_codes(tmp_path / finding["reproducer"], "triton-3.6", "triton-3.9") == [0, 1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "selection",
    [
        ("--kernel", HERE / "copying.py", "--case", "2x1x64x16-fp32-fwd"),
        ("--backend", "copy", "--", "python", HERE / "copying.py"),
    ],
    ids=["kernel", "program"],
)
def test_a_slowdown_on_a_simulated_gpu(explain, write, tmp_path, selection):
    finding = explain(*simulated(write), "--threshold", 50, *selection)
    assert (finding["kind"], finding["component"], finding["kernel"]) == ("slower", "triton", "copy")
    assert finding["shares"]["triton"] > 0.6
    assert [each["kernel"] for each in finding["kernel_times"] if each["slower"]] == ["copy"]
    assert "num_warps=2" in finding["tried"]  # and is the fastest, but wrong
    assert ("BLOCK=1024" in finding["tried"]) == ("--kernel" in selection)
    assert settings(finding) == ["num_warps=8"]
    assert "values=torch.tensor([" in (tmp_path / finding["reproducer"]).read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    "selection",
    [
        ("--kernel", HERE / "copying.py", "--case", "8x1x512x16-fp32-fwd"),
        ("--backend", "copy", "--", "python", HERE / "copying.py"),
    ],
    ids=["kernel", "program"],
)
def test_a_wrong_result_on_a_simulated_gpu(explain, write, tmp_path, selection):
    finding = explain(*simulated(write, "copy"), *selection)
    assert (finding["after"], finding["component"], finding["kernel"]) == ("wrong", "triton", "copy")
    assert [(each["setting"], each["checked"]) for each in finding["remedies"]] == [("num_warps=8", "outputs")]
    assert finding["changes"] == []
    script = tmp_path / finding["reproducer"]
    assert "elements of target that differ: 0\n" in script.with_suffix(".md").read_text()
    assert "8x1x512x16" not in "".join(finding["evidence"])
    for name, code in (("3.6", 0), ("3.9", 1)):
        variables = {"PYTHONPATH": str(HERE / "simulated_gpu"), "FAULTS": "copy"}
        command = [resolve(f"triton-{name}", report=print).python, script]
        done = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
        assert (done.returncode, done.stdout.endswith(": 0\n")) == (code, not code), done.stderr
        assert done.stdout.startswith("elements of target that differ")
