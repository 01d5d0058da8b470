"""Every autotune config, NaN around the inputs, stalls and sanitizers: on a simulated GPU, and on a real one."""

import json
from pathlib import Path

import pytest

from tests.worker.test_faults import EVEN, HUGE, LONG, RAGGED, WIDE, line_of
from tests.worker.test_on_gpu import ENV

pytestmark = pytest.mark.integration


@pytest.mark.slow
def test_on_a_simulated_gpu(python_with_torch, tmp_path):
    answers = json.loads(python_with_torch(Path(__file__).with_name("simulated_launches.py"), tmp_path))

    assert answers["mid_config"]["reason"].startswith("with another autotune config (fwd at BM=64, BN=128, num_warps=4")
    assert answers["retune_len"]["notes"] == [
        "fwd is tuned again for each new length, since its autotune key holds seq"
    ]
    assert "not finite in 147 rows, first at batch 0, head 1" in answers["overread"]["reason"]
    untimed = {each["name"]: each.get("untimed", False) for each in answers["two_passes"]["evidence"]}
    assert untimed == {"in_forward": True, "in_both": False, "in_backward": False}
    assert answers["warming"] == [0, 2]  # the first and the last head
    assert answers["passes"] == ["no fault under compute-sanitizer"]
    assert (answers["reports"]["status"], answers["reports"]["location"]) == ("crash", "overread.py:25")


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "case", "status", "words"),
    [
        ("base_ptr", HUGE, "crash", ""),
        ("offset64", HUGE, "ok", ""),
        ("long_wrap", LONG, "wrong", ""),
        ("wide_group", WIDE, "wrong", ""),
        ("mid_config", f"{EVEN}-causal", "wrong", "BM=64, BN=128"),
        ("false_hint", RAGGED, "wrong", ""),
        ("overread", RAGGED, "wrong", "not finite"),
        ("dependent_launch", EVEN, "wrong", ""),
        ("retune_len", EVEN, "ok", "key holds seq"),
    ],
)
def test_the_known_answers(attnbench, kernels, name, case, status, words):
    (result,) = attnbench("run", *ENV, "--kernel", kernels / f"{name}.py", "--case", case).of(name)
    assert (result["status"], words in json.dumps(result)) == (status, True), result


@pytest.mark.gpu
def test_a_sanitizer_names_the_line(attnbench, kernels):
    files = [word for name in ("overread", "offset64") for word in ("--kernel", kernels / f"{name}.py")]
    run = attnbench("run", *ENV, *files, "--case", RAGGED, "--sanitize")
    (stray,), (right,) = run.of("overread"), run.of("offset64")
    assert (stray["status"], stray["location"]) == ("crash", line_of("overread", "v = tl.load"))
    assert (right["status"], right["notes"][0].startswith("no fault under compute-sanitizer")) == ("ok", True)
