"""Whole environments, through the real rattler and uv."""

from pathlib import Path

import pytest

from attnbench._envs.resolve import resolve
from attnbench._errors import ExecutionError, InputError
from tests.envs import depot
from tests.envs.helpers import built, evaluate, spec, versions

pytestmark = pytest.mark.integration


def test_it_is_built_once_and_keeps_its_promises(monkeypatch, closed_address):
    environment = built(spec("torch"))
    promised = [environment.promises[module].version for module in ("torch", "triton", "numpy")]
    assert versions(environment, "torch", "triton", "numpy") == promised == ["2.2.0", "3.4.0", "2.3.0"]
    monkeypatch.setenv("PIP_INDEX_URL", closed_address)
    lines = []
    assert (resolve("env.toml", report=lines.append), lines) == (environment, [])


def test_a_chosen_triton_removes_the_other_providers():
    environment = built(spec("torch==2.1.0", "triton==3.1.*"))
    installed = evaluate(environment, "sorted(found.name for found in metadata.distributions())")
    assert [name for name in installed if "triton" in name] == ["triton"]
    assert versions(environment, "triton", "numpy") == ["3.1.0", "1.26.4"]


def test_siblings_share_files_and_bytecode(monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setenv("UV_LINK_MODE", "hardlink")
    pair = [built(spec("torch", f"triton=={version}")) for version in ("3.3.0", "3.3.1")]
    for attribute in ("__file__", "__cached__"):
        first, second = (Path(evaluate(one, f"load('torch').{attribute}")) for one in pair)
        assert first != second
        assert first.samefile(second)


def test_one_that_does_not_import_is_not_kept(cache):
    with pytest.raises(ExecutionError, match="no BLAS"):
        built(spec("torch", "numpy==0.1"))
    assert not [path for path in (cache / "envs").iterdir() if path.is_dir()]


def test_a_version_that_does_not_exist_is_bad_input():
    with pytest.raises(InputError, match=r"triton==9\.9"):
        built(spec("torch", "triton==9.9"))


def test_a_spec_takes_prereleases_from_its_own_index_and_never_from_elsewhere(tmp_path):
    depot.wheel(tmp_path / "nightly/torch", "torch", "2.0.0.dev1")
    depot.publish(tmp_path / "nightly")
    assert versions(built(spec("torch", more='index = "nightly"\nprereleases = true')), "torch") == ["2.0.0.dev1"]
    (tmp_path / "moved").mkdir()
    with pytest.raises(ExecutionError, match="holds none of its packages"):
        built(spec("torch", more='index = "moved"'))


def test_a_conda_file_is_built_as_it_was_frozen():
    pip = "[torch==2.2.0, triton==3.3.0, cudalib==1]"
    Path("environment.yml").write_text(f"dependencies:\n- python={depot.PYTHON}\n- pip: {pip}")
    assert versions(built("environment.yml"), "torch", "triton", "cudalib") == ["2.2.0", "3.3.0", "1"]


def test_a_channel_out_of_reach_names_the_fix_and_no_secret(monkeypatch, closed_address):
    monkeypatch.setenv("ATTNBENCH_CONDA_MIRROR", closed_address)
    with pytest.raises(ExecutionError, match="ATTNBENCH_CONDA_MIRROR") as failure:
        built("pytorch")
    assert "hunter2" not in str(failure.value)
    assert "Traceback" not in str(failure.value)
