from pathlib import Path

import pytest

from attnbench._envs import mirrors
from attnbench._envs.pins import releases
from attnbench._envs.specs import Indexes
from attnbench._errors import ExecutionError
from attnbench._privacy import without_secrets
from tests.envs import depot


def test_pips_file_yields_to_its_variables_and_those_to_uvs(monkeypatch):
    Path("pip.conf").write_text("[global]\nindex_url = https://file.invalid\ncert = /ca.pem")
    monkeypatch.setenv("PIP_CONFIG_FILE", "pip.conf")
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    assert mirrors.uv_variables(Indexes())["SSL_CERT_FILE"] == "/ca.pem"
    assert mirrors.uv_variables(Indexes())["UV_DEFAULT_INDEX"] == "https://file.invalid"
    for name in ("PIP_INDEX_URL", "UV_DEFAULT_INDEX"):
        monkeypatch.setenv(name, f"https://{name}.invalid")
        assert mirrors.uv_variables(Indexes())["UV_DEFAULT_INDEX"] == f"https://{name}.invalid"


def test_pips_extra_index_fills_gaps_and_hides_nothing(monkeypatch, tmp_path):
    depot.wheel(tmp_path / "extra/helper", "helper", "1", tag="cp37-cp37m-manylinux_2_17_x86_64")
    depot.wheel(tmp_path / "extra/private", "private", "7")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", depot.publish(tmp_path / "extra"))
    assert [str(version) for name in ("helper", "private") for version in releases(name)] == ["1", "7"]


def test_an_index_out_of_reach_is_not_an_empty_one_and_keeps_its_secrets(monkeypatch, closed_address):
    monkeypatch.setenv("PIP_INDEX_URL", closed_address)
    with pytest.raises(ExecutionError, match="Check the network") as failure:
        releases("triton")
    assert "hunter2" not in str(failure.value)


@pytest.mark.parametrize("address", ["https://a:s3@cret@host/x", "https://host/t/s3cret/x", "https://host/x?k=s3cret"])
def test_secrets_are_removed(address):
    assert "cret" not in without_secrets(f"cannot fetch `{address}`")
