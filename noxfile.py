"""`nox -l` lists the sessions. Arguments after `--` go to the command that a session runs."""

from __future__ import annotations

import argparse
import re
import sys
from pathlib import Path
from typing import IO

import nox
from nox.command import CommandFailed

sys.path.insert(0, str(Path(__file__).parent))  # attnbench is installed in the sessions, and not beside nox

from attnbench._envs import specs

nox.needs_version = ">=2025.2.9"
# A session's venv holds only attnbench and tools. The environments under test lie in attnbench's cache.
nox.options.reuse_existing_virtualenvs = True

BASELINE, MAIN = DEFAULT_PAIR = ("pytorch", "triton-main")
RELEASED_TRITONS = [name for name in specs.names() if re.fullmatch(r"triton-[\d.]+", name)]


def enter(session: nox.Session, extras: str = "") -> None:
    session.install("--editable", f".{extras}")
    session.chdir(session.invoked_from)  # where the user's relative paths start


def run_attnbench(session: nox.Session, *arguments: str, extras: str = "") -> None:
    enter(session, extras)
    session.run("attnbench", *arguments, *session.posargs, stderr=None)


def build_image(session: nox.Session, *arguments: str) -> None:
    session.run("docker", "build", "--file=docker/Dockerfile", *arguments, *session.posargs, ".", external=True)


def add_bench(name: str) -> None:
    def bench(session: nox.Session) -> None:
        run_attnbench(session, "run", "--env", name)

    bench.__doc__ = f"Build {name} and run the suite in it."
    nox.session(name=f"bench-{name}", default=False)(bench)


for environment in specs.names():
    if environment != MAIN:
        add_bench(environment)


@nox.session(name=f"bench-{MAIN}", default=False)
def bench_main(session: nox.Session) -> None:
    """Build Triton from source, and compare it with the Triton that pytorch bundles. Takes `run`'s arguments."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--env", default=MAIN)
    parser.add_argument("--out", type=Path)
    parser.add_argument("--list", "--help", "-h", action="store_true")
    own, rest = parser.parse_known_args(session.posargs)
    if own.list:
        run_attnbench(session, "run", "--env", MAIN)
        return
    enter(session)
    if own.out:
        run_each_and_diff(session, own.env, own.out, rest)
    else:
        session.run("attnbench", "compare", BASELINE, own.env, *rest, stderr=None)


def run_each_and_diff(session: nox.Session, name: str, out: Path, arguments: list[str]) -> None:
    """`--out` names one run's file, which a comparison cannot write or resume. The baseline's goes beside it."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--format")
    parser.add_argument("--known")
    shared, _ = parser.parse_known_args(arguments)
    baseline = out.with_name(f"{out.stem}.{BASELINE}{out.suffix}")
    # A format that was asked for is the run's, and nothing else may follow it on standard output.
    aside = sys.stderr if shared.format else None
    passed = succeeds(session, ["run", "--env", name, "--out", str(out), *arguments])
    succeeds(session, ["run", "--env", BASELINE, "--out", str(baseline), *arguments], sys.stderr)
    known = ["--known", shared.known] if shared.known else []
    session.run("attnbench", "diff", str(baseline), str(out), *known, stdout=aside, stderr=None)
    if not passed:
        session.error(f"A case failed in {name}.")


def succeeds(session: nox.Session, arguments: list[str], stdout: IO[str] | None = None) -> bool:
    """False after a failed case, which is a result. Any other failure ends the session."""
    try:
        session.run("attnbench", *arguments, stdout=stdout, stderr=None)
    except CommandFailed as failure:
        if failure.reason != "Returned code 1":
            raise
        return False
    return True


@nox.session(default=False)
def compare(session: nox.Session) -> None:
    """Compare the environments that come first after `--`, or else pytorch and triton-main."""
    named = session.posargs and not session.posargs[0].startswith("-")
    run_attnbench(session, "compare", *(() if named else DEFAULT_PAIR))


@nox.session(default=False)
def lock(session: nox.Session) -> None:
    """Renew the locks in envs/."""
    run_attnbench(session, "env", "lock", extras="[lock]" if "--conda" in session.posargs else "")


@nox.session(default=False, venv_backend="none")
def docker(session: nox.Session) -> None:
    """Build the image attnbench: pytorch and triton-main, with their third-party kernels."""
    build_image(session, "--tag=attnbench")


@nox.session(name="docker-light", default=False, venv_backend="none")
def docker_light(session: nox.Session) -> None:
    """Build the image attnbench:light: the two newest released Tritons, and nothing from source."""
    build_image(session, "--tag=attnbench:light", f"--build-arg=ENVS={' '.join(RELEASED_TRITONS[-2:])}")


@nox.session
def lint(session: nox.Session) -> None:
    """Check style and formatting with ruff."""
    session.install("--editable", ".[dev]")
    session.run("ruff", "check", *session.posargs)
    session.run("ruff", "format", "--check", *(word for word in session.posargs if Path(word).exists()))


@nox.session
def typecheck(session: nox.Session) -> None:
    """Check types with mypy."""
    session.install("--editable", ".[dev]")
    session.run("mypy", *session.posargs)


@nox.session
def tests(session: nox.Session) -> None:
    """Run pytest. `-- -m "not integration"` leaves out the tests that build environments."""
    session.install("--editable", ".[dev]")
    session.run("pytest", *session.posargs)
