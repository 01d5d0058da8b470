"""The kernels of kernels/, and a lifelike one, through the real command."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.integration

LIFELIKE = Path(__file__).parent / "kernels" / "lifelike" / "lifelike.py"
CASE = ("--shape", "2,4,1024,64", "--mode", "fwd", "--causal", "--format", "json")
# Each kernel's cell on the releases 3.1 to 3.9, when 3.1 is the baseline.
WORDS = {".": "ok", "E": "error", "C": "crash", "G": "codegen", "U": "unavailable"}
TABLE = {
    ("fp16", "sm90"): {
        "base_ptr": ".........",
        "block_ptr": "........E",
        "annotated_global": "..EEEEEEE",
        "tma_experimental_make": "EE.EEEEEE",
        "int_unit_stride": "...GGGGGG",
        "warps8_abort": "C........",
        "warp_spec_ptr": "EEEEEEEEE",
    },
    ("fp32", "sm89"): {"tf32x3_smem": "EE.....E."},
    ("fp16", "sm100"): {"warp_spec_ptr": "UUE......"},
}


@pytest.mark.parametrize(
    ("dtype", "target", "minors"),
    [
        ("fp16", "sm90", (1, 9)),
        *(pytest.param(*key, range(1, 10), marks=pytest.mark.slow) for key in TABLE),
    ],
)
def test_the_table(attnbench, kernels, dtype, target, minors):
    rows = TABLE[dtype, target]
    files = [word for name in rows for word in ("--kernel", kernels / f"{name}.py")]
    outcome = attnbench(
        "compare", *(f"triton-3.{n}" for n in minors), *files, *CASE, "--dtype", dtype, "--target", target
    )

    words = {name: [each.split()[0] for each in row] for name, row in outcome.json["matrix"].items()}
    assert words == {name: [WORDS[row[n - 1]] for n in minors] for name, row in rows.items()}


@pytest.mark.parametrize("environment", ["triton-3.9", pytest.param("triton-3.4", marks=pytest.mark.slow)])
def test_a_lifelike_kernel_is_compiled_at_full_size_and_interpreted(attnbench, environment):
    case = ("--shape", "4,16,32768,64", "--dtype", "bf16", "--mode", "fwd_bwd", "--causal", "--target", "sm90")
    (result,) = attnbench("run", "--env", environment, "--kernel", LIFELIKE, *case, "--format", "json").of("lifelike")

    assert (result["status"], result["checks"]) == ("ok", ["compiled", "interpreted"]), result
    forward, backward = result["evidence"]
    assert forward["autotuned"]
    assert (forward["config"]["BM"], forward["config"]["num_stages"]) == ("64", "2")
    assert forward["instructions"]["tma"]
    assert backward["instructions"]["wgmma"]


def test_a_fault_in_a_helper_file_is_found_by_the_interpreter(attnbench, write):
    for file in LIFELIKE.parent.glob("*.py"):
        copy = write(file.name, file.read_text().replace("cols[None, :] <= rows", "cols[None, :] <= 1 + rows"))
    kernel = copy.with_name(LIFELIKE.name)
    (result,) = attnbench("run", "--env", "triton-3.9", "--kernel", kernel, *CASE, "--dtype", "fp16").of("lifelike")

    assert result["status"] == "wrong"
