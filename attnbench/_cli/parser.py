"""The commands and their flags. `attnbench env` has a file of its own."""

from __future__ import annotations

import argparse
import functools
import importlib
import math
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import attnbench
from attnbench._cli import env
from attnbench._errors import InputError
from attnbench._report.formats import FORMATS
from attnbench._text import one_line

_EXIT_CODES = "Exit codes: 0 nothing wrong, 1 a regression or a failed case, 2 bad input, 3 could not be carried out."
# `git bisect run` reads 1 to 127 as a verdict on the commit, and stops only above that.
ABORT = 128
_TAKE_A_COMMAND = ("run", "compare", "bisect", "explain", "capture")
ENV_HELP = (
    "a name (pytorch, triton-3.6, torch-2.11, triton-main@REF), current, a path, or docker:IMAGE; "
    "+REQUIREMENT or +PATH lays a package over it"
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """One line, like all other bad input. The usage of `compare` would put a screenful above it."""
        self.exit(InputError.exit_code, f"attnbench: {one_line(message).rstrip('.')}. See `{self.prog} --help`.\n")


class _TopParser(_Parser):
    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """What follows `--` is a program's command, whose flags are its own."""
        words = list(sys.argv[1:] if args is None else args)
        end = words.index("--") if "--" in words and words[0] in _TAKE_A_COMMAND else len(words)
        parsed, unknown = super().parse_known_args(words[:end], namespace)
        if words[:1] == ["compare"] and not parsed.environments and parsed.base is None:
            (parsed, unknown), end = super().parse_known_args(words, namespace), len(words)  # `--` before ENV
        parsed.command = words[end + 1 :] if end < len(words) else None
        return parsed, unknown


def build_parser() -> argparse.ArgumentParser:
    parser = _TopParser(
        prog="attnbench",
        description="Runs one attention suite under several toolchains and names what broke or slowed.",
        epilog=_EXIT_CODES,
    )
    parser.add_argument("--version", action="version", version=f"attnbench {attnbench.__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True, parser_class=_Parser)
    for name, (configure, summary) in _COMMANDS.items():
        # Without abbreviations, so that a flag added later cannot break a script.
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        configure(command)
        command.set_defaults(execute=env.execute if name == "env" else functools.partial(_execute, name))
    return parser


def _execute(name: str, args: argparse.Namespace) -> int:
    return int(getattr(importlib.import_module("attnbench._cli.commands"), name)(args))


def _run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--env", default="current", help=f"{ENV_HELP} (default: current)")
    parser.add_argument("--out", type=Path, metavar="RUN.json", help="default: a new folder in attnbench-runs/")
    parser.add_argument("--list", action="store_true", help="print the ids of the cases, and run nothing")
    _add_format(parser)
    _add_known(parser)
    _add_require(parser)
    _add_selection(parser)
    _add_pace(parser)
    _add_placement(parser)


def _compare(parser: argparse.ArgumentParser) -> None:
    help_text = f"the baseline first: {ENV_HELP}"
    parser.add_argument("environments", nargs="+", default=[], metavar="ENV", help=help_text).required = False
    parser.add_argument("--base", metavar="REF", help="in one ENV: your repository at REF against its working tree")
    parser.add_argument("--runs", type=Path, metavar="DIR", help="for the run files (default: in attnbench-runs/)")
    _add_format(parser)
    _add_out(parser)
    _add_rules(parser)
    _add_selection(parser)
    _add_pace(parser)
    _add_placement(parser)


def _diff(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="run files, the baseline first")
    _add_format(parser)
    _add_out(parser)
    _add_rules(parser)


def _report(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", type=Path, metavar="RUN", help="run files, or tritonbench's CSV or JSON")
    _add_format(parser)
    _add_out(parser)
    add("--plots", type=Path, metavar="DIR", help="also write each plot here, as an SVG file")
    add("--trend", action=argparse.BooleanOptionalAction, help="default: for runs of 3 days, or 3 of one environment")
    _add_threshold(parser)
    _add_known(parser)
    add("--across-devices", action="store_true", help="judge times although the hosts or GPUs differ")
    parser.set_defaults(fail_on=[], baseline="", require=[])
    parser.epilog = "The exit code is 0 once the report is written, whatever it says. `attnbench diff` is the gate."


def _bisect(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--good", metavar="ENV", help=f"the end without the regression, older or newer: {ENV_HELP}")
    add("--bad", metavar="ENV", help="the end with it")
    add("--releases", type=Path, metavar="DIR", help="search these wheels or unpacked Tritons, and not the index")
    add("--fresh", action="store_true", help="reuse no result, and do not resume an interrupted bisection")
    add("--fail-on", type=_kinds, action="extend", default=[], metavar="KINDS", help="follow only these findings")
    _add_format(parser)
    _add_out(parser)
    _add_threshold(parser)
    _add_known(parser)
    add = parser.add_argument_group("for `git bisect run`").add_argument
    add("--predicate", metavar="triton|kernel|ENV", help=f"test this: exit 0 good, 1 bad, 125 skip, {ABORT} abort")
    add("--env", metavar="ENV", help="without --good and --bad: where git's commits are tested (default: current)")
    _add_selection(parser)
    parser.set_defaults(budget=0.0, format=None, baseline="", across_devices=False, require=[])
    _abort_on_bad_flags(parser)


def _explain(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("good", metavar="GOOD", help=f"the side without the regression: {ENV_HELP}")
    add("bad", metavar="BAD", help="the side with it")
    add("--reproducer", type=Path, metavar="DIR", help="write a script for each regression here, and a bug report")
    add("--fresh", action="store_true", help="with no GPU, compile and interpret unchanged cells too")
    _add_format(parser)
    _add_out(parser)
    _add_rules(parser)
    _add_selection(parser)
    parser.set_defaults(budget=0.0)


def _kinds(text: str) -> list[str]:
    words = [word.strip() for word in text.split(",")]
    if "failing" in words:
        raise argparse.ArgumentTypeError(
            "a cell that fails at both ends has no culprit between them. Leave out failing"
        )
    return words


def _abort_on_bad_flags(parser: argparse.ArgumentParser) -> None:
    """argparse exits with 2, so a typo under `git bisect run` would mark every commit bad."""
    parse = parser.parse_known_args

    def parse_strictly(args: Sequence[str], namespace: Any = None) -> Any:
        if not any(word.startswith("--pred") for word in args):
            return parse(args, namespace)
        try:
            parsed, unknown = parse(args, namespace)
            if unknown:
                parser.error(f"unrecognized arguments: {' '.join(unknown)}")
        except SystemExit as stop:
            raise SystemExit(ABORT if stop.code else 0) from None
        return parsed, unknown

    parser.parse_known_args = parse_strictly  # type: ignore[method-assign,assignment]


def _capture(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    parser.usage = "attnbench capture [--env ENV] --out DIR [options] -- COMMAND..."
    add("--env", default="current", help=f"{ENV_HELP} (default: current)")
    add("--out", type=Path, required=True, metavar="DIR", help="it will hold your kernels' source and their tensors")
    add("--target", metavar="sm90", help="use no GPU, and have the program see this one")
    add("--device", default="auto", help="cpu, cuda[:N] or xpu[:N]; it never falls back")
    add("--timeout", type=_positive(float), metavar="SECONDS", help="with no launch and no test's end (default: 180)")
    _add_program(add)


def _add_program(add: Callable[..., object]) -> None:
    add("--with", dest="packages", action="append", default=[], metavar="REQUIREMENT", help="lay it over every ENV")
    add("--max-size", type=_size, metavar="SIZE", help="of the tensors that are saved from it (default: 4GiB)")


def _doctor(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--env", default="current", help=f"{ENV_HELP} (default: current)")
    parser.add_argument("--device", default="auto", help="cpu, cuda[:N] or xpu[:N]")


_COMMANDS: dict[str, tuple[Callable[[argparse.ArgumentParser], None], str]] = {
    "run": (_run, "run the suite in one environment"),
    "compare": (_compare, "build environments, run the suite in each, interleaved, and diff the results"),
    "diff": (_diff, "diff stored runs; the first is the baseline"),
    "bisect": (_bisect, "find the component and the release or commit that caused a regression"),
    "explain": (_explain, "say which component and kernel regressed, what helps, and write a reproducer"),
    "capture": (_capture, "run a program once, and save its Triton launches to be replayed anywhere"),
    "report": (_report, "show stored runs: one, several side by side, or their trend"),
    "env": (env.configure, "list, build, lock or remove environments"),
    "doctor": (_doctor, "say what loads here, what does not, and the fix"),
}


def _add_selection(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what to run")
    add = group.add_argument
    add(
        "--suite",
        default="",
        metavar="NAME|FILE",
        help="smoke (the default), correctness, flash, models, serving, .toml, .csv or a model's config.json",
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
    add("--full-shape", action="store_true", help="with no GPU, interpret all of each case, however long that takes")
    add("--sanitize", action="store_true", help="on a GPU, also run under compute-sanitizer and Triton's sanitizers")
    add("--keep-ir", type=Path, metavar="DIR", help="keep the IR of every Triton kernel here")

    about = "End with `-- COMMAND...` to check the Triton launches of a script, `python -m ...` or `pytest ...`."
    add = parser.add_argument_group("your own program, in place of cases", about).add_argument
    add("--capture", type=Path, metavar="DIR", help="replay the launches that `attnbench capture` saved")
    _add_program(add)

    add = parser.add_argument_group("how to time").add_argument
    add("--timer", choices=("events", "profiler", "graph", "wall"), default="events", help="default: events")
    add("--sustained", action="store_true", help="time back to back, power throttling included, not in bursts")
    add("--warm-l2", action="store_true", help="do not evict the L2 cache before each call")
    add("--autotune", action="store_true", help="let attnbench's own kernels search for their tiling")
    add("--rounds", type=_positive(int), default=0, metavar="N", help="exactly this many rounds of fresh processes")


def _add_pace(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("how long to take").add_argument
    add("--budget", type=_positive(float), default=0.0, metavar="SECONDS", help="stop then, and say what stayed open")
    add("--fresh", action="store_true", help="with no GPU, compile and interpret unchanged cells too")
    add("--verbose", action="store_true", help="say where the wall time went")


def _add_placement(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("where to run").add_argument
    add("--resume", action="store_true", help="continue the interrupted run of this same command")
    add("--devices", **_LIST, metavar="cuda:0,cuda:1|all", help="shard the cases over these GPUs")
    add("--on", choices=("local", "slurm"), default="local", help="slurm shards the cases over a cluster")
    add("--slurm", action="append", default=[], metavar="OPTION=VALUE", help="for sbatch: partition=gpu, time=30")
    add("--slurm-jobs", type=_positive(int), default=0, metavar="N", help="each has one GPU (default: 4)")


def _add_known(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--known", type=Path, metavar="FILE", help="known failures, which do not count as exit 1")


def _add_threshold(parser: argparse.ArgumentParser) -> None:
    help_text = "the smallest change in time that counts (default: 2)"
    parser.add_argument("--threshold", type=_percentage, metavar="PERCENT", help=help_text)


def _add_require(parser: argparse.ArgumentParser) -> None:
    help_text = "exit 3 if a cell falls short: numerics at its true shape, its time, or the cell itself"
    parser.add_argument("--require", **_LIST, metavar="numerics,timing,all-cells", help=help_text)


def _add_rules(parser: argparse.ArgumentParser) -> None:
    _add_threshold(parser)
    _add_known(parser)
    _add_require(parser)
    add = parser.add_argument
    add(
        "--fail-on",
        **_LIST,
        metavar="KINDS",
        help="the findings that give exit 1, or none (default: every regression); failing adds cells that never worked",
    )
    add("--baseline", default="", metavar="BACKEND", help="also give each backend's shift relative to this one")
    add("--across-devices", action="store_true", help="judge times although the hosts or GPUs differ")


def _add_format(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=FORMATS, help="default: table, or what the suffix of a report's --out says")


def _add_out(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, metavar="FILE", help="write the report here, not to standard output")


def _words(text: str) -> list[str]:
    words = [word.strip() for word in text.split(",") if word.strip()]
    if not words:
        raise argparse.ArgumentTypeError("it is empty")
    return words


def _shape(text: str) -> tuple[int, ...]:
    from attnbench._suites.columns import REQUIRED, read_value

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


def _size(text: str) -> int:
    found = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) *(?:([KMGT])i?)?B?", text.strip(), re.IGNORECASE)
    if not found or not float(found[1]):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size above 0, such as 500MiB or 20GiB")
    return math.ceil(float(found[1]) * (1 << 10 * " KMGT".index((found[2] or " ").upper())))


def _percentage(text: str) -> float:
    try:
        value = float(text.removesuffix("%"))
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a percentage above 0, such as 5")
    return value / 100


_LIST: dict[str, Any] = {"action": "extend", "type": _words, "default": []}
