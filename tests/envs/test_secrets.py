"""Credentials reach the server that asks for them, and no message, lock or log."""

import base64
import functools
import http.server
import threading
from pathlib import Path

import pytest

from attnbench._build.log import Log
from attnbench._build.recipe import BuildError
from attnbench._cli.main import main
from tests.envs import depot
from tests.envs.helpers import built, spec, versions

SECRET = "hunter2"
FORMS = ["http://me:hunter2@{}", "http://{}/t/hunter2"]
WHEEL = "triton-3.6.0-py3-none-any.whl"


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves the folder `served` to whoever gives the secret, in any form."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            login = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
            if SECRET not in self.path + login:
                return self.send_error(401)
            self.path = self.path.replace(f"/t/{SECRET}", "")
            return super().send_head()

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(Handler, directory=tmp_path / "served")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as listening:
        threading.Thread(target=listening.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{listening.server_port}"
        listening.shutdown()


def locks():
    return "".join(path.read_text() for path in [*Path().glob("*.lock"), *Path("cache/locks").iterdir()])


@pytest.mark.integration
@pytest.mark.parametrize("form", [*(f"{form}/{WHEEL}" for form in FORMS), f"http://{{}}/{WHEEL}?private_token=hunter2"])
def test_a_private_wheel_is_locked_without_its_secret_and_installs_from_that_lock(form, server, capsys, monkeypatch):
    depot.wheel(Path("served"), "triton", "3.6.0")
    assert main(["env", "lock", str(spec("torch", f"triton @ {form.format(server)}"))]) == 0
    assert WHEEL in Path("env.lock").read_text()
    monkeypatch.setenv("UV_NO_CACHE", "1")
    assert versions(built("env.toml"), "triton") == ["3.6.0"]
    assert SECRET not in locks() + "".join(capsys.readouterr())


@pytest.mark.integration
@pytest.mark.parametrize("form", FORMS)
def test_a_private_channel_is_locked_without_its_secret(form, server, capsys):
    depot.make_channel(Path("served").absolute())
    text = f"channels: ['{form.format(server)}/conda-forge']\ndependencies: [python, {{pip: [torch]}}]"
    Path("environment.yml").write_text(text)
    assert main(["env", "lock", "environment.yml"]) == 0
    assert versions(built("environment.yml"), "torch") == ["2.2.0"]
    assert server in locks()
    assert SECRET not in locks() + "".join(capsys.readouterr())


@pytest.mark.parametrize(
    "form",
    [
        "http://me:hunter2@{}/x",
        "http://me:a/hunter2@{}/x",
        "http://me:a+hunter2@{}/x",
        "http://{}/t/hunter2/x",
        "http://{}/x?private_token=hunter2",
    ],
)
def test_no_message_shows_a_secret(form, closed_address, capsys, monkeypatch):
    address = form.format(closed_address.partition("@")[2].partition("/")[0])
    Path("a.txt").write_text(f"torch\ngit+{address}#egg=triton")
    Path("a.yml").write_text(f"dependencies: [{{{address}{'/long' * 5}}}: ]]")
    monkeypatch.setenv("ATTNBENCH_SOURCE_TRITON", address)
    for text in (address, f"current+{address}", f"current+a @ git+{address}", "a.txt", "a.yml", "triton-main"):
        assert main(["env", "build", text]) in (2, 3)
        assert SECRET not in "".join(capsys.readouterr()), text


def test_a_builds_log_holds_no_secret(monkeypatch):
    monkeypatch.setenv("CI_JOB_TOKEN", "hunter2-of-the-job")
    script = "echo $CI_JOB_TOKEN; echo error: no https://a.invalid/t/hunter2/x?private_token=hunter2; exit 1"
    log = Log(Path("build.log"), "triton", print)
    with pytest.raises(BuildError, match=r"no https://a.invalid/t/\*\*\*/x\?\*\*\*\n"):
        log.run("did not compile", ["/bin/sh", "-c", script], {"CI_JOB_TOKEN": "hunter2-of-the-job"}, Path())
    assert log.path.read_text().endswith("\n***\nerror: no https://a.invalid/t/***/x?***\n")
    assert SECRET not in log.path.read_text()
