"""Measures, on a Hopper GPU, whether attnbench's own kernels are level with their peers and free of cliffs.

python benchmarks/parity.py --out DIR [--env ENV] [EXPERIMENT...]

Each experiment is one run, so its backends share a GPU, and every cell is checked before it is timed.
"""

from __future__ import annotations

import argparse
import statistics
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from harness import Figures, figures, main, shapes
from peers import MODES, OURS, markdown, measure

LENGTHS = (2048, 4096, 8192, 16384)
TOKENS, HIDDEN = 16384, 2048
# The least share of FlashAttention-3's speed, as a geometric mean, and of cuDNN's in any cell.
FA3_GOALS = {"fwd": 1.0, "bwd": 0.95}
CUDNN_GOALS = {"best": 0.85, "gluon": 0.7}
# The least share of FlashInfer's speed that the better of ours may have, and the cases that it holds for.
_PAGED = "{}x32x1x128-bf16-fwd-causal-kv={}-kv_heads=8-page=16"
_MLA = "64x{}x1x576-bf16-fwd-causal-kv=8192-kv_heads=1-scale=0.1352-page=64-head_dim_v=512-mla"
DECODE_GOALS = {
    **{_PAGED.format(*sizes): 0.95 for sizes in ((16, 8192), (128, 2048), (1, 32768))},
    **{_MLA.format(heads): 0.85 for heads in (16, 128)},
}
DECODERS = ("flashinfer", "gluon", "triton")
PASSES = ("forward", "backward", "decode")


def against_goal(what: str, share: float, goal: float) -> str:
    return f"{what}: {share:.3f}, {'meets' if share >= goal else 'short of'} the goal of {goal}"


def shares(tflops: Figures, backend: str, yardstick: str) -> dict[str, float]:
    return {case: speed / tflops[yardstick, case] for (name, case), speed in tflops.items() if name == backend}


def by_length(cell: Callable[[str], str]) -> str:
    """`cell` is given the id of a case, with {} for its mode."""
    columns = [(size, mask) for size in (64, 128) for mask in ("", "-causal")]

    def row(length: int) -> list[str]:
        cases = (f"{TOKENS // length}x{HIDDEN // size}x{length}x{size}-bf16-{{}}{mask}" for size, mask in columns)
        return [str(length), *map(cell, cases)]

    return markdown(["S", *(f"D={size}{mask.replace('-', ' ')}" for size, mask in columns)], map(row, LENGTHS))


def all_lengths() -> list[str]:
    sizes = ((TOKENS // length, HIDDEN // size, length, size) for size in (64, 128) for length in LENGTHS)
    return [*shapes(sizes), "--dtype", "bf16"]


def fa3_report(tflops: Figures) -> str:
    share = shares(tflops, "gluon", "fa3")
    table = by_length(lambda case: " / ".join(f"{share[case.format(mode)]:.2f}" for mode in MODES))
    means = {mode: statistics.geometric_mean(share[case] for case in share if f"-{mode}" in case) for mode in MODES}
    return "\n".join([table, *(against_goal(mode, means[mode], FA3_GOALS[mode]) for mode in MODES)])


def fa3(args: argparse.Namespace, out: Path) -> str:
    run = measure(args, out, ("fa3", "gluon"), *all_lengths())
    return f"`gluon` / `fa3`, forward / backward, on {run['environment']['device']}{fa3_report(figures(run, 'tflops'))}"


def forward_report(tflops: Figures) -> str:
    share = shares(tflops, "gluon", "sdpa_cudnn")
    table = by_length(lambda case: f"{tflops['gluon', case.format('fwd')]:.0f} ({share[case.format('fwd')]:.2f})")
    return f"{table}\ngeometric mean: {statistics.geometric_mean(share.values()):.3f}"


def forward(args: argparse.Namespace, out: Path) -> str:
    """The shapes of `fa3`, beside a yardstick that needs no build."""
    run = measure(args, out, ("sdpa_cudnn", "gluon"), *all_lengths(), "--mode", "fwd")
    report = forward_report(figures(run, "tflops"))
    return f"`gluon`'s TFLOP/s (share of cuDNN's speed), on {run['environment']['device']}{report}"


def decode_report(times: Figures) -> str:
    peer, *ours = DECODERS
    rows, verdicts = [], []
    for case, goal in DECODE_GOALS.items():
        share = {name: times[peer, case] / times[name, case] for name in ours}
        rows.append(
            [case, f"{times[peer, case]:.1f}", *(f"{times[name, case]:.1f} ({share[name]:.2f})" for name in ours)]
        )
        verdicts.append(against_goal(case, max(share.values()), goal))
    return "\n".join([markdown(["case", *DECODERS], rows), *verdicts])


def decode(args: argparse.Namespace, out: Path) -> str:
    run = measure(args, out, DECODERS, *(word for case in DECODE_GOALS for word in ("--case", case)))
    report = decode_report(figures(run, "time_us"))
    return f"microseconds (share of FlashInfer's speed), on {run['environment']['device']}{report}"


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
    sys.exit(main(argparse.ArgumentParser(description=__doc__), fa3, forward, models, decode))
