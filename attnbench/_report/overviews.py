"""Tables that set several runs side by side."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence, Sized

from attnbench._compare import toolchains
from attnbench._compare.findings import REGRESSIONS, Diff, Kind
from attnbench._compare.gaps import has_numerics
from attnbench._grouping import side_by_side
from attnbench._model.result import Result, Status
from attnbench._report.blocks import Mark, Row, Table
from attnbench._report.diff_sections import TONES
from attnbench._report.sheets import UNCHECKED, UNKNOWN, Reading, Sheet
from attnbench._text import figure, microseconds, share

_ALWAYS_SHOWN = ("torch", "triton", "ptxas", "cuda", "cudnn", "driver", "device")
_ABSENT = Mark("-", "dim")


def environments(sheets: Sequence[Sheet]) -> Table:
    """The main parts, and every other that differs from the first run's. Those that differ come first."""
    seen = [sheet.run.environment if sheet.run else None for sheet in sheets]
    first = next(filter(None, seen), None)
    changes = [{str(d.part): d for d in toolchains.differences(first, each)} if first and each else {} for each in seen]
    before = {part: difference.before for changed in changes for part, difference in changed.items()}
    rows = []
    for part in dict.fromkeys([*before, *_ALWAYS_SHOWN]):
        usual = before.get(part, getattr(first, part, "")) or "-"
        entries = [
            Mark(changed[part].after or "-", "warn") if part in changed else usual if each else Mark(UNKNOWN, "dim")
            for each, changed in zip(seen, changes, strict=True)
        ]
        if any(entry != "-" for entry in entries):
            rows.append(Row([part, *entries]))
    return Table(["part", *(sheet.label for sheet in sheets)], rows, left=len(sheets) + 1)


def statuses(sheets: Sequence[Sheet]) -> dict[str, list[Mark]]:
    """For each backend, a word or two for each run, where no diff has judged them."""
    found = side_by_side([sheet.readings for sheet in sheets], lambda reading: reading.backend)
    return {backend: list(map(_status, columns)) for backend, columns in found.items()}


def _status(readings: Sequence[Reading]) -> Mark:
    ran = [reading for reading in readings if not reading.skipped]
    for status, count in Counter(reading.status for reading in ran if reading.failed).most_common(1):
        return _mark(status, _share(count, ran))
    return _mark((ran or readings)[0].status) if readings else Mark("-")


def _mark(name: str, remark: str = "") -> Mark:
    """`name` is the value of a status or of a kind of finding."""
    return Mark(f"{name} {remark}".rstrip(), TONES.get(name, ""))


def _share(count: int, cells: Sized) -> str:
    return f"{count}/{len(cells)}" if count != len(cells) else ""


def cells(sheets: Sequence[Sheet]) -> Table:
    by_case: dict[str, dict[tuple[str, str], list[Reading | None]]] = defaultdict(dict)
    for index, sheet in enumerate(sheets):
        for reading in sheet.readings:
            by_case[reading.case].setdefault((reading.backend, reading.target), [None] * len(sheets))[index] = reading
    rows = [
        Row([f"{backend} {target}".rstrip(), *map(_time, readings)], backend, case)
        for case, by_backend in by_case.items()
        for (backend, target), readings in by_backend.items()
        if any(reading and not reading.skipped for reading in readings)
    ]
    return Table(["backend", *(sheet.label for sheet in sheets)], rows, caption="time (TFLOP/s), or else the status")


def _time(reading: Reading | None) -> str | Mark:
    if reading is None:
        return _ABSENT
    rate = f"{figure(reading.gbps)} GB/s" if reading.gbps else figure(reading.tflops) if reading.tflops else ""
    peak = f"{share(reading.share_of_peak)} of peak" if reading.share_of_peak else ""
    figures = ", ".join(filter(None, [rate, peak, f"{figure(reading.speedup)}x" if reading.speedup else ""]))
    speed = f"({figures})" if figures else ""
    if reading.time_us or speed:
        return f"{microseconds(reading.time_us) if reading.time_us else '-'} {speed}".rstrip()
    return Mark(reading.status, reading.tone, hint=reading.cause or reading.depth)


def errors(sheets: Sequence[Sheet]) -> Table:
    """For each backend and dtype, the cell that came closest to its bound."""
    ran = [[reading for reading in sheet.readings if not reading.skipped] for sheet in sheets]
    found = side_by_side(ran, lambda reading: (reading.backend, reading.dtype))
    rows = [Row([*key, *map(_worst_error, found[key])], key[0]) for key in sorted(found)]
    return Table(["backend", "dtype", *(sheet.label for sheet in sheets)], rows, left=len(sheets) + 2)


def _worst_error(readings: Sequence[Reading]) -> Mark:
    wrong = [reading for reading in readings if reading.status == "wrong"]
    measured = [reading for reading in wrong or readings if reading.share_of_bound is not None]
    if not measured:
        if wrong:
            return Mark("wrong", "bad", 1.0, wrong[0].cause)
        words = {reading.status for reading in readings}
        return Mark(UNKNOWN if UNCHECKED in words else UNCHECKED if "ok" in words else "-", "dim")
    worst = max(measured, key=lambda reading: reading.share_of_bound or 0.0)
    used = worst.share_of_bound or 0.0
    text = f"{'wrong: ' if wrong else ''}{worst.error:.1e} ({share(used)})"
    return Mark(text, "bad" if wrong else "", 1.0 if wrong else min(max(used, 0.0), 1.0), worst.cell)


def matrix(diff: Diff) -> dict[str, list[Mark]]:
    """For each backend, a word or two for each run."""
    kinds = Counter((finding.environment, finding.backend, finding.kind) for finding in diff.findings)
    return {
        backend: [
            _summary(results, {kind: kinds[label, backend, kind] for kind in Kind if kind in REGRESSIONS})
            for results, label in zip(columns, diff.labels, strict=True)
        ]
        for backend, columns in side_by_side([run.results for run in diff.runs], lambda each: each.backend).items()
    }


def _summary(results: Sequence[Result], regressions: dict[Kind, int]) -> Mark:
    ran = [result for result in results if not result.status.skipped]
    if not ran:
        return _mark(results[0].status.value) if results else Mark("-")
    troubles = [
        (status.value, count) for status, count in Counter(each.status for each in ran).most_common() if status.failed
    ]
    troubles += [(kind.value, count) for kind, count in regressions.items() if count]
    if troubles:
        name, count = troubles[0]
        return _mark(name, _share(count, ran))
    unchecked = sum(not has_numerics(each) for each in ran)
    remark = f"{_share(unchecked, ran)} only compiled".lstrip()
    return _mark(Status.OK.value, f"({remark})" if unchecked else "")
