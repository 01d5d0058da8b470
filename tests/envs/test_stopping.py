"""An installer that outlived attnbench would go on writing into the folder that the next build fills."""

import signal
import socket
import subprocess
import sys

import pytest

from tests.envs.helpers import spec

PATIENCE_S = 60


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
@pytest.mark.parametrize("source", ["PIP_INDEX_URL", "ATTNBENCH_CONDA_MIRROR"])
def test_no_installer_outlives_attnbench(source, stop, monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # a kill leaves uv's working folder
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(PATIENCE_S)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("UV_HTTP_TIMEOUT", str(10 * PATIENCE_S))
        monkeypatch.setenv(source, f"http://127.0.0.1:{server.getsockname()[1]}")
        with subprocess.Popen([sys.executable, "-m", "attnbench", "env", "build", spec("torch")]) as attnbench:
            try:
                installer, _ = server.accept()
            finally:
                attnbench.send_signal(stop)
        with installer, installer.makefile("rb") as request:
            installer.settimeout(PATIENCE_S)
            request.read()  # never answered, so it ends only with the installer
