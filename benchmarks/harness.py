"""What the GPU benchmarks share: running attnbench, and choosing experiments by name."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

# Given the flags and a folder of its own, an experiment returns what it found, or yields it line by line.
Experiment = Callable[[argparse.Namespace, Path], str | Iterator[str]]
Figures = dict[tuple[str, str], float]  # by backend and case


class Stopped(Exception):
    """One experiment cannot give a figure. The others still run, since GPU time is dear."""


def attnbench(*arguments: object, **variables: str) -> Any:
    command = [sys.executable, "-m", "attnbench", *map(str, arguments), "--format", "json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, env=os.environ | variables, check=False)
    if done.returncode not in (0, 1):
        raise Stopped(f"attnbench ended with {done.returncode}")
    document = json.loads(done.stdout)
    for part in (document, *document.get("comparisons", ())):  # they tell of a shared GPU, or a sagging clock
        for note in part.get("notes", ()):
            print(f"Note: {note}", flush=True)
    return document


def figures(run: Any, field: str) -> Figures:
    """One for every cell: a result with a hole in it would flatter whatever lacks the cell."""
    for result in run["results"]:
        if result["status"] != "ok" or field not in result:
            why = result["reason"] or f"no {field}"
            raise Stopped(f"{result['backend']} on {result['case']} is {result['status']}: {why}")
    return {(result["backend"], result["case"]): result[field] for result in run["results"]}


def shapes(sizes: Iterable[Sequence[int]]) -> list[str]:
    return [word for shape in sizes for word in ("--shape", ",".join(map(str, shape)))]


def main(parser: argparse.ArgumentParser, *experiments: Experiment) -> int:
    by_name = {experiment.__name__: experiment for experiment in experiments}
    parser.add_argument("experiments", nargs="*", metavar="EXPERIMENT", help=f"default: {' '.join(by_name)}")
    parser.add_argument("--env", default="current", help="one that has FlashAttention-3")
    parser.add_argument("--out", type=Path, required=True, help="a folder for the run files")
    args = parser.parse_args()
    chosen = args.experiments or list(by_name)
    for name in chosen:
        if name not in by_name:
            parser.error(f"unknown experiment {name!r}: choose from {', '.join(by_name)}")
        if (args.out / name).exists():
            parser.error(f"{args.out / name} holds an earlier try: move it, or give another --out")
    code = 0
    for name in chosen:
        started = time.perf_counter()
        try:
            outcome = by_name[name](args, args.out / name)
            if not isinstance(outcome, str):
                for line in outcome:  # at once, so that a later failure does not lose it
                    print(f"  {line}", flush=True)
                outcome = "done"
        except Stopped as error:
            outcome, code = f"no result: {error}", 1
        print(f"{name} ({time.perf_counter() - started:.0f} s): {outcome}", flush=True)
    return code
