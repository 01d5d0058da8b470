"""The parts of docker/ that need no engine."""

import os
import runpy
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from attnbench._envs.environment import Environment
from attnbench._errors import InputError

DOCKER = Path(__file__).parents[1] / "docker"
bake = SimpleNamespace(**runpy.run_path(str(DOCKER / "bake.py")))


def test_a_source_serves_the_recipe_that_it_is_named_after(tmp_path, write):
    archive, folder = write("fa3.tar.gz", ""), write("triton/setup.py", "").parent
    assert bake.local_sources(tmp_path) == {
        "ATTNBENCH_SOURCE_FA3": str(archive),
        "ATTNBENCH_SOURCE_TRITON": str(folder),
    }


@pytest.mark.parametrize(
    ("names", "message"), [(["tritn.zip"], "Did you mean 'triton'"), (["fa3.zip", "fa3.tar"], "two sources of fa3")]
)
def test_a_source_that_would_be_ignored_is_refused(tmp_path, write, names, message):
    for name in names:
        write(name, "")
    with pytest.raises(InputError, match=message):
        bake.local_sources(tmp_path)


@pytest.mark.parametrize("names", [[], ["current"]])
def test_only_named_environments_are_baked(names):
    with pytest.raises(InputError, match="Give names from"):
        bake.install_wheels(names)


def test_the_settings_name_revisions_and_keep_no_secret():
    environments = [
        Environment("triton-main", "python", sources={"triton": "aaa", "fa3": "sha256-f"}),
        Environment("triton-main@main+numpy", "python", sources={"triton": "bbb"}),
    ]
    variables = {"ATTNBENCH_SOURCE_TRITON": "https://me:secret@example.invalid/t.git", "A_TOKEN": "secret"}
    assert bake.settings(environments, "sm90", variables).splitlines() == [
        "export ATTNBENCH_ENVS='triton-main triton-main@bbb+numpy'",
        "export ATTNBENCH_REF_FA3=sha256-f",
        "export ATTNBENCH_REF_TRITON=aaa",
        "export ATTNBENCH_SOURCE_TRITON=https://example.invalid/t.git",
        "export ATTNBENCH_TARGETS=sm90",
    ]


@pytest.mark.parametrize(
    ("envs", "arguments", "expected"),
    [
        ("a b", [], ["compare", "a", "b"]),
        ("a b", ["--kernel", "my kernel.py"], ["compare", "a", "b", "--kernel", "my kernel.py"]),
        ("a", [], ["run", "--env", "a"]),
        ("a b", ["env", "list"], ["env", "list"]),
        ("a b", ["--help"], ["--help"]),
    ],
)
def test_the_entrypoint_compares_unless_given_a_command(tmp_path, write, envs, arguments, expected):
    write("settings", f"export ATTNBENCH_ENVS='{envs}'")
    write("attnbench", '#!/bin/sh\nprintf "%s\\n" "$@"').chmod(0o755)
    script = write("entrypoint.sh", (DOCKER / "entrypoint.sh").read_text().replace("/opt/attnbench", str(tmp_path)))
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "HOME": str(tmp_path)}
    done = subprocess.run(["sh", script, *arguments], env=variables, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == expected
