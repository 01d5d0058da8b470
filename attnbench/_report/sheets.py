"""A run's cells as the figures that views show. Another tool's file fits too, with gaps for what it does not say."""

from __future__ import annotations

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from attnbench._compare import expectations, gaps, toolchains, verdicts
from attnbench._compare.findings import Comparison, Failing, Finding
from attnbench._compare.gaps import Gap, Why
from attnbench._model.case import Case
from attnbench._model.program_case import ProgramCase
from attnbench._model.result import Result, Status
from attnbench._model.run import Run
from attnbench._report import peaks, phrases
from attnbench._report.blocks import Tone
from attnbench._report.foreign import Imported, Measurement, Shape

UNKNOWN = "unknown"
UNCHECKED = "unchecked"  # the status of another tool's time
_FAILED = frozenset(status.value for status in Status if status.failed)

MISSING = "missing"  # the status of a cell that only the baseline holds


@dataclass
class Reading:
    """Only a result that is not known to be wrong has a time, so no view can rank a wrong one."""

    backend: str
    case: str
    problem: Case | Shape
    status: str
    target: str = ""
    depth: str = ""  # how far it was checked
    cause: str = ""
    detail: str = ""
    known: str = ""
    notes: Sequence[str] = ()
    time_us: float | None = None
    span_us: tuple[float, float] | None = None
    tflops: float | None = None
    gbps: float | None = None  # only where memory is the limit
    share_of_peak: float | None = None
    speedup: float | None = None  # as another tool gives it
    memory_bytes: int | None = None
    error: float | None = None
    share_of_bound: float | None = None
    launches: int = 0
    compared: bool = False  # its values were checked, though no error was measured

    @property
    def failed(self) -> bool:
        return self.status in _FAILED

    @property
    def skipped(self) -> bool:
        return self.status in (Status.UNSUPPORTED.value, Status.UNAVAILABLE.value)

    @property
    def tone(self) -> Tone:
        return ("warn" if self.known else "bad") if self.failed else "dim" if self.skipped else ""

    @property
    def cell(self) -> str:
        return f"{self.case} ({self.target})" if self.target else self.case

    @property
    def dtype(self) -> str:
        return self.problem.dtype if isinstance(self.problem, Case) else UNKNOWN


@dataclass
class Sheet:
    label: str
    toolchain: str
    setting: str
    readings: list[Reading]
    notes: list[str]
    coverage: str
    run: Run | None = None
    unchecked: Sequence[Gap] = ()


def of_run(run: Run, label: str, known: Sequence[expectations.Expectation] = ()) -> Sheet:
    device = run.environment.device
    readings = [_of_result(result, verdicts.known_reason(result, run, known), device) for result in run.results]
    notes = [*toolchains.remarks(run, label), *expectations.fixed(known, run.results, run.environment)]
    coverage = phrases.run_coverage(run)
    return Sheet(label, phrases.toolchain(run), phrases.setting(run), readings, notes, coverage, run, gaps.of_run(run))


def _of_result(result: Result, known: str, device: str) -> Reading:
    time_us, errors = result.time_us, result.accuracy.values()
    shares = [each.overall / each.overall_bound for each in errors if each.overall_bound]
    use = peaks.use_of(result.case, time_us, device) if time_us and isinstance(result.case, Case) else peaks.Use()
    return Reading(
        result.backend,
        result.case.id,
        result.case,
        result.status.value,
        result.target,
        depth=phrases.depth(result) if result.status is Status.OK else "",
        cause=result.cause,
        detail=result.detail,
        known=known,
        notes=result.notes,
        time_us=time_us,
        span_us=_span_us(result) if time_us else None,
        tflops=result.tflops,
        gbps=use.gbps,
        share_of_peak=use.share_of_peak,
        memory_bytes=result.peak_memory_bytes,
        error=max((each.overall for each in errors), default=None),
        share_of_bound=max(shares, default=None),
        launches=result.launches,
        compared=isinstance(result.case, ProgramCase) and gaps.has_numerics(result),
    )


def _span_us(result: Result) -> tuple[float, float] | None:
    """From the fastest round to the slowest; with one round, the middle half of its samples."""
    times = [each.typical_us for each in result.rounds]
    if len(times) == 1 and len(samples := result.rounds[0].samples_us) > 1:
        times = statistics.quantiles(samples, method="inclusive")
    return (min(times), max(times)) if len(times) > 1 else None


def of_imported(imported: Imported, label: str) -> Sheet:
    readings = [_of_measurement(each, imported.tool) for each in imported.measurements]
    lacking = "dtype, causality, " + ("" if all(each.shape.mode for each in imported.measurements) else "mode, ")
    gaps = f"{label}: {lacking}samples, environment and correctness are unknown: the file does not hold them."
    counts = ", ".join(f"{count} {status}" for status, count in Counter(each.status for each in readings).items())
    setting = f"read from {imported.tool}; device and timer unknown"
    notes = [gaps, *(f"{label}: {note}" for note in imported.notes)]
    return Sheet(label, "environment unknown", setting, readings, notes, f"Cells: 0 checked by attnbench, {counts}.")


def _of_measurement(measured: Measurement, tool: str) -> Reading:
    shape = measured.shape
    words = [f"{shape.batch}x{shape.heads}x{shape.seq_len}x{shape.head_dim}", shape.mode]
    case = "-".join(filter(None, [*words, f"kv={shape.kv_len}" if shape.kv_len != shape.seq_len else ""]))
    if measured.error:
        return Reading(measured.backend, case, shape, Status.ERROR.value, cause=measured.error)
    if measured.wrong:
        return Reading(measured.backend, case, shape, Status.WRONG.value, cause=f"it failed {tool}'s accuracy check")
    time_us, tflops, speedup = measured.time_us, measured.tflops, measured.speedup
    return Reading(measured.backend, case, shape, UNCHECKED, time_us=time_us, tflops=tflops, speedup=speedup)


@dataclass
class Judged:
    reading: Reading
    findings: list[Finding] = field(default_factory=list)
    failing: list[Failing] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)


def judged_cells(sheet: Sheet, comparison: Comparison | None) -> list[Judged]:
    cells: dict[tuple[str, str], dict[str, Judged]] = defaultdict(dict)
    for reading in sheet.readings:
        cells[reading.backend, reading.case][reading.target] = Judged(reading)
    ordered = [cells[reading.backend, reading.case][reading.target] for reading in sheet.readings]

    def of(item: Finding | Failing | Gap) -> Judged:
        by_target = cells[item.backend, item.case.id]
        absent = isinstance(item, Gap) and item.why is Why.MISSING
        # A result without a target may be paired with one of the baseline's, and its findings bear that one.
        if found := by_target.get(item.target) or (None if absent else by_target.get("")):
            return found
        by_target[item.target] = Judged(Reading(item.backend, item.case.id, item.case, MISSING, item.target))
        ordered.append(by_target[item.target])
        return ordered[-1]

    for finding in comparison.findings if comparison else ():
        of(finding).findings.append(finding)
    for cell in comparison.failing if comparison else ():
        of(cell).failing.append(cell)
    for gap in comparison.unchecked if comparison else sheet.unchecked:
        of(gap).gaps.append(gap)
    return ordered
