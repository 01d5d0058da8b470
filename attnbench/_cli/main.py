"""Parses the command line, runs one command, and turns its end into an exit code."""

from __future__ import annotations

import argparse
import os
import signal
import sys
import traceback
from collections.abc import Sequence

from attnbench._cli import streams
from attnbench._cli.parser import build_parser
from attnbench._errors import AttnbenchError
from attnbench._text import printable

_INTERRUPTED = 128 + signal.SIGINT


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
