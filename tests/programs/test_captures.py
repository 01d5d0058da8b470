import json

import pytest

from attnbench._errors import InputError
from attnbench._model.launch import Memory, content_name, data_folder
from attnbench._suites import captures
from tests.programs.launches import launch

CONTENTS = [bytes([value]) * 16 for value in range(3)]
X, EMPTY, OUT = map(content_name, CONTENTS)


def written(folder, kernel="k"):
    data_folder(source := folder.with_name("source")).mkdir(parents=True, exist_ok=True)
    for content in [*CONTENTS, b"of no launch"]:
        (data_folder(source) / content_name(content)).write_bytes(content)
    memory = [Memory(16, before=X), Memory(16, 8, EMPTY, OUT)]
    launches = [launch(kernel, settings=name, memory=memory, count=7) for name in ("first", "second")]
    capture = captures.Capture(folder, launches, ["python", "m.py"], "sm90", {"triton": "3.6.0"}, "today", "0.1")
    captures.write(capture, source)
    return capture


@pytest.fixture
def capture(tmp_path):
    return written(tmp_path / "capture")


def edit(capture, change):
    record = json.loads((index := capture.folder / "capture.json").read_text())
    change(record)
    index.write_text(json.dumps(record))


def test_it_reads_back_whole_and_says_what_it_holds(capture):
    assert captures.read(capture.folder) == captures.read(capture.folder / "capture.json") == capture
    record = json.loads((capture.folder / "capture.json").read_text())
    assert (record["format"], len(record["sources"])) == (1, 1)
    assert "source" in record["notice"]
    assert "tensors" in record["notice"]
    assert {file.name for file in data_folder(capture.folder).iterdir()} == {X, EMPTY, OUT}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_editor_may_have_saved_it(capture, encoding):
    index = capture.folder / "capture.json"
    index.write_bytes(index.read_text().replace("\n", "\r\n").encode(encoding))
    assert captures.read(capture.folder) == capture


def test_a_later_format_asks_for_an_upgrade(capture):
    edit(capture, lambda record: record.update(format=2))
    with pytest.raises(InputError, match=r"has format 2.*Upgrade attnbench"):
        captures.read(capture.folder)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda record: record.pop("format"), "names no format"),
        (lambda record: record.pop("sources"), "lacks 'sources'"),
        (lambda record: record["launches"].clear(), "no launch"),
        (lambda record: record["launches"].append(record["launches"][0]), "one launch twice"),
        (lambda record: record["launches"][0].update(count="many"), "count"),
        (lambda record: record["launches"][0]["memory"][0].update(before="../../secret"), "name of a tensor's file"),
        (lambda record: record["launches"][0]["arguments"]["x"].update(shape=[5]), "does not lie in its memory"),
        (lambda record: record["launches"][0]["arguments"]["x"].update(memory=9), "does not lie in its memory"),
        (lambda record: record["launches"][0]["arguments"]["x"].update(offset=-1), "does not lie in its memory"),
        (lambda record: record["launches"][0].pop("grid"), "lacks its grid"),
        (lambda record: record["launches"][0]["arguments"].update(n={"kind": "module", "members": []}), "list"),
        (lambda record: record["launches"][0]["arguments"]["x"].pop("strides"), "is incomplete"),
        (lambda record: record["launches"][0]["arguments"].update(n={"kind": "pickle"}), "pickle"),
        (lambda record: next(iter(record["sources"].values()))[0].update(source="def k(:"), "k.py"),
    ],
)
def test_damage_is_bad_input_and_no_kernels_fault(capture, change, words):
    edit(capture, change)
    with pytest.raises(InputError, match=f"is damaged: .*{words}"):
        captures.read(capture.folder)


@pytest.mark.parametrize(
    ("content", "words"), [(None, "is missing"), (b"version of git-lfs", "Git LFS"), (b"x" * 16, "was changed")]
)
def test_so_is_a_damaged_tensor(capture, content, words):
    (file := data_folder(capture.folder) / X).unlink()
    if content:
        file.write_bytes(content)
    with pytest.raises(InputError, match=words):
        captures.read(capture.folder)


def test_only_a_capture_is_replaced(capture):
    assert written(capture.folder, "newer") == captures.read(capture.folder)
    (capture.folder / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="Choose a new folder"):
        written(capture.folder)
    assert captures.read(capture.folder).launches[0].kernel == "newer"
