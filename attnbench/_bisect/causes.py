"""Whether two failures are one fault, though releases word it differently."""

from __future__ import annotations

import difflib
import re
from collections.abc import Hashable

from attnbench._model.message import Message
from attnbench._model.result import Result, Status
from attnbench._model.wording import Reason

# A message that was touched up keeps most of its words. Two faults on one line of a kernel share few.
_ALIKE = 0.7
_QUOTED = re.compile(r"""(?<!\w)['"`]([\w.]+)['"`]""")
# Whether a failed assertion kills the process or is raised depends on the release.
_FAULTS = {Status.ERROR, Status.CRASH}


def same_cause(one: Result, other: Result) -> bool:
    if one.status is not other.status and {one.status, other.status} != _FAULTS:
        return False
    (kind, first), (other_kind, second) = _gist(one.reason), _gist(other.reason)
    if kind != other_kind or first == second:
        return kind == other_kind
    on_one_line = bool(one.location) and one.location == other.location
    if not on_one_line or _QUOTED.findall(first) != _QUOTED.findall(second):
        return False
    return difflib.SequenceMatcher(None, first.split(), second.split()).ratio() >= _ALIKE


def _without_figures(text: str) -> str:
    """Digits inside a name, as in float8e5, stay."""
    return re.sub(r"\b\d+(\.\d+)*(e[-+]?\d+)?\b", "N", text)


def _gist(reason: Message) -> tuple[Hashable, str]:
    """Our part of it, and the first sentence of what it quotes: the rest is advice, which is rewritten most often."""
    if reason.template is Reason.DIED_SAYING and reason.values["how"] == "SIGABRT":
        reason = reason.part("reason")
    sentence = re.split(r"\. (?=[A-Z])", reason.quoted, maxsplit=1)[0]
    ours = reason.edited(lambda text: "" if text == reason.quoted else _without_figures(text))
    return ours.gist, _without_figures(sentence).rstrip(".")
