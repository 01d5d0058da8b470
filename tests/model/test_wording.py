"""No word of a message decides anything. A copy of the package has every one of them changed."""

import codecs
import json
import os
import re
import shutil
from pathlib import Path

import pytest

from attnbench._model import migration, storage
from attnbench._model.message import from_record
from attnbench._model.wording import Call, Reason
from tests.model.builders import result, run
from tests.promises.interface import RUNS, STORED

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def reworded(tmp_path_factory):
    def scrambled(literal):
        return re.sub(
            r"\{[^}]*\}|(\w+)", lambda word: codecs.encode(word[1], "rot13") if word[1] else word[0], literal[0]
        )

    folder = tmp_path_factory.mktemp("reworded")
    for name in ("attnbench", "envs", "install"):
        shutil.copytree(ROOT / name, folder / name)
    shutil.copy(ROOT / "pyproject.toml", folder)
    file = folder / "attnbench" / "_model" / "wording.py"
    file.write_text(re.sub(r'(?<!")"[^"\n]+"(?!")', scrambled, file.read_text()))
    return os.environ | {"PYTHONPATH": str(folder)}


def decisions(outcome):
    keys = ("kind", "backend", "case", "target", "before", "after", "expected", "command")
    findings = [[each[key] for key in keys] for each in outcome.json["findings"] if each["kind"] != "inconclusive"]
    return outcome.code, findings, outcome.json["matrix"], outcome.json["comparisons"][0]["coverage"]


@pytest.mark.parametrize("arguments", [RUNS["gpu"], RUNS["cpu"], [*RUNS["cpu"], "--known", STORED / "known.toml"]])
def test_stored_runs_are_judged_alike(attnbench, reworded, arguments):
    usual, other = (attnbench("diff", *arguments, "--format", "json", env=env) for env in (None, reworded))
    assert usual.json["findings"][0]["suspect"] != other.json["findings"][0]["suspect"]
    assert decisions(usual) == decisions(other)


@pytest.mark.integration
def test_so_are_live_ones_and_a_known_failure_still_holds(attnbench, reworded, write):
    troubled = ROOT / "tests" / "runner" / "troubled_kernels.py"
    kernels = [f"--kernel={name}={troubled}:fine,{troubled}:{name}" for name in ("is_wrong", "aborts")]
    known = write("known.toml", '[[known]]\nbackend = "is_wrong"\ncause = "out is wrong"\nreason = "reported"\n')
    arguments = ["--case", "1x2x64x16-fp16-fwd-causal", "--device", "cpu", "--known", known, "--format", "json"]
    outcome = attnbench("compare", "pytorch", "pytorch", *kernels, *arguments, env=reworded)
    assert (outcome.code, [(each["after"], each["expected"]) for each in outcome.json["findings"]]) == (
        1,
        [("crash", ""), ("wrong", "reported")],
    )
    assert "out vf jebat" in outcome.json["findings"][1]["cause"]


def test_a_message_keeps_its_type_in_a_run_file(tmp_path):
    reason = Reason.ON_CALL(call=Call.FIRST(), reason=Reason.OVERWRITTEN(tensor="k"))
    quoted = "SIGTERM"  # another program's words, which merely look like ours
    (file := tmp_path / "run.json").write_text(
        storage.run_text(
            run("a", [result("x", status="wrong", reason=reason), result("y", status="error", reason=quoted)])
        )
    )
    assert json.loads(file.read_text())["results"][0]["reason"] == "on the first call, the input k was overwritten"
    assert [each.reason.gist for each in storage.load_run(file).results] == [reason.gist, quoted]


def test_a_message_of_a_later_release_keeps_its_words(tmp_path):
    text = storage.run_text(run("a", [result(status="wrong", reason=Reason.OVERWRITTEN(tensor="k"))]))
    (file := tmp_path / "run.json").write_text(text.replace("reason.overwritten", "reason.unheard_of"))
    assert storage.load_run(file).results[0].reason == "the input k was overwritten"
    with pytest.raises(ValueError, match="expected a message"):
        from_record({"code": "reason.unheard_of"})


@pytest.mark.parametrize(
    ("sentence", "message"),
    [
        ("SIGSEGV: free(): invalid pointer", Reason.DIED_SAYING(how="SIGSEGV", reason="free(): invalid pointer")),
        ("in the interpreter: exit code 3", Reason.IN_INTERPRETER(reason=Reason.DIED(how="exit code 3"))),
        ("not run: job 1 was lost", Reason.JOB_LOST(reason="job 1 was lost")),
        (
            "with a strided dout after a dense one, dq is wrong: error 1.4, bound 0.003; worst at row 2",
            Reason.WHEN(
                call=Call.STRIDED_DOUT(),
                reason=Reason.INACCURATE(tensor="dq", error=1.4, bound=0.003, where="row 2"),
            ),
        ),
    ],
)
def test_the_sentences_of_old_run_files_are_converted(sentence, message):
    assert migration.typed(sentence).record() == message.record()


def test_another_programs_sentence_is_not_taken_for_ours():
    assert migration.typed("ValueError: in the kernel, x is 3, not a tensor").template is None


def test_a_known_failure_may_quote_the_released_words_of_a_refusal(attnbench, reworded, write):
    old, new = (
        write(f"{name}.json", storage.run_text(run(name, [result("k", **fields)])))
        for name, fields in (("old", {}), ("new", {"status": "unsupported", "reason": Reason.NO_GRAD_FN()}))
    )
    known = write("known.toml", '[[known]]\nbackend = "k"\ncause = "no backward pass"\nreason = "reported"\n')
    assert [attnbench("diff", old, new, *more, env=reworded).code for more in ([], ["--known", known])] == [1, 0]
