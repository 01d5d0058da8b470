"""A capture of format 1 opens and replays. This one was made on an H200, from tests/programs/samples/habits.py."""

import json
import shutil
from pathlib import Path

import pytest

from attnbench._model.launch import data_folder
from attnbench._suites import captures

STORED = Path(__file__).with_name("capture-1")


def test_it_loses_nothing_when_it_is_written_again(tmp_path):
    for name in ("capture", "source"):
        shutil.copytree(STORED, tmp_path / name)
    captures.write(captures.read(tmp_path / "capture"), tmp_path / "source")
    stored, again = (json.loads((each / "capture.json").read_text()) for each in (STORED, tmp_path / "capture"))
    assert again | {"notice": ""} == stored | {"notice": ""}
    assert len(list(data_folder(tmp_path / "capture").iterdir())) == len(list(data_folder(STORED).iterdir()))


@pytest.mark.integration
def test_with_no_gpu_the_interpreter_gives_what_the_gpu_gave(attnbench):
    run = attnbench("run", "--env", "triton-3.9", "--device", "cpu", "--capture", STORED, "--format", "json")
    assert [(each["backend"], each["status"], each["launches"]) for each in run.json["results"]] == [
        ("attend", "ok", 1),
        ("add_pair", "ok", 2),
        ("copy_tile", "ok", 1),
        ("scale", "ok", 100),
        ("negate", "ok", 1),
        ("accumulate", "ok", 20),
        ("jitter", "ok", 1),
        ("gather", "ok", 1),
    ]
    assert "Checked: numerics of 7 cells, compiled code of 8 cells." in run.json["verdict"]
