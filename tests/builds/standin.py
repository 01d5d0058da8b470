"""Makes a git repository that stands in for Triton's. Each commit builds into a released Triton, or fails to build.

    python tests/builds/standin.py /tmp/triton [RELEASE ...]
    ATTNBENCH_SOURCE_TRITON=/tmp/triton nox -s bench-triton-main

The release is downloaded by pip as the commit is built. PIP_NO_INDEX and PIP_FIND_LINKS point pip at local wheels.
The RELEASE `main` is a vendor's build of Triton's main branch, which is kept in a folder beside the repository.
"""

from __future__ import annotations

import argparse
import os
import runpy
import shutil
import subprocess
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path

BROKEN, MAIN = "broken", "main"
HISTORY = ("3.2.0", "3.3.1", BROKEN, "3.4.0", "3.6.0", "3.8.0", "3.9.0")


def git(repository: Path, *arguments: str, date: str = "2026-01-01") -> str:
    """With a fixed author and time and none of the user's settings, so that equal histories have equal hashes."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    variables |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    person = {"NAME": "Stand-in", "EMAIL": "standin@example.invalid", "DATE": f"{date}T12:00:00Z"}
    variables |= {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in person.items()}
    command = ["git", "-C", str(repository), *arguments]
    return subprocess.run(command, env=variables, check=True, capture_output=True, text=True).stdout.strip()


def commit(repository: Path, message: str, date: str = "2026-01-01") -> str:
    """Commits all that is in the folder, which becomes a repository if it is not one."""
    if not (repository / ".git").exists():
        git(repository, "init", "--initial-branch=main")
    git(repository, "add", "--all")
    git(repository, "commit", "--allow-empty", "--message", message, date=date)
    return git(repository, "rev-parse", "HEAD")


def wheel_of_main(folder: Path) -> str:
    """Puts it in the folder, and returns its version."""
    builds = runpy.run_path(str(Path(__file__).parents[1] / "triton" / "main_builds.py"))
    version = builds["DECEMBER"]
    folder.mkdir(exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=folder) as unpacked,
        zipfile.ZipFile(folder / f"triton-{version}-cp312-abi3-linux_x86_64.whl", "w") as wheel,
    ):
        for file in filter(Path.is_file, builds["unpack"](version, Path(unpacked)).rglob("*")):
            wheel.write(file, file.relative_to(unpacked))
    return version


def make_standin(repository: Path, history: Sequence[str] = HISTORY) -> list[str]:
    """Returns the commits, oldest first. The first of each release is tagged, as `v3.4.0` or `broken`."""
    shutil.copytree(
        Path(__file__).with_name("standin_source"), repository, ignore=shutil.ignore_patterns("__pycache__")
    )
    commits = []
    for number, release in enumerate(history):
        version = release
        if release == MAIN:
            wheels = repository.absolute().with_name(f"{repository.name}.wheels")
            version = wheel_of_main(wheels)
            (repository / "find-links.txt").write_text(str(wheels))
        text = "unfinished_release" if release == BROKEN else f'"{version}"'
        (repository / "release.cpp").write_text(f"#include <iostream>\n\nint main() {{ std::cout << {text}; }}\n")
        commits.append(commit(repository, f"Become {release}", f"{2026 + number // 12}-{number % 12 + 1:02}-01"))
        if release not in (*history[:number], MAIN):
            git(repository, "tag", release if release == BROKEN else f"v{release}")
    return commits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("repository", type=Path, help="a folder that does not exist yet")
    parser.add_argument("releases", nargs="*", default=HISTORY, help=f"one for each commit; `{BROKEN}` does not build")
    arguments = parser.parse_args()
    if arguments.repository.exists():
        parser.error(f"{arguments.repository} exists. Remove it, or name another folder.")
    for made, release in zip(make_standin(arguments.repository, arguments.releases), arguments.releases, strict=True):
        print(made, release)


if __name__ == "__main__":
    main()
