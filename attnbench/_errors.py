"""Failures that reach the user as one message and an exit code."""

from __future__ import annotations

import difflib
from collections.abc import Iterable

from attnbench._privacy import without_secrets


class AttnbenchError(Exception):
    """Its message names the cause and the fix."""

    exit_code = 3

    def __init__(self, *args: object) -> None:
        """A message may quote anything that the user or a program wrote, and ends up in CI logs."""
        super().__init__(*(without_secrets(each) if isinstance(each, str) else each for each in args))


class InputError(AttnbenchError):
    """An argument or a file is wrong."""

    exit_code = 2


class ExecutionError(AttnbenchError):
    """The request is sound, but could not be carried out here."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """The sentence that follows "unknown X": the nearest known word, or else all of them."""
    choices = sorted(known)
    close = difflib.get_close_matches(word.lower(), choices, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(choices)}."
