import os

import pytest

from attnbench import _privacy as privacy


def test_secrets_in_urls_and_variables_are_hidden(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_0123456789")
    monkeypatch.setenv("USE_AUTH", "1")
    text = privacy.without_secrets("1 https://me:p@ss@mirror.example/x?sig=abc failed with hf_0123456789")
    assert text == "1 https://***@mirror.example/x?*** failed with ***"
    assert privacy.variable("TRITON_REMOTE_CACHE_PASSWORD", "x") == "***"
    assert privacy.variable("TRITON_KERNEL_DUMP", "1") == "1"


def test_the_users_folders_are_left_out(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", "/home/someone")
    monkeypatch.chdir(tmp_path)
    assert privacy.shareable(f'"{tmp_path}/k.py" /home/someone/a /x/home/someone/b') == '"k.py" ~/a /x/home/someone/b'


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("https://host/t/tk-123/channel/a.conda", "https://host/t/***/channel/a.conda"),
        ("https://host/a.git?private_token=glpat-1", "https://host/a.git?***"),
        ("https://me:a/b@host/a", "https://***@host/a"),
        ("git+https://host:8443/a/triton.git@main", "git+https://host:8443/a/triton.git@main"),
        ("git+https://me:pw@host/a/triton.git@main", "git+https://***@host/a/triton.git@main"),
    ],
)
def test_an_address_keeps_all_but_its_credentials(address, shown):
    assert privacy.without_secrets(f"from {address} here") == f"from {shown} here"


@pytest.mark.integration
def test_no_secret_reaches_a_run_file_or_a_report(attnbench, write, tmp_path):
    addresses = "https://me:hunter2@a.invalid/x https://a.invalid/t/hunter2/x https://a.invalid/x?private_token=hunter2"
    variables = os.environ | {"TRITON_MIRRORS": addresses, "CI_JOB_TOKEN": "hunter2-of-the-job"}
    write(
        "leaky.py",
        """
        import os

        def attention(q, k, v, *, causal, scale):
            raise OSError(f"no {os.environ['TRITON_MIRRORS']} for {os.environ['CI_JOB_TOKEN']}")
        """,
    )
    selection = ["--kernel", "leaky.py", "--shape", "1,1,16,16", "--mode", "fwd", "--causal", "--device", "cpu"]
    outcomes = [attnbench("run", "--env", "pytorch", *selection, "--out", "run.json", env=variables)]
    outcomes += [attnbench("report", "run.json", "--format", name) for name in ("json", "html", "markdown", "junit")]
    stored = (tmp_path / "run.json").read_text()
    assert "no https://***@a.invalid/x https://a.invalid/t/***/x https://a.invalid/x?*** for ***" in stored
    assert "hunter2" not in stored + "".join(each.out + each.err for each in outcomes)
