"""Checks and times served attention on a Hopper GPU. docs/serving.md says what has been run.

python benchmarks/serving.py --out DIR [--env ENV] [--other ENV] [EXPERIMENT...]
"""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from harness import Stopped, attnbench, main

INDEPENDENT = ("flashinfer", "fa3", "fa4")
VARIANTS = ("page", "kv_dtype", "softcap", "sinks", "alibi", "chunk", "head_dim_v", "mla")
VLLM = Path(__file__).with_name("vllm_paged.py")


def agreement_table(run: Any) -> str:
    """A cell is `ok` only if it is within the bound of the reference, so each one is an agreement."""
    counts: Counter[tuple[str, str, bool]] = Counter()
    for result in run["results"]:
        if result["status"] not in ("unsupported", "unavailable"):
            words = {word.partition("=")[0] for word in result["case"].split("-")}
            counts.update((variant, result["backend"], result["status"] == "ok") for variant in words & {*VARIANTS})
    lines = []
    for variant in VARIANTS:
        ran = [(name, counts[variant, name, True], counts[variant, name, False]) for name in INDEPENDENT]
        shares = [f"{name} {right} of {right + failed}" for name, right, failed in ran if right + failed]
        lines.append(f"\n{variant}: {', '.join(shares) or 'not run'}")
    return "".join(lines)


def agreement(args: argparse.Namespace, out: Path) -> str:
    selection = ("--backend", ",".join(INDEPENDENT), "--suite", "correctness", "--rounds", 1)
    run = attnbench("run", "--env", args.env, *selection, "--out", out / "run.json")
    return f"cells that agree with the reference{agreement_table(run)}"


def upgrade(args: argparse.Namespace, out: Path, *selection: object) -> str:
    """Our kernels on two Tritons, with FlashInfer as the control."""
    chosen = selection or ("--backend", "triton,flashinfer")
    diff = attnbench("compare", args.env, args.other, "--suite", "serving", *chosen, "--runs", out)
    if any(each["backend"] == "flashinfer" and each["why"] == "unavailable" for each in diff["unchecked"]):
        raise Stopped("there is no control: flashinfer is unavailable")
    found = (f"\n{each['kind']} {each['backend']} {each['case']}: {each['cause']}" for each in diff["findings"])
    return f"{diff['verdict']}{''.join(found)}"


def vllm(args: argparse.Namespace, out: Path) -> str:
    return upgrade(args, out, "--backend", "flashinfer", "--kernel", VLLM)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--other", default="current+triton==3.9.0", help="--env with another Triton")
    sys.exit(main(parser, agreement, upgrade, vllm))
