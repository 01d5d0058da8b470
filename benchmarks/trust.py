"""Measures, on a GPU, how far attnbench's timing verdicts can be trusted. docs/measurements.md has the results.

python benchmarks/trust.py --out DIR [--env ENV] [--other ENV] [EXPERIMENT...]
"""

from __future__ import annotations

import argparse
import itertools
import json
import statistics
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import Stopped, attnbench, figures, main, shapes

PLANTED = Path(__file__).with_name("planted.py")
SHORT_US = 100
# 96 blocks of keys, so that one more is 1 %, and five are 5 %.
PLANTED_CASES = ["--dtype", "fp16,bf16", "--mode", "fwd", "--no-causal"]
PLANTED_CASES += shapes((1, heads, 6144, size) for heads in (5, 6, 7, 8, 10, 11, 13, 16, 22, 27) for size in (64, 128))


def compare(out: Path, *arguments: str) -> tuple[Any, list[float]]:
    """The diff and the baseline's times. A cell that fails on both sides is no finding, so it must stop the figure."""
    diff = attnbench("compare", *arguments, "--runs", out)
    baseline, _ = (figures(json.loads(file.read_text()), "time_us") for file in sorted(out.glob("*.json")))
    return diff, list(baseline.values())


def against_itself(args: argparse.Namespace, out: Path) -> str:
    lengths = {"fwd": range(128, 2497, 64), "bwd": range(128, 2241, 192)}
    selection = ["--backend", "sdpa_flash,sdpa_efficient,naive,triton,triton_tma"]
    for mode, size, mask in itertools.product(lengths, (64, 128), ("", "-causal")):
        selection += [f"--case=2x8x{length}x{size}-bf16-{mode}{mask}" for length in lengths[mode]]
    diff, times = compare(out, args.env, args.env, *selection)
    kinds = Counter(finding["kind"] for finding in diff["findings"])
    short = sum(each < SHORT_US for each in times)
    return f"{len(times)} cells timed, {short} of them under {SHORT_US} us. Findings: {dict(kinds) or 'none'}"


def planted(args: argparse.Namespace, out: Path) -> str:
    heads = {2048: (48, 64, 96), 4096: (16, 33, 48), 6144: (11, 16, 22), 8192: (4, 8, 16)}
    sizes = ((1, count, length, size) for length in heads for count in heads[length] for size in (64, 128))
    selection = ["--kernel", f"planted={PLANTED}:lean,{PLANTED}:padded", "--dtype", "fp16,bf16", "--mode", "fwd"]
    diff, times = compare(out, args.env, args.env, *selection, "--no-causal", *shapes(sizes))
    return f"{len(times)} cells of {min(times):.0f} to {max(times):.0f} us. {planted_findings(diff)}"


def planted_1_percent(args: argparse.Namespace, out: Path) -> str:
    kernel = f"planted={PLANTED}:lean,{PLANTED}:plus_1_percent"
    diff, times = compare(out, args.env, args.env, "--kernel", kernel, *PLANTED_CASES, "--threshold=0.5")
    return f"{len(times)} cells of {min(times):.0f} to {max(times):.0f} us. {planted_findings(diff)}"


def planted_findings(diff: Any) -> str:
    findings = [finding for finding in diff["findings"] if finding["backend"] == "planted"]
    kinds = dict(Counter(finding["kind"] for finding in findings))
    changes = [finding["change"]["ratio"] - 1 for finding in findings if finding["change"]] or [0]
    return (
        f"Findings: {kinds}; measured {min(changes):.1%} to {max(changes):.1%}, median {statistics.median(changes):.1%}"
    )


def stored_run(args: argparse.Namespace, file: Path, function: str) -> int:
    selection = ["--backend", "sdpa_flash,sdpa_efficient", "--kernel", f"planted={PLANTED}:{function}", *PLANTED_CASES]
    return len(figures(attnbench("run", "--env", args.env, *selection, "--out", file), "time_us"))


def stored_baseline(args: argparse.Namespace, out: Path) -> str:
    """First, so that the other experiments lie between it and `stored`."""
    return f"{stored_run(args, out / 'lean.json', 'lean')} cells timed"


def stored(args: argparse.Namespace, out: Path) -> Iterator[str]:
    baseline = out.with_name("stored_baseline") / "lean.json"
    if not baseline.exists():
        raise Stopped("run stored_baseline first, with the same --out")
    for function in ("plus_5_percent", "lean"):
        cells = stored_run(args, out / f"{function}.json", function)
        diff = attnbench("diff", baseline, out / f"{function}.json")
        others = dict(Counter(each["kind"] for each in diff["findings"] if each["backend"] != "planted"))
        yield (f"{function}, {cells} cells. {planted_findings(diff)}. In the other backends: {others}")


def short_backward(args: argparse.Namespace, out: Path) -> str:
    selection = ["--env", args.env, "--backend", "sdpa_flash", "--case", "4x32x19x128-bf16-bwd"]
    times = []
    for timer in ("events", "profiler", "graph", "wall"):
        run = attnbench("run", *selection, "--timer", timer, "--out", out / f"{timer}.json")
        times += [f"{timer} {time_us} us" for time_us in figures(run, "time_us").values()]
    return ", ".join(times)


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
    experiments = (stored_baseline, against_itself, planted, planted_1_percent, short_backward, flex_backward)
    sys.exit(main(parser, *experiments, stored))
