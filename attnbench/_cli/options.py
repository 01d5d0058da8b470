"""The groups of flags that commands share."""

from __future__ import annotations

import argparse
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from attnbench._errors import InputError
from attnbench._report.formats import FORMATS

ENV_HELP = (
    "a name (pytorch, triton-3.6, torch-2.11, triton-main@REF), current, a path, or docker:IMAGE; "
    "+REQUIREMENT or +PATH lays a package over it"
)


def add_selection(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what to run")
    add = group.add_argument
    add(
        "--suite",
        default="",
        metavar="NAME|FILE",
        help="smoke (the default), correctness, flash, models, .toml or .csv",
    )
    add("--backend", **_LIST, metavar="A,B", help="default: all that suit the device, or none if there is a --kernel")
    add("--kernel", action="append", default=[], metavar="FILE.py[:FUNC]", help="yours; or NAME=OLD.py,NEW.py")
    add("--shape", action="append", default=[], type=_shape, metavar="B,H,S,D", help="in place of the default suite")
    add("--case", action="append", default=[], metavar="ID", help="one case, by the id that reports print")
    add("--dtype", **_LIST, metavar="fp16|bf16|fp32|fp8", help="for every case")
    add("--mode", **_LIST, metavar="fwd|bwd|fwd_bwd", help="for every case")
    add("--causal", action=argparse.BooleanOptionalAction, help="for every case")
    add("--target", **_LIST, metavar="sm90", help="compile Triton kernels for this, and use no GPU")
    add("--device", default="auto", help="cpu, cuda[:N] or xpu[:N]; it never falls back")
    add("--timeout", type=_positive(float), metavar="SECONDS", help="for each step of a case (default: 180)")
    add("--jobs", type=_positive(int), default=0, metavar="N", help="processes that compile and check at once")
    add("--keep-ir", type=Path, metavar="DIR", help="keep the IR of every Triton kernel here")

    add = parser.add_argument_group("how to time").add_argument
    add("--timer", choices=("events", "profiler", "graph", "wall"), default="events", help="default: events")
    add("--sustained", action="store_true", help="time back to back, power throttling included, not in bursts")
    add("--warm-l2", action="store_true", help="do not evict the L2 cache before each call")
    add("--autotune", action="store_true", help="let attnbench's own kernels search for their tiling")
    add("--rounds", type=_positive(int), default=0, metavar="N", help="exactly this many rounds of fresh processes")


def add_placement(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("where to run").add_argument
    add("--resume", action="store_true", help="continue the interrupted run of this same command")
    add("--devices", **_LIST, metavar="cuda:0,cuda:1|all", help="shard the cases over these GPUs")
    add("--on", choices=("local", "slurm"), default="local", help="slurm shards the cases over a cluster")
    add("--slurm", action="append", default=[], metavar="OPTION=VALUE", help="for sbatch: partition=gpu, time=30")
    add("--slurm-jobs", type=_positive(int), default=0, metavar="N", help="each has one GPU (default: 4)")


def add_known(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--known", type=Path, metavar="FILE", help="known failures, which do not count as exit 1")


def add_threshold(parser: argparse.ArgumentParser) -> None:
    help_text = "the smallest change in time that counts (default: 2)"
    parser.add_argument("--threshold", type=_percentage, metavar="PERCENT", help=help_text)


def add_require(parser: argparse.ArgumentParser) -> None:
    help_text = "exit 3 if a cell falls short: numerics at its true shape, its time, or the cell itself"
    parser.add_argument("--require", **_LIST, metavar="numerics,timing,all-cells", help=help_text)


def add_rules(parser: argparse.ArgumentParser) -> None:
    add_threshold(parser)
    add_known(parser)
    add_require(parser)
    add = parser.add_argument
    add(
        "--fail-on",
        **_LIST,
        metavar="KINDS",
        help="the findings that give exit 1, or none (default: every regression); failing adds cells that never worked",
    )
    add("--baseline", default="", metavar="BACKEND", help="also give each backend's shift relative to this one")
    add("--across-devices", action="store_true", help="judge times although the hosts or GPUs differ")


def add_format(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=FORMATS, help="default: table, or what the suffix of a report's --out says")


def add_out(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, metavar="FILE", help="write the report here, not to standard output")


def _words(text: str) -> list[str]:
    words = [word.strip() for word in text.split(",") if word.strip()]
    if not words:
        raise argparse.ArgumentTypeError("it is empty")
    return words


def _shape(text: str) -> tuple[int, ...]:
    from attnbench._suites.columns import REQUIRED
    from attnbench._suites.values import read_value

    sizes = re.split(r"\s*[,x]\s*", text.strip("() "))
    if len(sizes) != len(REQUIRED):
        raise argparse.ArgumentTypeError(f"{text!r} is not batch, heads, length and head size, such as 2,16,4096,64")
    try:
        return tuple(map(read_value, REQUIRED, sizes))
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < kind(text) < 1e9:
            raise argparse.ArgumentTypeError(f"{text} is not a number above 0")
        return kind(text)

    return number


def _percentage(text: str) -> float:
    try:
        value = float(text.removesuffix("%"))
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a percentage above 0, such as 5")
    return value / 100


_LIST: dict[str, Any] = {"action": "extend", "type": _words, "default": []}
