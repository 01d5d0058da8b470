"""Describes what scripts may rely on, through public names and the command line alone.

`python interface.py > released.json`, with a release on the path, records it.
test_released.py holds the present one against that.
"""

import argparse
import contextlib
import csv
import dataclasses
import enum
import importlib.metadata
import inspect
import io
import json
from pathlib import Path
from unittest import mock

import attnbench

STORED = Path(__file__).parents[1] / "fixtures" / "format-1"
RUNS = {
    "cpu": [STORED / "old.json", STORED / "new.json"],
    "gpu": [STORED.parent / "h200" / f"all-backends-{version}.json" for version in ("3.6", "3.9")],
}
FINDING = ("kind", "backend", "case", "target", "environment", "cause", "before", "after", "suspect", "expected")


def command(*arguments):
    [entry] = importlib.metadata.entry_points(group="console_scripts", name="attnbench")
    with contextlib.redirect_stdout(io.StringIO()) as out:
        code = entry.load()([*map(str, arguments)])
    return code, out.getvalue()


def flags():
    """Each command's, with their choices and how many values they take."""

    def walk(parser):
        for action in parser._actions:
            if isinstance(action, argparse._SubParsersAction):
                for each in action.choices.values():
                    yield from walk(each)
                continue
            for name in action.option_strings or [action.metavar]:
                yield from (
                    f"{parser.prog} {name} [{action.nargs}] {choice}".strip() for choice in action.choices or [""]
                )

    with (
        mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True, side_effect=SystemExit) as parse,
        contextlib.suppress(SystemExit),
    ):
        command()
    return list(walk(parse.call_args.args[0]))


def names():
    for name in attnbench.__all__:
        value = getattr(attnbench, name)
        yield name
        if isinstance(value, enum.EnumMeta):
            yield from (f"{name}.{member.name} = {member.value}" for member in value)
        elif inspect.isclass(value):
            fields = [each.name for each in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
            yield from (f"{name}.{each}" for each in {*fields, *vars(value)} if not each.startswith("_"))
            yield from (f"{name} is a {base.__name__}" for base in value.__mro__)
            for method, function in inspect.getmembers(value, inspect.isfunction):
                yield from _parameters(f"{name}.{method}", function) if method == "__init__" or method[0] != "_" else ()
        else:
            yield from _parameters(name, value)


def _parameters(name, function):
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        position = place if each.kind is each.POSITIONAL_OR_KEYWORD else each.kind.name
        yield f"{name}({each.name}) at {position}"
        if each.default is not each.empty:
            yield f"{name}({each.name}) is optional"


def keys():
    def paths(prefix, value):
        if isinstance(value, list):
            yield from (path for item in value for path in paths(f"{prefix}[]", item))
        elif isinstance(value, dict):
            yield from (path for key, item in value.items() for path in paths(f"{prefix}.{key}", item))
        elif value is not None:
            yield f"{prefix}: {type(value).__name__}"

    for runs in RUNS.values():
        for name, arguments in {"diff": ["diff", *runs], "run": ["report", runs[1]]}.items():
            yield from paths(name, json.loads(command(*arguments, "--format", "json")[1]))
    columns = next(csv.reader(io.StringIO(command("diff", *RUNS["cpu"], "--format", "csv")[1])))
    yield from (f"csv column {place}: {name}" for place, name in enumerate(columns))


def outcomes():
    """What stored files give."""

    def diff(*arguments):
        code, text = command("diff", *arguments, "--format", "json")
        findings = [" | ".join(each[key] for key in FINDING) for each in json.loads(text)["findings"]]
        rows = csv.DictReader(io.StringIO(command("diff", *arguments, "--format", "csv")[1]))
        return {"exit_code": code, "findings": findings, "groups": len({row["group"] for row in rows} - {""})}

    return {
        **{name: diff(*runs) for name, runs in RUNS.items()},
        "known": diff(*RUNS["cpu"], "--known", STORED / "known.toml"),
        **{
            suite: command("run", "--list", "--suite", STORED / suite)[1].split()
            for suite in ("suite.toml", "suite.csv")
        },
    }


def describe():
    return {
        "flags": sorted(flags()),
        "names": sorted(set(names())),
        "keys": sorted(set(keys())),
        "outcomes": outcomes(),
    }


if __name__ == "__main__":
    print(json.dumps(describe(), indent=0))
