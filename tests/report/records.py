"""Made-up runs whose findings are known."""

from dataclasses import replace

from attnbench._compare.comparison import Rules, diff_runs
from attnbench._model.case import Case
from attnbench._model.result import Accuracy, Check, KernelEvidence, Result, Round, Status
from attnbench._model.run import Run
from attnbench._model.toolchain import Fingerprint
from attnbench._report import formats, reports

LENGTHS = (512, 1024, 2048, 4096)
SPEEDS = {"sdpa_flash": 300, "sdpa_cudnn": 600, "flex": 400, "triton": 500}
COMPILER_ERROR = "AttributeError: module 'triton.language' has no attribute 'make_block_ptr'"


def case(length=1024, **options):
    return Case(2, 16, length, 64, "bf16", **options)


def timed(backend, problem, tflops=500.0, spills=None):
    time_us = problem.flops / tflops / 1e6
    return Result(
        backend,
        problem,
        Status.OK,
        checks=[Check.EXECUTED, Check.TIMED],
        accuracy={"out": Accuracy(2e-3, 1e-2, 4e-3, 5e-2, "row 1", 1e-3, 1 << 20)},
        peak_memory_bytes=4 << 20,
        evidence=[] if spills is None else [KernelEvidence("forward", spill_bytes=spills)],
        rounds=[Round([time_us * drift] * 3, index) for index, drift in enumerate((0.999, 1, 1.001, 1, 1))],
    )


def failed(backend, problem, reason=COMPILER_ERROR, status=Status.ERROR):
    return Result(backend, problem, status, reason, detail=f"Traceback (most recent call last):\n{reason}")


def wrong(backend, problem):
    """It holds the best times of all, which no view may show."""
    accuracy = {"out": Accuracy(0.5, 1e-2, 0.9, 5e-2, "row 1", 1.0, 1 << 20)}
    return replace(timed(backend, problem, 7777), status=Status.WRONG, reason="out is wrong", accuracy=accuracy)


def run(name, results, triton="3.6.0", created="2026-03-01T02:00:00+00:00", comparison="one", **fields):
    declared = sorted({result.backend for result in results})
    seen = Fingerprint(torch="2.11.0", triton=triton, platform="cuda", device="GPU", name=name, declared=declared)
    return Run(seen, list(results), created=created, comparison=comparison, **fields)


def sweep(slowdown=1.0):
    """Only the backend `triton` slows."""
    results = []
    for length in LENGTHS:
        for backend, peak in SPEEDS.items():
            tflops, ours = peak * length / (length + 500), backend == "triton"
            spills = (0 if slowdown == 1 else 400) if ours else None
            results.append(timed(backend, case(length), tflops / slowdown if ours else tflops, spills))
    return results


def upgrade():
    """triton is 20% slower in its 4 cells, flex fails in its 4, and sdpa_cudnn is wrong in one."""
    after = [failed("flex", each.case) if each.backend == "flex" else each for each in sweep(1.2)]
    after[1] = wrong("sdpa_cudnn", after[1].case)
    return [run("old", sweep()), run("new", after, "3.7.0", notes=["the GPU was shared"])]


def nightly():
    """Triton changes on the 3rd with no effect, and on the 5th at a cost of 20%."""
    versions = ["3.5.0", "3.5.0", "3.6.0", "3.6.0", "3.7.0", "3.7.0"]
    return [
        run("main", sweep(1.2 if version == "3.7.0" else 1), version, f"2026-03-0{day}T02:00:00+00:00", comparison="")
        for day, version in enumerate(versions, 1)
    ]


def many(cells, reason="fault {0}"):
    """Every cell breaks, each for a cause of its own."""
    pairs = [(f"kernel{index % 10}", case(1 + index // 10)) for index in range(cells)]
    after = [failed(*pair, reason.format(index)) for index, pair in enumerate(pairs)]
    return [run("old", [timed(*pair) for pair in pairs]), run("new", after, "3.7.0")]


def diff(runs, **rules):
    return diff_runs(runs, Rules(**rules))


def render_diff(found, form, **options):
    return formats.render(reports.of_diff(found), form, **options)


def render_run(one, form, known=()):
    return formats.render(reports.of_run(one, known), form)
