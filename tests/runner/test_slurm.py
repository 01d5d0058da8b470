"""Against a real cluster: `.ci/slurm start` prints the variables that name one."""

import json
import os
import signal
import subprocess

import pytest

from attnbench._errors import ExecutionError, InputError
from attnbench._model import storage
from attnbench._runner.shards import dispatch, slurm
from tests.runner.interruptions import LONG, SELECTION, SHORT, gated

PARTITION = os.environ.get("ATTNBENCH_TEST_PARTITION", "")
ON_SLURM = ["--on", "slurm", "--slurm", f"partition={PARTITION}", "--slurm", "time=10", "--slurm-jobs", "2"]
RUN = ["run", "--env", "pytorch", *SELECTION, *ON_SLURM, "--out", "run.json"]
needs_cluster = pytest.mark.skipif(not PARTITION, reason="needs a Slurm cluster: `.ci/slurm start` starts one")


def about(job, columns):
    command = ["squeue", "--noheader", "--states=all", f"--jobs={job}", f"--format={columns}"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()


@pytest.mark.parametrize("option", ["-p gpu", "time=", "comment=a\nb", "output=x", "job_name=x"])
def test_options_that_would_break_the_job_are_refused(option):
    with pytest.raises(InputError, match="--slurm"):
        slurm.Slurm([], [option], 0)


def test_without_slurm_the_missing_program_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ExecutionError, match="needs sbatch"):
        slurm.Slurm([], [], 0)


@pytest.mark.integration
@needs_cluster
def test_a_refused_job_gives_slurms_reason(attnbench):
    refused = attnbench("run", "--env", "pytorch", "--on", "slurm", "--slurm", "partition=nowhere")
    assert (refused.code, len(refused.err.splitlines())) == (3, 1)
    assert "invalid partition" in refused.err


@pytest.mark.integration
@needs_cluster
def test_a_comparison_outlives_a_cancelled_job(tmp_path):
    flags = ["--rounds", "2", "--runs", "runs", "--format", "json", "--fail-on", "broke"]
    with gated(tmp_path, "compare", "pytorch", "pytorch", *SELECTION, *ON_SLURM, *flags) as command:
        job = command.next_waiter()
        assert about(job, "%P %l") == [PARTITION, "10:00"]
        subprocess.run(["scancel", job], check=True)
        retry = command.next_waiter()
        command.open()
        code, out, err = command.end()
    assert code == 0, err
    assert f"Slurm job {job} was lost (CANCELLED). Trying again, as Slurm job {retry}." in err
    assert about(retry, "%T") == ["COMPLETED"]
    assert json.loads(out)["comparisons"][0]["coverage"]["timed"] == 2
    for run in map(storage.load_run, sorted((tmp_path / "runs").glob("[12]-*"))):
        assert [[each.index for each in result.rounds] for result in run.results] == [[0, 1], [0, 1]]


@pytest.mark.integration
@needs_cluster
def test_a_job_lost_for_good_is_reported_and_resume_runs_its_cells(attnbench, tmp_path):
    with gated(tmp_path, *RUN) as command:
        for _ in range(dispatch.MOST_ATTEMPTS):
            subprocess.run(["scancel", command.next_waiter()], check=True)
        code, out, err = command.end()
        command.open()
    done, lost = storage.load_run(tmp_path / "run.json").results
    assert (code, done.status, lost.case, lost.status) == (3, "ok", LONG, "unavailable"), err
    assert "was lost (CANCELLED) on try 3 of 3" in lost.reason
    assert "No verdict" in out
    assert "--resume" in err

    (tmp_path / f"called-{SHORT.seq_len}").unlink()
    resumed = attnbench(*RUN, "--resume")
    assert resumed.code == 0, resumed.err
    assert storage.load_run(tmp_path / "run.json").results[0] == done
    assert not (tmp_path / f"called-{SHORT.seq_len}").exists()


@pytest.mark.integration
@needs_cluster
def test_an_interruption_cancels_the_jobs(tmp_path):
    with gated(tmp_path, *RUN, "--slurm-jobs", "1") as command:
        job = command.next_waiter()
        command.process.send_signal(signal.SIGTERM)
        code, _, err = command.end()
    assert (code, about(job, "%T")) == (130, ["CANCELLED"])
    assert "--resume" in err
    assert not any(result.status.failed for result in storage.load_run(tmp_path / "run.json").results)
    assert not list(tmp_path.glob(".attnbench-jobs-*"))
