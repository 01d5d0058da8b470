import json
from pathlib import Path

import pytest

from attnbench._cli.main import main
from tests.envs.fixtures import cache, local_sources  # noqa: F401
from tests.envs.helpers import built, spec, versions


@pytest.fixture
def env(capsys):
    def run(*arguments):
        status = main(["env", *map(str, arguments)])
        return status, *capsys.readouterr()

    return run


def test_list_gives_each_name_its_state_and_versions(env):
    rows = {row["name"]: row for row in json.loads(env("list", "--format", "json")[1])}
    assert (rows["triton-3.4"]["state"], rows["triton-3.4"]["triton"]) == ("not built", "3.4.0")
    assert (rows["pytorch-nightly"]["state"], rows["triton-main"]["triton"]) == ("not locked", "source")
    lines = env("list")[1].splitlines()
    assert {line.split(" ")[0] for line in lines} >= set(rows)
    assert all(len(line) <= 80 and line == line.rstrip() for line in lines)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["build", "pytorch", "[bold]tritn"], "[bold]tritn"),
        (["build", "pytorch", "--target", "h100"], "not a target"),
        (["lock", "current"], "has no lock"),
        (["remove", "current"], "not built by attnbench"),
        (["remove"], "--all"),
    ],
)
def test_bad_input_is_exit_2_and_builds_nothing(env, arguments, message):
    status, out, err = env(*arguments)
    assert (status, out, message in err, Path("cache").exists()) == (2, "", True, False)


def test_a_failed_recipe_fails_the_build(env):
    Path("env.toml").write_text('format = 1\nbase = "current"\n[recipes.fa3]')
    status, _, err = env("build", "env.toml", "--target", "sm90")
    assert (status, "fa3 in env.toml" in err) == (3, True)


@pytest.mark.integration
def test_build_then_remove_a_layer_its_base_and_everything(env):
    status, out, err = env("build", spec("torch"), "env.toml+triton==3.3.0")
    python, overlay = Path(out.split()[1]), built("env.toml+triton==3.3.0").overlays[0]
    assert (status, "Installing" in err) == (0, True)
    env("remove", "env.toml+triton==3.3.0")
    assert (python.exists(), overlay.exists()) == (True, False)
    env("remove", "env.toml")
    assert not python.exists()
    env("remove", "--all")
    assert not list(Path("cache").iterdir())


@pytest.mark.integration
def test_an_edited_spec_or_base_is_stale_until_locked_again(env):
    Path("child.toml").write_text(f'format = 1\nbase = "{spec("torch==2.1.0")}"\npackages = ["triton==3.3.0"]')
    assert env("lock", "child.toml", "env.toml")[0] == 0
    spec("torch>=2")
    status, _, err = env("build", "child.toml")
    assert (status, "attnbench env lock" in err) == (2, True)
    env("lock", "env.toml", "child.toml")
    assert versions(built("child.toml"), "torch") == ["2.1.0"]
    env("lock", "env.toml", "--upgrade")
    assert env("build", "child.toml")[0] == 2
    env("lock", "child.toml")
    assert versions(built("child.toml"), "torch", "triton") == ["2.2.0", "3.3.0"]


def test_a_triton_source_out_of_reach_stops_the_command_before_any_download(env):
    status, _, err = env("build", "pytorch", "triton-main")
    assert (status, "ATTNBENCH_SOURCE_TRITON" in err, Path("cache/conda").exists()) == (3, True, False)
