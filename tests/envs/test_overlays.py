"""Requirements laid over an environment."""

from pathlib import Path

import pytest

from tests.envs import depot
from tests.envs.helpers import built, evaluate, spec, versions

pytestmark = pytest.mark.integration


def test_the_base_is_untouched_and_the_overlay_serves_offline(monkeypatch, closed_address):
    base = built(spec("torch==2.1.0"))
    laid = built("env.toml+triton==3.3.0")
    assert versions(laid, "torch", "triton") == ["2.1.0", "3.3.0"]
    assert evaluate(laid, "metadata.version('pytorch-triton')") == "0+shadowed"
    assert versions(base, "triton") == ["3.2.0"]
    monkeypatch.setenv("PIP_INDEX_URL", closed_address)
    assert built("env.toml+triton==3.3.0") == laid


def test_torch_brings_its_dependencies_but_not_over_a_chosen_triton():
    spec("torch==2.1.0")
    assert versions(built("env.toml+torch==2.2.0"), "torch", "triton", "cudalib") == ["2.2.0", "3.4.0", "2"]
    assert versions(built("env.toml+triton==3.3.0+torch==2.2.0"), "torch", "triton") == ["2.2.0", "3.3.0"]


def test_a_torch_wheel_brings_its_dependencies():
    wheel = depot.wheel(Path("dist"), "torch", "2.3.0+cu130", requires=["cudalib==2"])
    assert versions(built(f"{spec('torch==2.1.0')}+{wheel}"), "torch", "cudalib") == ["2.3.0+cu130", "2"]


def test_no_dependency_replaces_the_torch_under_test():
    assert versions(built(f"{spec('torch==2.2.0')}+addon"), "torch", "triton", "helper") == ["2.2.0", "3.4.0", "1"]


def test_an_old_triton_gets_the_numpy_that_its_interpreter_needs():
    assert versions(built(f"{spec('torch')}+triton==3.1.0"), "numpy") == ["1.26.4"]


def test_a_spec_can_lie_on_the_users_own_environment():
    Path("mine.toml").write_text('format = 1\nbase = "current"\npackages = ["triton==3.3.1"]\nvariables = {A = 1}')
    environment = built("mine.toml")
    assert (versions(environment, "triton"), environment.variables) == (["3.3.1"], {"A": "1"})
