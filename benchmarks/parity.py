"""Measures, on a Hopper GPU, whether attnbench's own kernels are level with FlashAttention-3 and free of cliffs.

python benchmarks/parity.py --out DIR [--env ENV] [EXPERIMENT...]

Each experiment is one run, so its backends share a GPU, and every cell is checked before it is timed.
"""

from __future__ import annotations

import argparse
import statistics
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from harness import Figures, figures, main, shapes
from peers import MODES, OURS, markdown, measure

LENGTHS = (2048, 4096, 8192, 16384)
TOKENS, HIDDEN = 16384, 2048
# The least share of FlashAttention-3's speed, as a geometric mean, and of cuDNN's in any cell.
FA3_GOALS = {"fwd": 1.0, "bwd": 0.95}
CUDNN_GOALS = {"best": 0.85, "gluon": 0.7}
PASSES = ("forward", "backward", "decode")


def against_goal(what: str, share: float, goal: float) -> str:
    return f"{what}: {share:.3f}, {'meets' if share >= goal else 'short of'} the goal of {goal}"


def shares(tflops: Figures, backend: str, yardstick: str) -> dict[str, float]:
    return {case: speed / tflops[yardstick, case] for (name, case), speed in tflops.items() if name == backend}


def fa3_report(tflops: Figures) -> str:
    share = shares(tflops, "gluon", "fa3")
    columns = [(size, mask) for size in (64, 128) for mask in ("", "-causal")]

    def cell(length: int, size: int, mask: str) -> str:
        cases = (f"{TOKENS // length}x{HIDDEN // size}x{length}x{size}-bf16-{mode}{mask}" for mode in MODES)
        return " / ".join(f"{share[case]:.2f}" for case in cases)

    header = ["S", *(f"D={size}{mask.replace('-', ' ')}" for size, mask in columns)]
    table = markdown(header, ([str(length), *(cell(length, *column) for column in columns)] for length in LENGTHS))
    means = {mode: statistics.geometric_mean(share[case] for case in share if f"-{mode}" in case) for mode in MODES}
    return "\n".join([table, *(against_goal(mode, means[mode], FA3_GOALS[mode]) for mode in MODES)])


def fa3(args: argparse.Namespace, out: Path) -> str:
    sizes = ((TOKENS // length, HIDDEN // size, length, size) for size in (64, 128) for length in LENGTHS)
    run = measure(args, out, ("fa3", "gluon"), *shapes(sizes), "--dtype", "bf16")
    return f"`gluon` / `fa3`, forward / backward, on {run['environment']['device']}{fa3_report(figures(run, 'tflops'))}"


def pass_of(case: str) -> str:
    return "backward" if "-bwd" in case else "decode" if case.split("x")[2] == "1" else "forward"


def summary(share: dict[str, float]) -> Iterable[str]:
    for name in PASSES:
        cells = [each for case, each in share.items() if pass_of(case) == name]
        yield f"{statistics.geometric_mean(cells):.2f} ({min(cells):.2f})"


def models_report(tflops: Figures, backends: Sequence[str]) -> str:
    share = {backend: shares(tflops, backend, "sdpa_cudnn") for backend in backends}
    share["best"] = {case: max(share[backend][case] for backend in backends) for case in share["gluon"]}
    lines = [markdown(["backend", *PASSES], ([name, *summary(cells)] for name, cells in share.items()))]
    for name, goal in CUDNN_GOALS.items():
        worst = min(share[name], key=share[name].__getitem__)
        lines.append(against_goal(f"{name} at its worst, {worst}", share[name][worst], goal))
    return "\n".join(lines)


def models(args: argparse.Namespace, out: Path) -> str:
    run = measure(args, out, ("sdpa_cudnn", *OURS), "--suite", "models")
    lacking = {r["case"] for r in run["results"] if (r["backend"], r["status"]) == ("sdpa_cudnn", "unsupported")}
    shared = {"results": [result for result in run["results"] if result["case"] not in lacking]}
    report = models_report(figures(shared, "tflops"), OURS)
    left_out = "".join(f"\nleft out, since cuDNN does not take it: {case}" for case in sorted(lacking))
    return f"share of cuDNN's speed, geometric mean (worst), on {run['environment']['device']}{report}{left_out}"


if __name__ == "__main__":
    sys.exit(main(argparse.ArgumentParser(description=__doc__), fa3, models))
