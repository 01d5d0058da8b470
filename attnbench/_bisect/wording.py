"""The sentences of a bisection."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from attnbench._bisect.records import Component, Mark, Span, Step
from attnbench._bisect.search import NoCulprit
from attnbench._build.git import COMMIT
from attnbench._compare.findings import Comparison, Finding, Kind
from attnbench._compare.summaries import some
from attnbench._privacy import shareable
from attnbench._suites.selection import Selection
from attnbench._text import counted

_SHORT_COMMIT = 12
_LISTED = 6


def short(version: str) -> str:
    return version[:_SHORT_COMMIT] if COMMIT.fullmatch(version) else version


def tested(step: Step) -> str:
    if step.stage == "control":
        return f"{step.base} again"
    held = f", ptxas held at {step.ptxas}" if step.ptxas else ""
    return f"{step.base} with {_named(step.component, step.version)}{held}"


def followed(finding: Finding) -> str:
    target = f" ({finding.target})" if finding.target else ""
    return f"{finding.kind.value}: {finding.backend} on {finding.case.id}{target}"


def selecting(finding: Finding, selection: Selection) -> str:
    """The flags that leave no other finding."""
    own = next((each for each in selection.kernels if each.name == finding.backend), None)
    flags = ["--kernel", shareable(own.argument)] if own else ["--backend", finding.backend]
    flags += ["--case", finding.case.id, "--fail-on", finding.kind.value]
    return shlex.join([*flags, *(["--target", finding.target] if finding.target else [])])


def culprit(component: Component, span: Span) -> str:
    good, bad = span.last_good, span.first_bad
    start = f"Culprit: {component.noun}, in a range. {good} is good and {bad} is bad"
    if span.undecided:
        names = some(map(short, span.undecided), most=_LISTED)
        return f"{start}; the first bad version may also be one that gave no answer: {names}."
    if span.unsearched:
        return f"{start}; what lies between them was not searched."
    return f"Culprit: {component.noun}. The first bad version is {bad}, and the last good is {good}."


def unexplained(differing: Sequence[Component], no_culprit: NoCulprit) -> str:
    if not differing:
        return "No culprit: there is a regression, but both ends have the same Triton, ptxas, torch, NumPy and kernel."
    sentences = [f"No culprit: none of the components that differ ({_listed(differing)}) explains it alone."]
    if no_culprit.needed:
        sentences.append(f"It takes several changes together, among them: {_listed(no_culprit.needed)}.")
    if no_culprit.untested:
        sentences.append(f"Could not be swapped in either direction: {_listed(no_culprit.untested)}.")
    return " ".join(sentences)


def unsteady(end: Mark) -> str:
    return (
        f"run again with nothing swapped, the {end.value} end does not give its first result. "
        "Look for what an earlier run leaves behind, or for a failure that comes at random."
    )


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
