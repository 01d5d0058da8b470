"""The sentences of a verdict, which is read alone in a CI log: what failed, what was checked, and what was not."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from attnbench._compare.findings import FAILING, Checked, Comparison, Failing, Kind
from attnbench._compare.gaps import Gap, Requirement, Why
from attnbench._grouping import grouped
from attnbench._model.result import Status
from attnbench._model.run import Run
from attnbench._model.wording import Note, Reason
from attnbench._text import clipped, counted

Cell = Gap | Failing

# The line must stay one that can be read. The report above it lists the rest.
_NAMED = 3
_CAUSE_LENGTH = 160

# What went unchecked, and why.
_GAPS = {
    Why.MISSING: ("{cells}", "missing"),
    Why.UNAVAILABLE: ("{cells}", "unavailable"),
    Why.NO_NUMERICS: ("numerics of {cells}", "only compiled"),
    Why.NO_REFERENCE: ("numerics of {cells}", "outputs not compared"),
    Why.NO_OUTCOME: ("the outcome of {cells}", "it needs a GPU"),
    Why.SMALLER_SHAPE: ("the true shape of {cells}", "interpreted at a smaller shape"),
    Why.FALLBACK: ("a Triton kernel of {cells}", "the host code did without it"),
    Why.OTHER_DEVICE: ("times of {cells}", "the runs are from different hosts or GPUs"),
    Why.OTHER_TIMER: ("times of {cells}", "the runs were timed differently"),
    Why.NOT_TIMED: ("times of {cells}", "not timed"),
    Why.NO_GPU: ("times of {cells}", "no GPU"),
    Why.UNSUPPORTED: ("{cells}", "unsupported"),
}
# What a kernel's file may change about how it is judged.
_OWN_TERMS = (Note.OWN_REFERENCE, Note.REFERENCE_SKIPPED, Note.OWN_TOLERANCE, Note.PREPARED)


def some(names: Iterable[str], separator: str = ", ", most: int = _NAMED) -> str:
    distinct = list(dict.fromkeys(names))
    rest = f" and {len(distinct) - most} more" if len(distinct) > most else ""
    return separator.join(distinct[:most]) + rest


def findings(comparisons: Sequence[Comparison]) -> str:
    found = [finding for each in comparisons for finding in each.findings]
    failing = [cell for each in comparisons for cell in each.failing]
    kinds = Counter(finding.kind for finding in found if not finding.expected)
    unexpected = sum(not cell.expected for cell in failing)
    counts = {kind.value: kinds[kind] for kind in Kind}
    counts |= {FAILING: unexpected, "known": len(found) - kinds.total() + len(failing) - unexpected}
    return ", ".join(f"{count} {name}" for name, count in counts.items() if count)


def statuses(run: Run, excused: int) -> str:
    """What failed comes first, with its backends."""
    by_status = grouped(run.results, lambda result: result.status)
    backends = {each: [result.backend for result in by_status[each]] for each in Status if each in by_status}
    failed = [f"{len(names)} {each.value} ({some(names)})" for each, names in backends.items() if each.failed]
    others = [f"{len(names)} {each.value}" for each, names in backends.items() if not each.failed]
    return ", ".join([*failed, *others]) + (f"; {excused} known" if excused else "")


def shortfalls(short: Mapping[Requirement, Sequence[Cell]]) -> str:
    return "; ".join(
        f"--require {requirement.value} is not met by {counted(len(cells), 'cell')} ({some(map(_name, cells))})"
        for requirement, cells in short.items()
        if cells
    )


def of_diff(comparisons: Sequence[Comparison]) -> Iterator[str]:
    if failing := [cell for each in comparisons for cell in each.failing if not cell.expected]:
        causes = {cell.backend: cell.cause for cell in reversed(failing)}
        named = (f"{cell.backend} ({clipped(causes[cell.backend], _CAUSE_LENGTH)})" for cell in failing)
        yield f"Failing: {some(named, '; ')}."
    checked = [backend for each in comparisons for backend in each.checked]
    yield from _extent(checked, [gap for each in comparisons for gap in each.unchecked])
    yield from dict.fromkeys(each.outdated for each in comparisons if each.outdated)


def of_run(run: Run, unchecked: Sequence[Gap]) -> Iterator[str]:
    checked = Checked("")
    for result in run.results:
        if result.status is Status.OK:
            checked.add([result], timed=bool(result.time_us))
    # The counts of the statuses have said which cells were skipped.
    yield from _extent([checked], [gap for gap in unchecked if gap.why not in (Why.UNAVAILABLE, Why.UNSUPPORTED)])


def own_terms(runs: Sequence[Run]) -> Iterator[str]:
    passed = (result for run in runs for result in run.results if result.status is Status.OK)
    said = [(result.backend, note) for result in passed for note in result.notes if note.template in _OWN_TERMS]
    terms = {name: [note for _, note in each] for name, each in grouped(said, lambda pair: pair[0]).items()}
    for notes, names in grouped(terms, lambda name: "; ".join(dict.fromkeys(terms[name]))).items():
        yield f"For {some(names)}: {notes}."


def declined_features(runs: Sequence[Run]) -> Iterator[str]:
    """What a user's kernel declares, and turned down in every case that has it. A count of cells would hide that."""
    for name in dict.fromkeys(name for run in runs for name in run.kernel_arguments):
        results = [result for run in runs for result in run.results if result.backend == name]
        ran = [each.case.features for each in results if not each.status.skipped]
        declined = {
            word
            for each in results
            if each.status is Status.UNSUPPORTED and not each.reason.made_from(Reason.NOT_CLAIMED, Reason.NO_DTYPE)
            for word in each.case.needed_claims
        }
        if ran and (words := sorted(declined.difference(*ran))):
            yield f"{name} ran no case with {', '.join(words)}."


def gap_phrase(why: Why, side: str, cells: str) -> str:
    what, reason = _GAPS[why]
    return f"{what.format(cells=cells)} ({reason}{f' in {side}' if side else ''})"


def _extent(checked: Sequence[Checked], unchecked: Sequence[Gap]) -> Iterator[str]:
    counts = {
        "the outcome of {}": sum(each.outcomes for each in checked),
        "numerics of {}": sum(each.numerics for each in checked),
        "compiled code of {}": sum(each.compiled for each in checked),
        "times of {}": sum(each.timed for each in checked),
    }
    if parts := [words.format(counted(count, "cell")) for words, count in counts.items() if count]:
        yield f"Checked: {', '.join(parts)}."
    groups = Counter((gap.why, gap.side) for gap in unchecked)
    worst_first = sorted(groups, key=lambda key: list(Why).index(key[0]))
    if parts := [gap_phrase(*key, counted(groups[key], "cell")) for key in worst_first]:
        yield f"Not checked: {', '.join(parts)}."


def _name(cell: Cell) -> str:
    return " ".join(filter(None, [cell.backend, cell.case.id, cell.target]))
