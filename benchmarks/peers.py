"""Measures, on a Hopper GPU, attnbench's own kernels beside their peers. docs/measurements.md has the results.

python benchmarks/peers.py --out DIR [--env ENV] [EXPERIMENT...]
"""

from __future__ import annotations

import argparse
import statistics
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from harness import Figures, attnbench, figures, main, shapes

OURS = ("gluon", "triton_tma", "triton")
YARDSTICKS = ("fa3", "flex")
MODES = ("fwd", "bwd")
COLUMNS = [(size, mask) for size in (64, 128) for mask in ("", "-causal")]
SHORT, LONG = 4096, 40960


def measure(args: argparse.Namespace, out: Path, backends: Iterable[str], *selection: str) -> Any:
    names = ",".join(backends)
    return attnbench("run", "--env", args.env, "--backend", names, *selection, "--out", out / "run.json")


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"\n| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def speed_table(tflops: Figures) -> str:
    def cells(backend: str, mode: str) -> list[float]:
        return [tflops[backend, f"3x{2048 // size}x6144x{size}-bf16-{mode}{mask}"] for size, mask in COLUMNS]

    def ratio(backend: str, yardstick: str, mode: str) -> float:
        return statistics.geometric_mean(cells(backend, mode)) / statistics.geometric_mean(cells(yardstick, mode))

    def row(backend: str) -> list[str]:
        speeds = zip(*(cells(backend, mode) for mode in MODES), strict=True)
        ratios = ([ratio(backend, yardstick, mode) for mode in MODES] for yardstick in YARDSTICKS)
        texts = [f"{forward:.0f} / {backward:.0f}" for forward, backward in speeds]
        return [f"`{backend}`", *texts, *(f"{forward:.2f} / {backward:.2f}" for forward, backward in ratios)]

    columns = (f"D={size}{mask.replace('-', ' ')}" for size, mask in COLUMNS)
    header = ["backend", *columns, *(f"of `{yardstick}`" for yardstick in YARDSTICKS)]
    return markdown(header, map(row, dict.fromkeys(backend for backend, _ in tflops)))


def speed(args: argparse.Namespace, out: Path) -> str:
    selection = [*shapes((3, 2048 // size, 6144, size) for size in (64, 128)), "--dtype", "bf16"]
    run = measure(args, out, ("fa3", "sdpa_cudnn", *OURS, "flex"), *selection)
    return f"TFLOP/s, forward / backward, on {run['environment']['device']}{speed_table(figures(run, 'tflops'))}"


def memory_case(length: int, mode: str) -> str:
    return f"1x4x{length}x64-bf16-{mode}-causal"


def memory_table(peaks: Figures) -> str:
    rows = []
    for backend in OURS:
        for mode in MODES:
            short, long = (peaks[backend, memory_case(length, mode)] / 2**20 for length in (SHORT, LONG))
            rows.append([f"`{backend}`", mode, f"{short:.1f}", f"{long:.1f}", f"{long / short:.1f}"])
    return markdown(["backend", "pass", f"S={SHORT}", f"S={LONG}", "growth"], rows)


def memory(args: argparse.Namespace, out: Path) -> str:
    cases = [word for length in (SHORT, LONG) for mode in MODES for word in ("--case", memory_case(length, mode))]
    return f"MiB beyond the inputs{memory_table(figures(measure(args, out, OURS, *cases), 'peak_memory_bytes'))}"


def flash(args: argparse.Namespace, out: Path) -> str:
    """The causal half, which takes a third of the time. Without `flex`, which compiles anew for each case."""
    run = measure(args, out, ("fa3", *OURS, "sdpa_cudnn"), "--suite", "flash", "--causal")
    attnbench("report", out / "run.json", "--plots", out)
    failed = [each for each in run["results"] if each["status"] not in ("ok", "unsupported")]
    return f"{len(run['results'])} cells, {len(failed)} failed or unavailable. The plots are in {out}"


if __name__ == "__main__":
    sys.exit(main(argparse.ArgumentParser(description=__doc__), speed, memory, flash))
