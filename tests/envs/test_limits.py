"""Files that are too large or too deep, through the command, which is given too little memory to read them whole."""

import os
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from attnbench._envs.resolve import check
from attnbench._envs.specs import SPEC_DIR
from attnbench._errors import InputError
from attnbench._files import read_text
from attnbench._suites.suite_files import read_suite

BOMB = "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}' if n else 'x'] * 9)}]\n" for n in range(12))


def refusal(*arguments):
    done = subprocess.run(
        [sys.executable, "-m", "attnbench", "run", *arguments],
        env=os.environ | {"PYTHONPATH": str(SPEC_DIR.parent)},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30)),
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1), done.stderr[-2000:]
    return done.stderr


@pytest.mark.parametrize(
    ("flag", "name", "limit"),
    [("--env", "a.txt", 4), ("--env", "a.toml", 4), ("--env", "a.yml", 1), ("--known", "a.toml", 16)],
)
def test_a_huge_file_is_refused_with_the_limit(flag, name, limit):
    Path(name).touch()
    os.truncate(name, 3 << 30)
    assert f"over {limit} MiB" in refusal(flag, name)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--env", "/dev/zero"], "a pipe or a device"),
        (["--env", "pipe.whl"], "a pipe or a device"),
        (["--env", "current+pipe.whl"], "neither a folder nor a wheel"),
        (["--env", "includes.txt"], "over 4 MiB"),
        (["--known", "/dev/zero"], "over 16 MiB"),
        (["--known", "pipe.whl"], "nothing was written"),
    ],
)
def test_what_has_no_end_is_refused(arguments, message):
    os.mkfifo("pipe.whl")
    Path("includes.txt").write_text("-r /dev/zero")
    assert message in refusal(*arguments)


def test_a_pipe_with_a_writer_is_read():
    with subprocess.Popen(["sh", "-c", "sleep 0.1; echo text"], stdout=subprocess.PIPE) as writer:
        assert read_text(Path(f"/dev/fd/{writer.stdout.fileno()}")) == "text\n"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yml", "dependencies: " + "[" * 5000 + "]" * 5000),
        ("a.yml", "dependencies:\n" + "- " * 5000),
        ("a.yml", f"{BOMB}dependencies: [*a11]"),
        ("a.yml", f"a: &a {'x' * 100_000}\ndependencies: [[{'*a, ' * 10_000}]]"),
        ("a.toml", "format = " + "[" * 5000 + "]" * 5000),
        ("a.toml", "format = " + "[" * 100 + "]" * 100),
        ("a.toml", "format" + ".a" * 3000 + " = 1"),
        ("a.txt", "torch; " + "(" * 5000),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_too_deep_is_refused_with_the_limit(name, text):
    Path(name).write_text(text)
    assert "limit" in refusal("--env", name)


def test_a_suite_has_the_same_limit():
    Path("suite.toml").write_text("format" + ".a" * 3000 + " = 1")
    with pytest.raises(InputError, match="the limit is 32 levels"):
        read_suite("suite.toml")


@pytest.mark.parametrize(("suffix", "text"), [("txt", "-r {}.txt\n" * 2), ("toml", 'format = 1\nbase = "{}.toml"')])
def test_a_chain_of_files_has_the_same_limit(suffix, text):
    for number in range(1000):
        Path(f"{number}.{suffix}").write_text(text.replace("{}", str(number + 1)))
    with pytest.raises(InputError, match="the limit is 32 levels"):
        check(f"0.{suffix}")


def test_a_file_that_is_included_many_times_is_read_once():
    for number in range(25):
        Path(f"{number}.txt").write_text(f"-r {number + 1}.txt\n" * 2)
    Path("25.txt").write_text("numpy")
    with pytest.raises(InputError, match="does not list torch"):
        check("0.txt")
