"""`nox -l` lists the sessions. Arguments after `--` go to the command that a session runs."""

from __future__ import annotations

import re
import sys
from pathlib import Path

import nox

sys.path.insert(0, str(Path(__file__).parent))  # attnbench is installed in the sessions, and not beside nox

from attnbench._envs import specs

nox.needs_version = ">=2025.2.9"
# A session's venv holds only attnbench and tools. The environments under test lie in attnbench's cache.
nox.options.reuse_existing_virtualenvs = True

DEFAULT_PAIR = ("pytorch", "triton-main")
RELEASED_TRITONS = [name for name in specs.names() if re.fullmatch(r"triton-[\d.]+", name)]


def run_attnbench(session: nox.Session, *arguments: str, extras: str = "") -> None:
    session.install("--editable", f".{extras}")
    session.chdir(session.invoked_from)  # where the user's relative paths start
    session.run("attnbench", *arguments, *session.posargs, stderr=None)


def build_image(session: nox.Session, *arguments: str) -> None:
    session.run("docker", "build", "--file=docker/Dockerfile", *arguments, *session.posargs, ".", external=True)


def add_bench(name: str) -> None:
    def bench(session: nox.Session) -> None:
        run_attnbench(session, "run", "--env", name)

    bench.__doc__ = f"Build {name} and run the suite in it."
    nox.session(name=f"bench-{name}", default=False)(bench)


for environment in specs.names():
    add_bench(environment)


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
