"""`attnbench env`: lists, builds, locks and removes environments."""

from __future__ import annotations

import argparse
import sys

from attnbench._errors import ExecutionError, InputError


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="env_action", metavar="ACTION", required=True)

    listing = actions.add_parser("list", help="show the named environments, and which are built")
    listing.add_argument("--format", choices=("table", "json"), default="table")

    build = actions.add_parser("build", help="build environments ahead of their use, and retry failed recipes")
    build.add_argument("envs", nargs="+", metavar="ENV")
    build.add_argument(
        "--target",
        action="append",
        default=[],
        help="build third-party kernels for this GPU, such as sm90, present or not; repeatable",
    )
    build.add_argument(
        "--host-toolchain", action="store_true", help="compile with this machine's nvcc and g++, not the locked ones"
    )

    lock = actions.add_parser("lock", help="renew locks (default: all the committed ones)")
    lock.add_argument("envs", nargs="*", metavar="ENV")
    lock.add_argument(
        "--upgrade",
        action="store_true",
        help="take the newest versions that the spec allows; if triton-main is named, move its pin to upstream's head",
    )
    lock.add_argument("--conda", action="store_true", help="first renew Python and the compilers, with conda-lock")

    remove = actions.add_parser("remove", help="delete built environments from the cache")
    remove.add_argument("envs", nargs="*", metavar="ENV")
    remove.add_argument("--all", action="store_true", help="delete every environment, and the downloads they share")


def execute(args: argparse.Namespace) -> int:
    return {"list": _list, "build": _build, "lock": _lock, "remove": _remove}[args.env_action](args)


def _report(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def _list(args: argparse.Namespace) -> int:
    import dataclasses
    import json

    from attnbench._cache import cache_dir
    from attnbench._envs import manage
    from attnbench._report.page import Page

    entries = manage.entries()
    if args.format == "json":
        print(json.dumps([dataclasses.asdict(entry) for entry in entries], indent=1))
        return 0
    page = Page(colour=False)
    rows = [
        (each.name, each.state, " / ".join(filter(None, (each.torch, each.triton))), each.description)
        for each in entries
    ]
    page.table(("name", "state", "torch / triton", "description"), rows, left=4)
    print(page, end="")
    _report(f"The cache is {cache_dir()}")
    return 0


def _build(args: argparse.Namespace) -> int:
    from attnbench._envs import gpu, resolve
    from attnbench._envs.needs import Needs

    targets = [target.strip() for listed in args.target for target in listed.split(",")] or [""]
    for target in targets:
        gpu.check_target(target)
    missing: list[str] = []
    for text in resolve.build_order(args.envs):
        for target in targets:
            built = resolve.resolve(
                text, report=_report, target=target, host_toolchain=args.host_toolchain, retry=True, needs=Needs()
            )
            missing += [f"{backend} in {built.name}" for backend in built.build_failures]
        print(f"{built.name}\t{built.image or built.python}", flush=True)
    if missing:
        raise ExecutionError(f"Could not build {', '.join(dict.fromkeys(missing))}; see above. The rest is usable.")
    return 0


def _lock(args: argparse.Namespace) -> int:
    from attnbench._envs import conda_lock, manage

    chosen = manage.lockable(args.envs, upgrade=args.upgrade)
    if args.conda:
        manage.lockable([])  # the layers, too, are shipped locks
        for layer in conda_lock.LAYERS:
            _report(f"Locking the {layer} layer")
            print(conda_lock.renew_layer(layer), flush=True)
    for spec in chosen:
        if args.upgrade and args.envs and manage.has_pin(spec) and (file := manage.move_pin(spec, _report)):
            print(file, flush=True)
        if not manage.is_read_only(spec):
            print(manage.lock(spec, upgrade=args.upgrade, report=_report), flush=True)
    return 0


def _remove(args: argparse.Namespace) -> int:
    from attnbench import _cache as cache
    from attnbench._envs import manage
    from attnbench._privacy import without_secrets

    if args.all == bool(args.envs):
        raise InputError("Name the environments to remove, or else give --all.")
    if args.all:
        manage.remove_all(_report)
        print("Removed every environment")
    for text, folders in [(text, manage.removable(text)) for text in args.envs]:
        removed = [cache.remove(folder, _report) for folder in folders]
        print(without_secrets(f"Removed {text}" if any(removed) else f"{text} has nothing in the cache"))
    return 0
