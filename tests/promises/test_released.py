"""Programs written against 89a7921 keep working, and what it stored opens whole. That release wrote the fixtures."""

import json
import shutil
from pathlib import Path

import pytest

import attnbench as package
from tests.promises import interface

RELEASED = json.loads(Path(__file__).with_name("released.json").read_text())


@pytest.mark.parametrize("part", ["flags", "names", "keys"])
def test_nothing_public_is_gone(part):
    assert set(RELEASED[part]) - set(getattr(interface, part)()) == set()


def test_stored_runs_suites_and_known_failures_give_what_they_gave():
    assert interface.outcomes() == RELEASED["outcomes"]


@pytest.mark.parametrize(
    "file", [file for runs in interface.RUNS.values() for file in runs], ids=lambda file: file.name
)
def test_a_stored_run_loses_nothing_when_it_is_written_again(file):
    def kept(old, new):
        if isinstance(old, dict):
            return {key: kept(value, new.get(key)) for key, value in old.items()}
        return [kept(*pair) for pair in zip(old, new, strict=True)] if isinstance(old, list) else new

    stored = json.loads(file.read_text())
    assert kept(stored, json.loads(interface.command("report", file, "--format", "json")[1])) == stored


def test_records_are_made_from_plain_text():
    result = package.Result("mine", package.Case(1, 2, 64, 16), package.Status.ERROR, "it failed")
    old = package.load(interface.RUNS["cpu"][0])
    diff = package.diff(old, package.Run(old.environment, [*old.results, result], notes=["a note"]))
    assert (result.reason, diff.findings) == ("it failed", [])
    assert "mine (error: it failed)" in diff.verdict.text


@pytest.mark.integration
def test_a_stored_spec_is_built_from_its_stored_lock(attnbench, tmp_path):
    for name in ("spec.toml", "spec.lock"):
        shutil.copy(interface.STORED / name, tmp_path)
    outcome = attnbench(
        "run", "--env", "spec.toml", "--backend", "naive", "--case", "1x1x8x8-fp16-fwd", "--format", "json"
    )
    seen = outcome.json["environment"]
    assert (outcome.code, seen["triton"], seen["variables"]["OMP_NUM_THREADS"]) == (0, "3.9.0", "1")
    assert (tmp_path / "spec.lock").read_bytes() == (interface.STORED / "spec.lock").read_bytes()
