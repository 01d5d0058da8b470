"""`attnbench bisect`"""

from __future__ import annotations

import argparse
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from attnbench._cli import options
from attnbench._errors import AttnbenchError, InputError
from attnbench._report.formats import chosen
from attnbench._text import printable

if TYPE_CHECKING:
    from attnbench._bisect.records import Judgement

# `git bisect run` reads 1 to 127 as a verdict on the commit, and stops only above that.
ABORT = 128


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--good", metavar="ENV", help=f"the end without the regression, older or newer: {options.ENV_HELP}")
    add("--bad", metavar="ENV", help="the end with it")
    add("--fresh", action="store_true", help="do not resume an interrupted bisection")
    add("--fail-on", type=_kinds, action="extend", default=[], metavar="KINDS", help="follow only these findings")
    options.add_format(parser)
    options.add_out(parser)
    options.add_threshold(parser)
    options.add_known(parser)
    add = parser.add_argument_group("for `git bisect run`").add_argument
    add("--predicate", metavar="triton|kernel|ENV", help=f"test this: exit 0 good, 1 bad, 125 skip, {ABORT} abort")
    add("--env", metavar="ENV", help="without --good and --bad: where git's commits are tested (default: current)")
    options.add_selection(parser)
    parser.set_defaults(format=None, baseline="", across_devices=False, require=[])
    _abort_on_bad_flags(parser)


def execute(args: argparse.Namespace) -> int:
    if args.predicate is None:
        return _bisect(args)
    try:
        return _predicate(args)
    except (AttnbenchError, OSError) as error:
        print(f"attnbench: {printable(str(error))}", file=sys.stderr)
    except Exception:  # noqa: BLE001 (git would take any lower exit code for a bad commit)
        traceback.print_exc()
    return ABORT


def _bisect(args: argparse.Namespace) -> int:
    from attnbench._bisect.bisection import bisect
    from attnbench._cli import stages
    from attnbench._cli.rules import rules_from
    from attnbench._report.bisection import render
    from attnbench._runner import progress, run_files

    if not (args.good and args.bad):
        raise InputError("bisect needs both ends: --good ENV --bad ENV.")
    if args.env:
        raise InputError("--env belongs to --predicate. Leave it out: --good and --bad name the environments.")
    selection, rules = stages.selection_from(args, sides=2), rules_from(args)
    run_files.require_writable(args.out, [*selection.kernel_paths, Path(args.suite), args.known])
    with progress.shown() as shown:
        bisection = bisect(args.good, args.bad, selection, rules, shown, fresh=args.fresh)
    stages.emit(lambda colour: render(bisection, chosen(args.format, args.out), colour=colour), args.out)
    return bisection.outcome.exit_code


def _predicate(args: argparse.Namespace) -> int:
    from attnbench._bisect.predicate import EXIT_CODES

    judgement = _judge_checkout(args, _predicate_environments(args))
    print(printable(f"{judgement.mark.value}: {judgement.reason}"))
    return EXIT_CODES[judgement.mark]


def _predicate_environments(args: argparse.Namespace) -> list[str]:
    given = [name for name in (args.good, args.bad) if name]
    if args.out or args.format:
        raise InputError("--predicate answers with its exit code and one line. Leave out --format and --out.")
    if args.predicate == "kernel" and (given or not args.kernel):
        raise InputError("--predicate kernel takes its ends from git. Give --kernel and --env, not --good or --bad.")
    if len(given) == 1 or (given and args.env):
        raise InputError("Give --predicate both --good and --bad, or else --env alone.")
    if args.predicate not in ("triton", "kernel") and not given:
        raise InputError(
            f"--predicate {args.predicate!r} is not triton or kernel. As an ENV, it needs --good and --bad."
        )
    return given or [args.env or "current"]


def _judge_checkout(args: argparse.Namespace, names: list[str]) -> Judgement:
    from attnbench._bisect.predicate import Predicate
    from attnbench._cli import stages
    from attnbench._cli.rules import rules_from
    from attnbench._runner import progress

    # A kernel that is under test may be missing or unreadable in this commit, so it is read later.
    of_kernel = args.predicate == "kernel"
    selection = stages.selection_from(argparse.Namespace(**vars(args) | ({"kernel": []} if of_kernel else {})), sides=1)
    with progress.shown() as shown:
        predicate = Predicate(selection, rules_from(args), shown, args.fresh)
        if of_kernel:
            return predicate.of_kernel(names[0], args.kernel)
        return (
            predicate.of_triton(names)
            if args.predicate == "triton"
            else predicate.of_environment(args.predicate, names)
        )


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
