import subprocess
import sys

import pytest

import attnbench
from attnbench._model import storage
from attnbench._model.result import Check
from attnbench._model.toolchain import Fingerprint
from attnbench._suites import plugins

CASE = attnbench.Case(1, 2, 64, 16)
BACKEND = """
    import importlib.util

    import attnbench
    from .maths import attend

    class Fine(attnbench.Backend):
        platforms = ("cpu", "cuda")

        def load(self, platform):
            assert importlib.util.find_spec("neighbour") is None, "the controller's packages leaked"
            return "1.2"

        def bind(self, case, inputs):
            return lambda: attnbench.Output(attend(inputs.q, inputs.k, inputs.v))
"""


@pytest.fixture
def site(write, tmp_path, monkeypatch):
    """A package with backends, installed beside the controller."""
    entries = "fine = acme.backend:Fine\nbroken = acme.broken\ngone = no_such_package:Backend\nodd = acme:a.b"
    write("site/acme-1.dist-info/METADATA", "Name: acme\nVersion: 1")
    write("site/acme-1.dist-info/entry_points.txt", f"[attnbench.backends]\n{entries}")
    write("site/acme/__init__.py", "from .backend import Fine")
    write("site/acme/backend.py", BACKEND)
    write("site/acme/maths.py", "from torch.nn.functional import scaled_dot_product_attention as attend")
    write("site/acme/broken.py", "import its_native_library")
    write("site/neighbour.py", "")
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setattr(plugins, "cache_dir", lambda: tmp_path / "cache")
    return tmp_path / "site"


def test_importing_the_package_loads_only_the_standard_library():
    code = "import sys; old = set(sys.modules); import attnbench; attnbench.Backend; print(*set(sys.modules) - old)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names == {"attnbench"}


def test_every_public_name_is_there_and_no_other():
    assert [getattr(attnbench, name).__name__ for name in attnbench.__all__] == attnbench.__all__
    assert not hasattr(attnbench, "Selection")


def test_diff_takes_runs_and_files(tmp_path):
    good = attnbench.Result("naive", CASE, attnbench.Status.OK, checks=[Check.EXECUTED])
    bad = attnbench.Result("naive", CASE, attnbench.Status.WRONG, "off by one")
    (tmp_path / "new.json").write_text(storage.run_text(attnbench.Run(Fingerprint(name="new"), [bad])))
    diff = attnbench.diff(attnbench.Run(Fingerprint(name="old"), [good]), tmp_path / "new.json")
    assert [(each.kind, each.case) for each in diff.findings] == [(attnbench.Kind.BROKE, CASE)]
    assert diff.verdict.exit_code == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: attnbench.load("missing.json"), "Cannot read"),
        (lambda: attnbench.diff(["a.json", "b.json"]), "an argument of its own"),
        (lambda: attnbench.compare("pytorch"), "two environments"),
        (lambda: attnbench.compare("pytorch", "pytorch", threshold_percent=0), "above 0"),
        (lambda: attnbench.run(backends="niave"), "Did you mean 'naive'"),
        (lambda: attnbench.run(backends=["fien"]), "Did you mean 'fine'"),
        (lambda: attnbench.run(backends=["odd"]), "MODULE:CLASS"),
        (lambda: attnbench.run(cases=[]), "cases is empty"),
        (lambda: attnbench.run(resume=True), "Name them"),
        (lambda: attnbench.run(out=__file__), "no run file"),
    ],
)
def test_bad_input_raises_before_anything_is_built(site, monkeypatch, call, message):
    monkeypatch.delattr("attnbench._runner.measuring.measure")
    with pytest.raises(attnbench.InputError, match=message):
        call()


def test_a_misspelt_argument_is_not_ignored():
    with pytest.raises(TypeError, match="Did you mean 'backends'"):
        attnbench.run(backend="naive")


def test_a_packages_backend_is_hashed_with_what_it_imports_and_is_not_imported(site):
    before = plugins.staged("fine").source_hash
    (site / "acme/maths.py").write_text("attend = None")
    assert plugins.staged("fine").source_hash != before
    assert "acme" not in sys.modules


@pytest.mark.integration
def test_run_reaches_backends_of_other_packages(site, tmp_path):
    run = attnbench.run("pytorch", backends=["fine", "broken", "gone"], cases=[CASE], out=tmp_path / "run.json")
    fine, broken, gone = run.results
    assert (fine.status, broken.status, gone.status) == ("ok", "error", "error"), fine.reason
    assert fine.time_us > 0
    assert "its_native_library" in broken.reason
    assert run.environment.backends == {"fine": "1.2"}
    assert run.environment.kernel_sources["fine"] == plugins.staged("fine").source_hash
    assert attnbench.load(tmp_path / "run.json").results == run.results


@pytest.mark.integration
def test_compare_gives_a_diff_and_saves_nothing_unasked(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    call = "import torch\ndef attention(q, k, v, *, causal, scale): return "
    write("old.py", f"{call}torch.nn.functional.scaled_dot_product_attention(q, k, v)")
    write("new.py", f"{call}v.clone()")
    diff = attnbench.compare("pytorch", "pytorch", kernels=["port=old.py,new.py"], cases=[CASE.id])
    assert [(each.kind, each.backend, each.after) for each in diff.findings] == [("broke", "port", "wrong")]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new.py", "old.py"]


def test_a_file_of_tritonbench_is_refused_as_such(write):
    path = write("march.csv", "(Batch, Heads, SeqLen, Dhead);sdpa-latency\n(4, 48, 1024, 64);0.5\naverage;\n")
    with pytest.raises(attnbench.InputError, match="is tritonbench's"):
        attnbench.load(path)
