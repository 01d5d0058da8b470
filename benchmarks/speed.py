"""Measures the time to a verdict, beside an earlier attnbench. docs/measurements.md has the results.

python benchmarks/speed.py --out DIR [--earlier CHECKOUT] [--env ENV] [--other ENV] [EXPERIMENT...]

The environments of the GPU's experiments must need no building: `current`, a path, or an overlay.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import Stopped, figures, main, shapes

HERE = Path(__file__).parent


def timed(
    code: Path, out: Path, arguments: list[str], cache: str = "", most_s: float | None = None
) -> tuple[float, Any]:
    """The seconds of a command and its report, which is None if it was stopped."""
    out.mkdir(parents=True)
    own = code == HERE.parent
    start = [HERE / "sampled.py", out / "left.txt"] if own else [code / "attnbench" / "__main__.py"]
    files = ["--runs", out] if arguments[0] == "compare" else ["--out", out / "run.json"]
    variables = os.environ | ({"ATTNBENCH_CACHE": cache} if cache else {})
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, [str(code), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, *start, *arguments, *files, "--format", "json"]
    started = time.perf_counter()
    try:
        done = subprocess.run(command, stdout=subprocess.PIPE, env=variables, timeout=most_s, check=False)
    except subprocess.TimeoutExpired:
        return time.perf_counter() - started, None
    if done.returncode not in (0, 1):
        raise Stopped(f"attnbench in {code} ended with {done.returncode}")
    return time.perf_counter() - started, json.loads(done.stdout)


def described(seconds: float, diff: Any, out: Path) -> str:
    if diff is None:
        return f"not finished after {seconds:.0f} s"
    kinds = dict(Counter(finding["kind"] for finding in diff["findings"]))
    profile = json.loads(min(out.glob("*.json")).read_text()).get("profile", {}).get("wall_s", "")
    return f"{seconds:.1f} s, {kinds or 'no finding'} {profile} {time_left(out / 'left.txt')}".strip()


def time_left(file: Path) -> str:
    if not file.exists():
        return ""
    samples = [tuple(map(float, line.split())) for line in file.read_text().splitlines()]
    end = samples[-1][0]
    ratios = [left / (end - at) for at, left in samples if end / 4 <= at <= 3 * end / 4]
    return f"time left shown as {min(ratios):.2f} to {max(ratios):.2f} of the true" if ratios else ""


def default_comparison(args: argparse.Namespace, out: Path) -> Iterator[str]:
    for name, code in versions(args):
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
            for caches in ("empty", "warm"):
                folder, most_s = out / f"{name}-{caches}", args.earlier_s if name == "earlier" else None
                seconds, diff = timed(code, folder, ["compare", args.env, args.other], cache, most_s)
                yield (f"{name}, {caches} caches: {described(seconds, diff, folder)}")
                if diff is None:
                    break


def sweep(args: argparse.Namespace, out: Path) -> Iterator[str]:
    selection = ["--backend", args.backends, "--dtype", "bf16", "--mode", "fwd", "--no-causal"]
    selection += shapes((4, 16, 128 << power, 128) for power in range(8))
    for name, code in versions(args):
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
            seconds, run = timed(code, out / name, ["run", "--env", args.env, *selection], cache)
        profile = run.get("profile", {}).get("wall_s", "")
        yield f"{name}, empty caches: {seconds:.1f} s for {len(figures(run, 'time_us'))} cells {profile}"


def without_gpu(args: argparse.Namespace, out: Path) -> Iterator[str]:
    """The README's first line, in the usual cache. A first run warms that."""
    for name, code in versions(args):
        flags = {"first": [], "warm": ["--fresh"], "repeat": []} if name == "now" else {"first": [], "warm": []}
        for state, own in flags.items():
            folder = out / f"{name}-{state}"
            seconds, diff = timed(code, folder, ["compare", "triton-3.6", "triton-3.9", "--device", "cpu", *own])
            yield (f"{name}, {state}: {described(seconds, diff, folder)}")


def versions(args: argparse.Namespace) -> list[tuple[str, Path]]:
    both = [("now", HERE.parent), *([("earlier", args.earlier.resolve())] if args.earlier else [])]
    return [(name, code) for name, code in both if args.only in (None, name)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--other", default="current+./triton-3.9", help="the second side of default_comparison")
    parser.add_argument("--earlier", type=Path, help="a checkout of the attnbench to set beside this one")
    parser.add_argument("--earlier-s", type=float, help="stop its default_comparison after so many seconds")
    parser.add_argument("--only", choices=("now", "earlier"), help="leave the other one out")
    parser.add_argument("--backends", default="sdpa_flash,sdpa_cudnn,fa3,triton", help="those of the sweep")
    sys.exit(main(parser, default_comparison, sweep, without_gpu))
