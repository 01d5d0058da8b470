"""Parses the command line, runs one command, and turns its end into an exit code."""

from __future__ import annotations

import argparse
import importlib
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from typing import NoReturn

import attnbench
from attnbench._cli import streams
from attnbench._errors import AttnbenchError, InputError
from attnbench._text import one_line, printable

COMMANDS = {
    "run": "run the suite in one environment",
    "compare": "build environments, run the suite in each, interleaved, and diff the results",
    "diff": "diff stored runs; the first is the baseline",
    "bisect": "find the component and the release or commit that caused a regression",
    "report": "show stored runs: one, several side by side, or their trend",
    "env": "list, build, lock or remove environments",
    "doctor": "say what loads here, what does not, and the fix",
}
_EXIT_CODES = "Exit codes: 0 nothing wrong, 1 a regression or a failed case, 2 bad input, 3 could not be carried out."
_INTERRUPTED = 128 + signal.SIGINT


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """One line, like all other bad input. The usage of `compare` would put a screenful above it."""
        self.exit(InputError.exit_code, f"attnbench: {one_line(message).rstrip('.')}. See `{self.prog} --help`.\n")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="attnbench",
        description="Runs one attention suite under several toolchains and names what broke or slowed.",
        epilog=_EXIT_CODES,
    )
    parser.add_argument("--version", action="version", version=f"attnbench {attnbench.__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        module = importlib.import_module(f"attnbench._cli.{name}")
        # Without abbreviations, so that a flag added later cannot break a script.
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        module.configure(command)
        command.set_defaults(execute=module.execute)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    streams.prepare()
    try:
        return _execute(build_parser().parse_args(argv))
    finally:
        streams.finish()


def _execute(args: argparse.Namespace) -> int:
    for stop in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop) == signal.SIG_DFL:
            signal.signal(stop, signal.default_int_handler)
    try:
        return int(args.execute(args))
    except AttnbenchError as error:
        return _fail(str(error), error.exit_code)
    except KeyboardInterrupt:
        return _fail("Interrupted.", _INTERRUPTED)
    except OSError as error:
        place = f": {os.fsdecode(error.filename)}" if isinstance(error.filename, (str, bytes, os.PathLike)) else ""
        return _fail(f"{error.strerror or error}{place}", AttnbenchError.exit_code)
    except Exception:  # noqa: BLE001 (Python's own exit code, 1, would read as a regression)
        traceback.print_exc()
        return _fail("This is a fault in attnbench. Please report it.", AttnbenchError.exit_code)


def _fail(message: str, exit_code: int) -> int:
    print(f"attnbench: {printable(message)}", file=sys.stderr)
    return int(exit_code)
