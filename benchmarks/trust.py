"""Measures, on a GPU, how far attnbench's timing verdicts can be trusted. docs/measurements.md has the results.

python benchmarks/trust.py --out DIR [--env ENV] [--other ENV] [EXPERIMENT...]
"""

from __future__ import annotations

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

PLANTED = Path(__file__).with_name("planted.py")
SHORT_US = 100


def attnbench(*arguments: object, **variables: str) -> Any:
    command = [sys.executable, "-m", "attnbench", *map(str, arguments), "--format", "json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, env=os.environ | variables, check=False)
    if done.returncode > 1:
        sys.exit(f"attnbench ended with {done.returncode}")
    return json.loads(done.stdout)


def shapes(sizes: Iterable[Sequence[int]]) -> list[str]:
    return [word for shape in sizes for word in ("--shape", ",".join(map(str, shape)))]


def baseline_times(folder: Path) -> list[float]:
    results = json.loads(min(folder.glob("*.json")).read_text())["results"]
    return [result["time_us"] for result in results if "time_us" in result]


def against_itself(env: str, other: str, out: Path) -> str:
    sizes = ((2, 16, length, size) for length in (128, 256, 511, 1024, 1536, 2048, 3072) for size in (64, 128))
    backends = "sdpa_flash,sdpa_efficient,fa3,triton"
    diff = attnbench("compare", env, env, "--backend", backends, *shapes(sizes), "--dtype", "bf16", "--runs", out)
    times, kinds = baseline_times(out), Counter(finding["kind"] for finding in diff["findings"])
    short = sum(each < SHORT_US for each in times)
    return f"{len(times)} cells timed, {short} of them under {SHORT_US} us. Findings: {dict(kinds) or 'none'}"


def planted(env: str, other: str, out: Path) -> str:
    heads = {2048: (48, 64, 96), 4096: (16, 33, 48), 6144: (11, 16, 22), 8192: (4, 8, 16)}
    sizes = ((1, count, length, size) for length in heads for count in heads[length] for size in (64, 128))
    selection = ["--kernel", f"planted={PLANTED}:lean,{PLANTED}:padded", "--dtype", "fp16,bf16", "--mode", "fwd"]
    diff = attnbench("compare", env, env, *selection, "--no-causal", *shapes(sizes), "--runs", out)
    times, kinds = baseline_times(out), Counter(finding["kind"] for finding in diff["findings"])
    changes = [finding["change"]["ratio"] - 1 for finding in diff["findings"] if finding["change"]] or [0]
    spread = f"{min(changes):.1%} to {max(changes):.1%}, median {statistics.median(changes):.1%}"
    return f"{len(times)} cells of {min(times):.0f} to {max(times):.0f} us. Findings: {dict(kinds)}; measured {spread}"


def short_backward(env: str, other: str, out: Path) -> str:
    selection = ["--env", env, "--backend", "sdpa_flash", "--case", "4x32x19x128-bf16-bwd"]
    figures = []
    for timer in ("events", "profiler", "graph", "wall"):
        [result] = attnbench("run", *selection, "--timer", timer, "--out", out / f"{timer}.json")["results"]
        figures.append(f"{timer} {result.get('time_us', result['reason'] or result.get('notes'))} us")
    return ", ".join(figures)


def cold_sweep(env: str, other: str, out: Path) -> str:
    """The compile caches are empty, so `env` must be one that needs no building: `current`, a path, or an overlay."""
    selection = ["--backend", "sdpa_flash,sdpa_cudnn,fa3,triton", "--dtype", "bf16", "--mode", "fwd", "--no-causal"]
    selection += shapes((4, 16, 128 << power, 128) for power in range(8))
    with tempfile.TemporaryDirectory() as cache:
        started = time.perf_counter()
        run = attnbench("run", "--env", env, *selection, "--out", out / "run.json", ATTNBENCH_CACHE=cache)
        seconds = time.perf_counter() - started
    return f"{seconds:.1f} s for {dict(Counter(result['status'] for result in run['results']))}"


def flex_backward(env: str, other: str, out: Path) -> str:
    selection = ["--backend", "flex,sdpa_cudnn", "--dtype", "bf16", "--mode", "bwd", "--shape", "3,32,6144,64"]
    diff = attnbench("compare", env, other, *selection, "--runs", out)
    findings = (f"{each['kind']}: {each['backend']} {each['case']} {each['cause']}" for each in diff["findings"])
    means = (f"{mean['backend']} {mean['ratio'] - 1:+.1%}" for mean in diff["comparisons"][0]["means"])
    return "; ".join(itertools.chain(findings, means))


EXPERIMENTS: dict[str, Callable[[str, str, Path], str]] = {
    function.__name__: function for function in (against_itself, planted, short_backward, cold_sweep, flex_backward)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiments", nargs="*", metavar="EXPERIMENT", help=f"default: {' '.join(EXPERIMENTS)}")
    parser.add_argument("--env", default="current", help="one that has FlashAttention-3")
    parser.add_argument("--other", default="current+triton==3.9.0", help="the second side of flex_backward")
    parser.add_argument("--out", type=Path, required=True, help="a folder for the run files")
    args = parser.parse_args()
    for name in set(args.experiments) - set(EXPERIMENTS):
        parser.error(f"unknown experiment {name!r}")
    for name in args.experiments or EXPERIMENTS:
        started = time.perf_counter()
        outcome = EXPERIMENTS[name](args.env, args.other, args.out / name)
        print(f"{name} ({time.perf_counter() - started:.0f} s): {outcome}", flush=True)


if __name__ == "__main__":
    main()
