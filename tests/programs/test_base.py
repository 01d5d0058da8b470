import os
import shutil
import subprocess
from pathlib import Path

import pytest

from attnbench._envs import sites
from attnbench._envs.environment import Environment
from attnbench._errors import InputError
from attnbench._suites import base

SCRIPT = """
import torch
from mine.kernels import scale

x = torch.randn(256, device="cuda")
scale[(2,)](x, torch.empty_like(x), 2.0, BLOCK=128)
"""


@pytest.fixture
def git(tmp_path, monkeypatch):
    def run(*arguments):
        settings = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "protocol.file.allow=always"]
        return subprocess.run(["git", *settings, *arguments], capture_output=True, text=True, check=True).stdout

    monkeypatch.chdir(tmp_path)
    run("init", "-q")
    return run


def commit(git):
    git("add", "-A")
    git("commit", "-q", "-m", "a change")


def test_the_copy_has_the_commit_its_submodules_and_what_git_ignores(git, write, tmp_path, monkeypatch):
    monkeypatch.setenv("ATTNBENCH_CACHE", str(tmp_path / ".git" / "cache"))
    write("inner/version", "old")
    for step in (["init", "-q"], ["add", "-A"], ["commit", "-q", "-m", "old"]):
        git("-C", "inner", *step)
    write(".gitignore", "*.so\n__pycache__\n")
    write("mine/kernel.py", "old")
    commit(git)
    for name in ("inner/version", "mine/kernel.py", "mine/built.so", "mine/__pycache__/kernel.pyc", "check.py"):
        write(name, "new")
    git("-C", "inner", "commit", "-qam", "new")
    with base.exported("HEAD") as copy:
        copy.add([tmp_path / "check.py", tmp_path / "mine"])
        found = {
            str(file.relative_to(copy.tree)): file.read_text() for file in copy.tree.rglob("[!.]*") if file.is_file()
        }
    assert found == {"inner/version": "old", "mine/kernel.py": "old", "mine/built.so": "new", "check.py": "new"}
    assert not copy.tree.exists()


@pytest.mark.parametrize("layer", ["src", "src/mine"])
def test_an_overlay_from_the_repository_is_the_copys_in_the_baseline(git, write, tmp_path, monkeypatch, layer):
    monkeypatch.setenv("ATTNBENCH_CACHE", str(tmp_path / ".git" / "cache"))
    write("src/mine/__init__.py", "old")
    commit(git)
    write("src/mine/__init__.py", "new")
    environment = Environment("env", "python", overlays=(sites.site_of(tmp_path / layer, print),))
    with base.exported("HEAD") as copy:
        sides = [copy.for_side(environment, index).overlays[0] / "mine" / "__init__.py" for index in (0, 1)]
        assert [file.read_text() for file in sides] == ["old", "new"]


def test_a_path_through_a_link_leads_into_the_copy(tmp_path):
    root, link = tmp_path.resolve() / "my repo", tmp_path / "link"
    root.mkdir()
    link.symlink_to(root)
    words = [f"{link}/tests/a.py::test[1]", f"--rootdir={link}", f"{root}/a.py", f"{link}2/a.py", "tests/a.py", "-x"]
    moved = list(map(base.Base("HEAD", root, Path("/copy"), ("", "")).moved, words))
    assert moved == ["/copy/tests/a.py::test[1]", "--rootdir=/copy", "/copy/a.py", *words[3:]]


def test_a_missing_ref_names_the_fix(git, write):
    write("a", "")
    commit(git)
    with pytest.raises(InputError, match="fetch-depth: 0"), base.exported("origin/main"):
        pass


@pytest.mark.slow
@pytest.mark.integration
def test_an_edit_is_found_in_a_package_that_is_installed_from_the_checkout(attnbench, git, write, samples):
    kernels = write("src/mine/kernels.py", (samples / "small_kernels.py").read_text())
    write("src/mine/__init__.py", "")
    spec = write("env.toml", f'format = 1\nbase = "triton-3.9"\n[variables]\nPYTHONPATH = "{samples / "src"}"\n')
    commit(git)
    write("check.py", SCRIPT)
    compare = ("compare", spec, "--base", "HEAD", "--target", "sm90", "--format", "json", "--", "check.py")
    kernels.write_text(kernels.read_text().replace("tl.load(x + at) * factor", "factor * tl.load(x + at)"))
    assert attnbench(*compare).code == 0
    kernels.write_text(kernels.read_text().replace("factor * tl.load", "factor + tl.load"))
    before = git("status", "--porcelain", "--ignored"), sorted(os.listdir(".git"))  # noqa: PTH208
    diff = attnbench(*compare)
    [finding] = diff.json["findings"]
    assert (diff.code, finding["backend"], finding["after"]) == (1, "scale", "wrong")
    assert finding["suspect"].startswith("the kernel's source (likely")
    assert "--base HEAD" in finding["command"]
    assert (git("status", "--porcelain", "--ignored"), sorted(os.listdir(".git"))) == before  # noqa: PTH208


@pytest.mark.slow
@pytest.mark.integration
@pytest.mark.parametrize(
    ("arguments", "kinds"),
    [("2 * x, torch.empty_like(x), 1.0", []), ("2 * x, torch.empty_like(x), 2.0", ["inconclusive"])],
)
def test_an_edit_of_the_host_code_is_judged_by_what_the_program_gets(attnbench, git, write, samples, arguments, kinds):
    script = write("check.py", SCRIPT.replace("mine.kernels", "small_kernels"))
    commit(git)
    script.write_text(script.read_text().replace("x, torch.empty_like(x), 2.0", arguments))
    diff = attnbench(
        "compare", "triton-3.9", "--base", "HEAD", "--target", "sm90", "--format", "json", "--", "check.py"
    )
    assert (diff.code, [each["kind"] for each in diff.json["findings"]]) == (0, kinds)


@pytest.mark.slow
@pytest.mark.integration
def test_an_edit_is_found_in_a_kernel_file(attnbench, git, write, kernels):
    file = write("mine.py", (kernels / "base_ptr.py").read_text())
    commit(git)
    file.write_text(file.read_text().replace("cols[None, :] <= rows", "cols[None, :] < 2 + rows"))
    case = ("--case", "1x2x128x64-fp16-fwd-causal", "--target", "sm90", "--format", "json")
    diff = attnbench("compare", "triton-3.9", "--base", "HEAD", "--kernel", "mine.py", *case)
    assert [(each["kind"], each["after"]) for each in diff.json["findings"]] == [("broke", "wrong")]
    assert diff.json["comparisons"][0]["baseline"] == "triton-3.9 at HEAD"
    assert git("status", "--porcelain", "--ignored") == " M mine.py\n"


TESTS = """
import pytest, torch
from small_kernels import scale

@pytest.mark.parametrize("factor", [2.0])
def test_scale(factor):
    x = torch.randn(256, device="cuda") + factor
    scale[(2,)](x, torch.empty_like(x), factor, BLOCK=128)
"""
PYTEST = ("compare", "triton-3.9", "--base", "HEAD", "--target", "sm90", "--format", "json", "--", "pytest")


@pytest.mark.slow
@pytest.mark.integration
def test_a_new_test_is_no_change_of_the_kernel_and_must_work(attnbench, git, write, samples):
    old = TESTS + "@pytest.mark.parametrize('path', [__file__])\ndef test_old(path):\n    raise ValueError\n"
    tests = write("test_scale.py", old)
    commit(git)
    tests.write_text(old.replace("[2.0]", "[0.5, 2.0]") + "def test_new():\n    raise ValueError('unfinished')")
    diff = attnbench(*PYTEST)
    assert (diff.code, [(each["kind"], each["case"]) for each in diff.json["findings"]]) == (
        1,
        [("broke", "test_scale.py::test_new")],
    )


@pytest.mark.slow
@pytest.mark.integration
def test_the_baseline_imports_a_module_that_was_since_deleted(attnbench, git, write, samples):
    write("src/helper.py", "")
    kernels = write("src/mine/kernels.py", (samples / "small_kernels.py").read_text() + "import helper, mine.part\n")
    write("src/mine/part.py", "")
    spec = write("env.toml", f'format = 1\nbase = "triton-3.9"\n[variables]\nPYTHONPATH = "{samples / "src"}"\n')
    write("check.py", SCRIPT)
    commit(git)
    git("rm", "-q", "src/helper.py", "src/mine/part.py")
    kernels.write_text((samples / "small_kernels.py").read_text().replace("* factor", "+ factor"))
    diff = attnbench("compare", spec, *PYTEST[2:-1], "check.py")
    assert (diff.code, [(each["kind"], each["backend"]) for each in diff.json["findings"]]) == (1, [("broke", "scale")])


@pytest.mark.slow
@pytest.mark.integration
def test_an_installed_copy_of_the_edited_package_is_refused(attnbench, git, write, samples, tmp_path_factory):
    kernels = write("src/mine/kernels.py", (samples / "small_kernels.py").read_text())
    write("src/mine/__init__.py", "")
    write("check.py", SCRIPT)
    commit(git)
    kernels.write_text(kernels.read_text().replace("* factor", "+ factor"))
    installed = shutil.copytree(samples / "src", tmp_path_factory.mktemp("site"), dirs_exist_ok=True)
    spec = write("env.toml", f'format = 1\nbase = "triton-3.9"\n[variables]\nPYTHONPATH = "{installed}"\n')
    diff = attnbench("compare", spec, *PYTEST[2:-1], "check.py")
    assert (diff.code, "--with src/mine" in diff.err) == (3, True)
    assert attnbench("compare", spec, "--with", "src/mine", *PYTEST[2:-1], "check.py").code == 1


PIPELINED = """
import torch, triton
import triton.language as tl
import tuning

@triton.jit
def product(a, b, n):
    at, total = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64), tl.zeros((64, 64), tl.float32)
    for step in tl.range(n, num_stages=tuning.STAGES):
        total += tl.dot(tl.load(a + step * 4096 + at), tl.load(b + step * 4096 + at))
    return total

@triton.jit
def fwd(a, b, out, n):
    tl.store(out + tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64), product(a, b, n))

def attention(q, k, v, causal, scale):
    x = torch.ones(2, 64, 64, dtype=torch.float16, device=q.device)
    fwd[(1,)](x, x, torch.empty(64, 64, device=q.device), 2)
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal, scale=scale)

if __name__ == "__main__":
    attention(*torch.ones(3, 1, 1, 8, 8, device="cuda"), False, 1.0)
"""


@pytest.mark.slow
@pytest.mark.integration
@pytest.mark.parametrize("what", [("--", "mine.py"), ("--kernel", "mine.py", "--case", "1x1x64x64-fp16-fwd-causal")])
def test_an_edit_of_a_constant_that_tritons_cache_key_leaves_out_is_compiled(attnbench, git, write, what):
    write("mine.py", PIPELINED)
    write("tuning.py", "STAGES = 2")
    commit(git)
    assert attnbench("run", "--env", "triton-3.9", "--target", "sm90", *what).code == 0  # which fills the cache
    write("tuning.py", "STAGES = 30")
    diff = attnbench(*PYTEST[:-2], *what)
    assert diff.code == 1
    assert "out of resource: shared memory" in diff.json["findings"][0]["cause"]


@pytest.mark.slow
@pytest.mark.integration
@pytest.mark.parametrize(
    "line",
    [
        'cd "{}" && python small_kernels.py',
        "python -c \"exec(compile(open(f := '{}/small_kernels.py').read(), f, 'exec'))\"",
    ],
)
def test_a_baseline_that_runs_the_edited_file_is_refused(attnbench, git, write, samples, line):
    write("job.sh", line.format(samples))
    commit(git)
    write("small_kernels.py", (samples / "small_kernels.py").read_text().replace("* factor", "+ factor"))
    diff = attnbench(*PYTEST[:-1], "job.sh")
    assert (diff.code, "small_kernels.py from your working tree" in " ".join(diff.err.split())) == (3, True)


@pytest.mark.slow
@pytest.mark.integration
def test_a_module_that_pytest_rewrites_is_the_copys_in_the_baseline(attnbench, git, write, samples):
    kernels = write("src/mine.py", (samples / "small_kernels.py").read_text())
    write("conftest.py", "import pytest\npytest.register_assert_rewrite('mine')")
    write("test_scale.py", TESTS.replace("small_kernels", "mine"))
    spec = write("env.toml", f'format = 1\nbase = "triton-3.9"\n[variables]\nPYTHONPATH = "{samples / "src"}"\n')
    commit(git)
    kernels.write_text(kernels.read_text().replace("* factor", "+ factor"))
    diff = attnbench("compare", spec, *PYTEST[2:])
    assert (diff.code, [(each["kind"], each["backend"]) for each in diff.json["findings"]]) == (1, [("broke", "scale")])


DROPOUT = """
import time, torch, triton
import triton.language as tl

@triton.jit(do_not_specialize=["seed"])
def drop(out, seed, rate, BLOCK: tl.constexpr):
    tl.store(out + tl.arange(0, BLOCK), tl.where(tl.rand(seed, tl.arange(0, BLOCK)) > rate, 1.0, 2.0))

for size, rate in ((64, 0.5), (128, 0.25)):
    drop[(1,)](torch.empty(size, device="cuda"), time.time_ns() % 1000003, rate, size)
"""


@pytest.mark.slow
@pytest.mark.integration
def test_another_seed_is_no_finding_and_another_scalar_is_named(attnbench, git, write):
    write("check.py", DROPOUT)
    commit(git)
    write("check.py", DROPOUT.replace("0.25", "0.75"))
    [finding] = attnbench(*PYTEST[:-1], "check.py").json["findings"]
    assert (finding["kind"], finding["case"][:4]) == ("broke", "128-")
    assert finding["evidence"] == ["the host code passes rate=0.75, and the baseline's 0.25"]
