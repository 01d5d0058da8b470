"""A Triton that our hooks do not fit ends the run, and no kernel is blamed. Each is a real one, edited."""

import importlib.util
import os
import re
import shutil
from pathlib import Path

import pytest

from attnbench._envs.resolve import resolve

pytestmark = pytest.mark.integration

CASE = ("--case", "1x1x128x64-fp16-fwd", "--format", "json")
UNKNOWN = "attnbench does not know this Triton: "
SDPA = "torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal, scale=scale)"
CAUTIOUS = f"""
import torch
import triton
import triton.language as tl

@triton.jit
def touch(x, RARE: tl.constexpr):
    if RARE:
        {{}}

def attention(q, k, v, *, causal, scale):
    touch[(1,)](q, False)
    try:
        touch[(1,)](q, True)
    except BaseException:
        pass
    return {SDPA}
"""
slow = pytest.mark.slow


@pytest.fixture
def altered(tmp_path):
    """The name of an environment whose Triton has `old` replaced in a file."""

    def alter(file, old, new):
        (source,) = Path(resolve("pytorch", report=print).python).parents[1].glob("lib/*/site-packages/triton")
        copy = tmp_path / "overlay" / "triton"
        shutil.copytree(source, copy, copy_function=os.symlink, ignore=shutil.ignore_patterns("__pycache__"))
        text, count = re.subn(old, new, (source / file).read_text())
        assert count
        (copy / file).unlink()
        (copy / file).write_text(text)
        return f"pytorch+{copy.parent}"

    return alter


def ended_by(outcome):
    """The hook and the cause."""
    assert (outcome.code, outcome.out) == (3, ""), outcome.err
    words = " ".join(outcome.err.split())
    assert "No kernel is to blame" in words
    return re.search(f"{UNKNOWN}(.*?) Cause: (.*?) Loaded: ", words).groups()


INTERPRETER, COMPILER = "runtime/interpreter.py", "compiler/compiler.py"
LOADING = r"( +)(self.module, self.function, self.n_regs)"
CHANGES = {
    "renamed": (INTERPRETER, "cast_impl", "convert", "InterpreterBuilder.cast_impl", "no attribute 'cast_impl'"),
    "aborts": (COMPILER, LOADING, r"\1os.abort()\n\1\2", "the fake driver", "SIGABRT"),
    "wants more": (COMPILER, LOADING, r"\1_, \2", "the fake driver", "not enough values to unpack"),
    "bypassed": (
        INTERPRETER,
        r"return self.create_masked_store\(ptr, val, mask.*",
        "return _interpreter.store(ptr.data, val.data, mask.data)",
        "the interpreter's bounds check",
        "a store at offset 1 of a tensor: expected ('STRAY_STORE', 'x'), got ()",
    ),
    "reordered": (
        INTERPRETER,
        r"(create_masked_store\((?:self, )?)(\w+), (\w+), (\w+)",
        r"\1\4, \2, \3",
        "InterpreterBuilder.create_masked_store",
        "ValueError",
    ),
    "unwatched": ("runtime/jit.py", r"kernel\.launch_metadata\(.*", "None", "the launch recorder", "got []"),
    "quiet": ("backends/nvidia/compiler.py", r"""['"]-v['"], """, "", "the assembler's log", "no count of registers"),
    "unlimited": (COMPILER, "> max_shared", "> 2 * max_shared", "the resource limits", "was not refused"),
    "keyed otherwise": (
        "runtime/cache.py",
        r"\{src\.hash\(\)\}",
        "{src.fn.cache_key}{src.signature}{src.constants}{src.attrs}",
        "the key of the compile cache",
        "expected 2, got 1",
    ),
    "remembers": ("runtime/autotuner.py", r"self\.cache\b", "self.picks", "Autotuner.run", "no attribute 'cache'"),
}


@pytest.mark.parametrize("change", [name if name == "bypassed" else pytest.param(name, marks=slow) for name in CHANGES])
def test_a_run_names_the_hook(attnbench, altered, write, change):
    *edit, hook, cause = CHANGES[change]
    kernel = write("mine.py", CAUTIOUS.format("tl.load(x)"))
    found = ended_by(attnbench("run", "--env", altered(*edit), "--kernel", kernel, *CASE))

    assert found[0] == hook
    assert cause in found[1]


def test_a_hook_that_fails_only_on_a_users_kernel_ends_the_run_even_if_the_host_code_catches_it(
    attnbench, altered, write
):
    environment = altered(INTERPRETER, r"self\.unary_op\(arg, np\.cos\)", "self.unary_op(arg=arg, op=np.cos)")
    kernel = write("mine.py", CAUTIOUS.format("tl.cos(tl.load(x).to(tl.float32))"))

    assert (
        ended_by(attnbench("run", "--env", environment, "--kernel", kernel, *CASE))[0] == "InterpreterBuilder.unary_op"
    )


def test_a_launch_that_the_interpreter_cannot_run_is_unchecked_even_if_the_host_code_catches_it(attnbench, write):
    assembly = 'tl.inline_asm_elementwise("brev.b32 $0, $1;", "=r,r", [tl.program_id(0)], tl.int32, True, 1)'
    kernel = write("mine.py", CAUTIOUS.format(assembly))
    (result,) = attnbench("run", "--env", "pytorch", "--kernel", kernel, *CASE).of("mine")

    assert (result["status"], result["checks"]) == ("ok", ["compiled"])
    assert "inline_asm" in result["unchecked"]


@slow
def test_a_variable_that_breaks_all_compiling_is_named(attnbench, kernels):
    variables = os.environ | {"PTXAS_OPTIONS": "--no-such-option"}
    outcome = attnbench("run", "--env", "pytorch", "--kernel", kernels / "base_ptr.py", *CASE, env=variables)

    assert "no-such-option" in ended_by(outcome)[1]
    assert "PTXAS_OPTIONS=--no-such-option" in outcome.err


def test_the_doctor_names_the_hook(attnbench, altered):
    *edit, hook, cause = CHANGES["aborts"]
    found = ended_by(attnbench("doctor", "--env", altered(*edit), "--device", "cpu"))

    assert found[0] == hook
    assert cause in found[1]


@slow
def test_the_doctor_does_not_trust_a_remembered_proof(attnbench, altered, kernels, tmp_path):
    switch = tmp_path / "switch"
    environment = altered(COMPILER, "> max_shared", f"> max_shared and not os.path.exists({str(switch)!r})")
    run = ("run", "--env", environment, "--kernel", kernels / "base_ptr.py", *CASE)
    assert attnbench(*run).code == 0
    switch.touch()

    assert attnbench(*run).code == 0
    assert ended_by(attnbench("doctor", "--env", environment, "--device", "cpu"))[0] == "the resource limits"


@slow
@pytest.mark.parametrize("environment", ["triton-3.1+numpy==2.2.*", "triton-3.1+numpy==2.4.*"])
def test_a_numpy_that_an_old_interpreter_cannot_use_leaves_the_numerics_unchecked(attnbench, kernels, environment):
    outcome = attnbench("run", "--env", environment, "--kernel", kernels / "base_ptr.py", *CASE)
    (result,) = outcome.of("base_ptr")

    assert (outcome.code, result["checks"]) == (0, ["compiled"])
    assert "with NumPy 2." in result["unchecked"]


@pytest.mark.parametrize("environment", ["triton-3.1", "triton-3.9"])
def test_the_proofs_for_a_gpu_pass_on_the_fake_driver_and_yield_where_no_launch_works(scenarios, environment):
    answers = scenarios("compiling", environment)

    assert answers["gpu_proofs"] == ["the key of the compile cache", ""]
    assert answers["gpu_proofs_with_no_driver"][0] == "a launch without hooks"


@slow
def test_a_hook_that_does_nothing_fails_a_proof(scenarios):
    answers = scenarios("idle_hooks", "pytorch")
    unnoticed = {title for noticed in answers.values() for title, hook in noticed.items() if hook is None}

    assert len(answers["compiler"]) > 5
    assert len(answers["interpreter"]) > 25
    # This release does as these two would.
    assert unnoticed == {
        "nothing",
        "fixes._ignore_nans_in_extremes: ReduceOps.min_max",
        "floats.install: InterpreterBuilder.create_clampf",
        "durations.keeping: HIPBackend.add_stages",  # proved for an AMD target
    }


@pytest.mark.gpu
def test_the_hooks_prove_themselves_on_a_gpu(attnbench):
    outcome = attnbench("doctor", "--env", "current" if importlib.util.find_spec("torch") else "pytorch")
    words = " ".join(outcome.out.split())

    assert outcome.code != 3, outcome.err
    assert "The proofs for cuda" not in words
    assert re.search(r"passed their proofs: \d+ for sm90, 7 for cuda", words)
