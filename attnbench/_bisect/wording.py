"""The sentences of a bisection."""

from __future__ import annotations

import re
from collections.abc import Sequence

from attnbench._bisect.records import Component, Step
from attnbench._bisect.search import NoCulprit
from attnbench._compare.findings import Comparison, Finding, Kind
from attnbench._text import counted

_COMMIT = re.compile(r"[0-9a-f]{40}")
_SHORT_COMMIT = 12
_LISTED = 6


def short(version: str) -> str:
    return version[:_SHORT_COMMIT] if _COMMIT.fullmatch(version) else version


def tested(step: Step) -> str:
    held = f", ptxas held at {step.ptxas}" if step.ptxas else ""
    return f"{step.base} with {_named(step.component, step.version)}{held}"


def followed(finding: Finding) -> str:
    target = f" ({finding.target})" if finding.target else ""
    return f"{finding.kind.value}: {finding.backend} on {finding.case.id}{target}"


def found(component: Component, last_good: str, first_bad: str) -> str:
    return f"Culprit: {component.noun}. The first bad version is {first_bad}, and the last good is {last_good}."


def narrowed(component: Component, last_good: str, first_bad: str, undecided: Sequence[str]) -> str:
    start = f"Culprit: {component.noun}, in a range. {last_good} is good and {first_bad} is bad"
    if not undecided:
        return f"{start}; what lies between them was not searched."
    more = f" and {len(undecided) - _LISTED} more" if len(undecided) > _LISTED else ""
    names = ", ".join(map(short, undecided[:_LISTED]))
    return f"{start}; the first bad version may also be one that gave no answer: {names}{more}."


def unexplained(differing: Sequence[Component], no_culprit: NoCulprit) -> str:
    if not differing:
        return "No culprit: there is a regression, but both ends have the same Triton, ptxas, torch, NumPy and kernel."
    sentences = [f"No culprit: none of the components that differ ({_listed(differing)}) explains it alone."]
    if no_culprit.needed:
        sentences.append(f"It takes several changes together, among them: {_listed(no_culprit.needed)}.")
    if no_culprit.untested:
        sentences.append(f"Could not be swapped in either direction: {_listed(no_culprit.untested)}.")
    return " ".join(sentences)


def nothing(comparison: Comparison, *, identical: bool, passed_over: int) -> str:
    kinds = [finding.kind for finding in comparison.findings]
    if passed_over:
        return f"Nothing to find: --known or --fail-on leaves out the {counted(passed_over, 'regression')} seen."
    if identical:
        return "Nothing to find: the two ends are identical."
    if Kind.FIXED in kinds or Kind.FASTER in kinds:
        return "Nothing to find: the bad end is the better one. To find where that changed, swap --good and --bad."
    if unsettled := kinds.count(Kind.INCONCLUSIVE):
        return f"Nothing to find, though {counted(unsettled, 'cell')} stayed inconclusive."
    return "Nothing to find: the two ends agree."


def _named(component: Component, version: str) -> str:
    if component is Component.TRITON_WHEEL:
        return f"Triton {short(version)} and its ptxas"
    return f"{component.noun} {short(version)}"


def _listed(components: Sequence[Component]) -> str:
    return ", ".join(component.noun for component in components)
