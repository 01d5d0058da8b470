"""Measures, on a GPU, how far attnbench's timing verdicts can be trusted. docs/measurements.md has the results.

python benchmarks/trust.py --out DIR [--env ENV] [--other ENV] [EXPERIMENT...]
"""

from __future__ import annotations

import argparse
import json
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from harness import Stopped, attnbench, figures, main, shapes

PLANTED = Path(__file__).with_name("planted.py")
SHORT_US = 100


def compare(out: Path, *arguments: str) -> tuple[Any, list[float]]:
    """The diff and the baseline's times. A cell that fails on both sides is no finding, so it must stop the figure."""
    diff = attnbench("compare", *arguments, "--runs", out)
    baseline, _ = (figures(json.loads(file.read_text()), "time_us") for file in sorted(out.glob("*.json")))
    return diff, list(baseline.values())


def against_itself(args: argparse.Namespace, out: Path) -> str:
    sizes = ((2, 16, length, size) for length in (256, 511, 1024, 2048, 2560, 3072, 4096) for size in (64, 128))
    selection = ["--backend", "sdpa_flash,sdpa_efficient,fa3,triton", "--dtype", "bf16", *shapes(sizes)]
    diff, times = compare(out, args.env, args.env, *selection)
    kinds = Counter(finding["kind"] for finding in diff["findings"])
    short = sum(each < SHORT_US for each in times)
    return f"{len(times)} cells timed, {short} of them under {SHORT_US} us. Findings: {dict(kinds) or 'none'}"


def planted(args: argparse.Namespace, out: Path) -> str:
    heads = {2048: (48, 64, 96), 4096: (16, 33, 48), 6144: (11, 16, 22), 8192: (4, 8, 16)}
    sizes = ((1, count, length, size) for length in heads for count in heads[length] for size in (64, 128))
    selection = ["--kernel", f"planted={PLANTED}:lean,{PLANTED}:padded", "--dtype", "fp16,bf16", "--mode", "fwd"]
    diff, times = compare(out, args.env, args.env, *selection, "--no-causal", *shapes(sizes))
    kinds = Counter(finding["kind"] for finding in diff["findings"])
    changes = [finding["change"]["ratio"] - 1 for finding in diff["findings"] if finding["change"]] or [0]
    spread = f"{min(changes):.1%} to {max(changes):.1%}, median {statistics.median(changes):.1%}"
    return f"{len(times)} cells of {min(times):.0f} to {max(times):.0f} us. Findings: {dict(kinds)}; measured {spread}"


def short_backward(args: argparse.Namespace, out: Path) -> str:
    selection = ["--env", args.env, "--backend", "sdpa_flash", "--case", "4x32x19x128-bf16-bwd"]
    times = []
    for timer in ("events", "profiler", "graph", "wall"):
        run = attnbench("run", *selection, "--timer", timer, "--out", out / f"{timer}.json")
        times += [f"{timer} {time_us} us" for time_us in figures(run, "time_us").values()]
    return ", ".join(times)


def cold_sweep(args: argparse.Namespace, out: Path) -> str:
    """The compile caches are empty, so --env must be one that needs no building: `current`, a path, or an overlay."""
    selection = ["--backend", "sdpa_flash,sdpa_cudnn,fa3,triton", "--dtype", "bf16", "--mode", "fwd", "--no-causal"]
    selection += shapes((4, 16, 128 << power, 128) for power in range(8))
    with tempfile.TemporaryDirectory() as cache:
        started = time.perf_counter()
        run = attnbench("run", "--env", args.env, *selection, "--out", out / "run.json", ATTNBENCH_CACHE=cache)
        seconds = time.perf_counter() - started
    return f"{seconds:.1f} s for {len(figures(run, 'time_us'))} cells"


def flex_backward(args: argparse.Namespace, out: Path) -> str:
    selection = ["--backend", "flex,sdpa_cudnn", "--dtype", "bf16", "--mode", "bwd", "--shape", "3,32,6144,64"]
    diff, _ = compare(out, args.env, args.other, *selection)
    before, after = (environment["triton"] for environment in diff["environments"])
    if before == after:
        raise Stopped(f"both sides have Triton {before}: give --other another")
    findings = (f"{each['kind']}: {each['backend']} {each['case']} {each['cause']}" for each in diff["findings"])
    means = (f"{mean['backend']} {mean['ratio'] - 1:+.1%}" for mean in diff["comparisons"][0]["means"])
    return "; ".join([f"Triton {before} against {after}", *findings, *means])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--other", default="current+triton==3.9.0", help="the second side of flex_backward")
    sys.exit(main(parser, against_itself, planted, short_backward, cold_sweep, flex_backward))
