"""`.ci/slurm` as a hosted runner meets it: not as root, and with cgroup v2 alone."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

JOB = """
trap './slurm stop' EXIT
exports=$(./slurm start) && eval "$exports" && sbatch --quiet --wait --output=out --wrap='id -u' && cat out
"""
# The mount is read-only, and seen by this one command.
AS_A_RUNNER = """
mount -t tmpfs none /sys/fs/cgroup && mount -t cgroup2 none /sys/fs/cgroup && mount -o remount,bind,ro /sys/fs/cgroup &&
exec setpriv --reuid=65534 --regid=65534 --clear-groups bash -c "$0"
"""


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("slurmd"), reason="needs root, and Slurm's packages")
def test_a_job_runs_for_a_user_who_is_not_root():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        shutil.copy(Path(__file__).parents[1] / ".ci/slurm", folder)
        os.chown(folder, 65534, 65534)
        Path(folder).chmod(0o755)
        variables = os.environ | {"ATTNBENCH_SLURM_DIR": f"{folder}/state", "ATTNBENCH_SLURM_PORT": str(port)}
        command = ["unshare", "--mount", "sh", "-c", AS_A_RUNNER, JOB]
        done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, timeout=300)
    assert done.stdout == "65534\n", done.stderr
