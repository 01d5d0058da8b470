"""Whether two failures are one fault, though releases word it differently."""

from __future__ import annotations

import difflib
import re

from attnbench._diff.findings import shared_cause
from attnbench._records.result import Result, Status

# A message that was touched up keeps most of its words. Two faults on one line of a kernel share few.
_ALIKE = 0.7
_QUOTED = re.compile(r"""(?<!\w)['"`]([\w.]+)['"`]""")
# Whether a failed assertion kills the process or is raised depends on the release.
_FAULTS = {Status.ERROR, Status.CRASH}


def same_cause(one: Result, other: Result) -> bool:
    if one.status is not other.status and {one.status, other.status} != _FAULTS:
        return False
    first, second = _gist(one.reason), _gist(other.reason)
    if first == second:
        return True
    on_one_line = bool(one.location) and one.location == other.location
    if not on_one_line or _QUOTED.findall(first) != _QUOTED.findall(second):
        return False
    return difflib.SequenceMatcher(None, first.split(), second.split()).ratio() >= _ALIKE


def without_figures(text: str) -> str:
    """Digits inside a name, as in float8e5, stay."""
    return re.sub(r"\b\d+(\.\d+)*(e[-+]?\d+)?\b", "N", text)


def _gist(reason: str) -> str:
    """The first sentence: what follows is advice, which is rewritten most often."""
    sentence = re.split(r"\. (?=[A-Z])", shared_cause(reason), maxsplit=1)[0]
    return without_figures(sentence.removeprefix("SIGABRT: ")).rstrip(".")
