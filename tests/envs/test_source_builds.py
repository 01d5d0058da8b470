"""What becomes of a recipe's result. The compiling itself is tested in tests/builds, and replaced here."""

from pathlib import Path

import pytest

from attnbench._build.catalog import Built
from attnbench._build.recipe import BuildError
from attnbench._envs import source_builds
from attnbench._errors import ExecutionError
from tests.envs.helpers import built, versions


@pytest.fixture
def builds(monkeypatch, tmp_path):
    """Each build as (recipe, target, with the host's compilers). ThunderKittens always fails."""
    calls = []

    def build(request, source, *, python, target, toolchain, uv, report):
        calls.append((request.recipe, target, toolchain is None))
        if request.recipe == "thunderkittens":
            raise BuildError("h100.cu(7): error")
        package = tmp_path / "sites" / request.recipe / request.recipe
        package.mkdir(parents=True, exist_ok=True)
        (package / "__init__.py").write_text("__version__ = '4.0.0'")
        return Built(tmp_path / "unused.whl", package.parent, source.revision)

    monkeypatch.setattr(source_builds, "build", build)
    Path("source").mkdir()
    Path("source/setup.py").touch()
    recipes = "".join(f'[recipes.{name}]\nsource = "source"\n' for name in ("thunderkittens", "fa3"))
    Path("env.toml").write_text(f'format = 1\nbase = "current"\nbackends = ["cudnn"]\n{recipes}')
    Path("triton.toml").write_text('format = 1\nbase = "current"\n[recipes.triton]\nsource = "source"')
    return calls


def test_only_what_the_target_can_run_is_built_or_declared(builds):
    assert (built("env.toml").backends, builds) == ((), [])
    assert built("env.toml", target="sm80").backends == ("cudnn", "fa3")
    assert builds == [("fa3", "sm80", False)]


def test_a_failure_costs_its_own_backend_and_is_retried_only_for_a_reason(builds):
    environment = built("env.toml", target="sm90")
    assert environment.build_failures == {"thunderkittens": "h100.cu(7): error"}
    assert versions(environment, "fa3") == ["4.0.0"]
    assert "env build env.toml" in built("env.toml", target="sm90").build_failures["thunderkittens"]
    assert len(builds) == 2
    built("env.toml", target="sm90", retry=True)
    Path("source/setup.py").write_text("# fixed")
    built("env.toml", target="sm90")
    assert len(builds) == 6


def test_a_build_serves_later_runs_without_its_source_or_its_flag(builds):
    first = built("env.toml", target="sm80", host_toolchain=True)
    Path("source").rename("elsewhere")
    assert built("env.toml", target="sm80") == first
    assert builds == [("fa3", "sm80", True)]


def test_kernels_are_not_mixed_with_another_torch(builds):
    Path("other/torch").mkdir(parents=True)
    Path("other/torch/__init__.py").touch()
    assert (built("env.toml+other", target="sm90").backends, builds) == (("cudnn",), [])


def test_triton_is_promised_and_nothing_stands_in_for_it(builds):
    environment = built("triton.toml")
    assert versions(environment, "triton") == ["4.0.0"]
    assert environment.promises["triton"].folder == Path("sites/triton/triton").absolute()
    Path("source").rename("elsewhere")
    with pytest.raises(ExecutionError, match="does not exist"):
        built("triton.toml")


def test_triton_main_stops_before_any_download(cache):
    with pytest.raises(ExecutionError, match="ATTNBENCH_SOURCE_TRITON"):
        built("triton-main")
    assert not (cache / "conda").exists()
