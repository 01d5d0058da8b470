"""A build's log: the steps that write it, and the first real error in it."""

from __future__ import annotations

import itertools
import re
import shlex
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from attnbench._build.recipe import BuildError
from attnbench._cache import Report
from attnbench._privacy import without_secrets
from attnbench._programs import guarded

# A build may take hours, and CI services end jobs that stay silent.
PROGRESS_EVERY_S = 60
MAX_ERROR_CHARS = 400  # template errors run to pages

_NINJA_STEP = re.compile(r"^\[(\d+)/(\d+)\] ", re.MULTILINE)
_KILLED = re.compile(r"Killed signal terminated|died due to signal 9|^Killed$|out of memory")
# From the most telling to the least. Each layer of a build repeats the failure below it in vaguer words.
_ERRORS = (
    _KILLED,
    re.compile(r"^\S+[:(]\d+[:)\d]*: (fatal |catastrophic )?error\b"),  # gcc, clang and nvcc
    re.compile(
        r"undefined reference to|\bld: cannot find|^(nvcc|ptxas|nvlink)\b.*\b(fatal|error) +:|^\S+: fatal error"
    ),
    re.compile(r"^CMake Error"),
    re.compile(r"^[\w.]*(Error|Exception)\b(?!.*returned non-zero exit status)"),
    re.compile(r"^\s*(error\b|ERROR\b|\N{MULTIPLICATION SIGN} )"),
)


def first_error(text: str) -> str:
    lines = [line.rstrip() for line in text.splitlines() if line.strip()]
    for pattern in _ERRORS:
        for number, line in enumerate(lines):
            if pattern.search(line):
                return _with_continuation(lines[number:])[:MAX_ERROR_CHARS]
    return lines[-1].strip()[:MAX_ERROR_CHARS] if lines else "it printed nothing"


def _with_continuation(lines: list[str]) -> str:
    """cmake and uv give the reason on the lines after their heading."""
    first, *rest = lines
    goes_on = first.endswith(":") or first.lstrip().startswith(("error: ", "\N{MULTIPLICATION SIGN}"))
    indented = itertools.takewhile(lambda line: line.startswith(" "), rest if goes_on else ())
    return " ".join(line.strip() for line in [first, *indented])


@dataclass(frozen=True)
class Log:
    path: Path
    subject: str  # the recipe's name
    report: Report

    def run(self, failure: str, command: Sequence[str | Path], variables: Mapping[str, str], folder: Path) -> None:
        """`failure` says what it means if the command fails, after the subject: "did not compile"."""
        with self.path.open("ab", buffering=0) as output:
            output.write(without_secrets(f"$ {shlex.join(map(str, command))}\n").encode(errors="replace"))
            start = output.tell()
            try:
                with guarded(command, variables, output, folder) as process:
                    status = self._wait(process, start)
            finally:
                # Build scripts print their variables and the addresses of mirrors, and logs go into bug reports.
                text = without_secrets(self._since(start))
                output.truncate(start)
                output.write(text.encode())
        if status:
            cause = first_error(text).replace(f"{folder}/", "")
            if killed := status == 128 + signal.SIGKILL:  # as the watchdog reports it
                cause = f"{Path(command[0]).name} was killed"
            if killed := killed or bool(_KILLED.search(cause)):
                cause += " (memory ran out, most likely: set MAX_JOBS lower)"
            raise BuildError(f"{self.subject} {failure}: {cause}\nThe log is {self.path}", repeatable=not killed)

    def _wait(self, process: subprocess.Popen[bytes], start: int) -> int:
        while True:
            try:
                return process.wait(PROGRESS_EVERY_S)
            except subprocess.TimeoutExpired:
                steps = _NINJA_STEP.findall(self._since(start))
                self.report(f"{self.subject}: still building" + (", {} of {} done".format(*steps[-1]) if steps else ""))

    def _since(self, start: int) -> str:
        return self.path.read_bytes()[start:].decode(errors="replace")
