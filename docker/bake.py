"""The Dockerfile's two long steps: install the environments' wheels, then build what their recipes add."""

from __future__ import annotations

import argparse
import functools
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import attnbench
from attnbench._build.catalog import RECIPES, Request
from attnbench._cache import cache_dir
from attnbench._envs import conda_lock, resolve, venvs
from attnbench._envs.environment import Environment
from attnbench._envs.specs import Spec
from attnbench._errors import AttnbenchError, ExecutionError, InputError, suggestion
from attnbench._privacy import HIDDEN, without_secrets

LOCAL = Path(__file__).with_name("local")
# No built environment needs these parts of the cache.
DOWNLOADS = ("uv", "rattler", "sources")
_RECIPE_VARIABLE = re.compile(r"ATTNBENCH_(SOURCE|REF|OPTIONS)_\w+")
_AT_REF = re.compile(r"^([\w.-]+)@[^+]+")

report = functools.partial(print, flush=True)


def install_wheels(names: Sequence[str]) -> None:
    bases = [resolve.parse(name, Path()).base for name in names]
    specs = [base for base in bases if isinstance(base, Spec)]
    if not names or len(specs) != len(names):
        raise InputError(f"ENVS is {' '.join(names)!r}. Give names from `attnbench env list`, with spaces between.")
    for spec in specs:
        # One by one, so that each environment links to the bytecode of those before it.
        python = Path(venvs.ensure(spec, report).python)
        _compile(python, [python.parents[1] / "lib", python.resolve().parents[1] / "lib", *attnbench.__path__])
    for name in DOWNLOADS:
        shutil.rmtree(cache_dir() / name, ignore_errors=True)
    _open_to_all(cache_dir())


def build(names: Sequence[str], targets: str, variables: str, export: Path) -> None:
    """`export` gets all that this adds to the image's folder."""
    os.environ.update({**local_sources(LOCAL / "sources"), **parse_variables(variables)})
    before = _cache_entries()
    names = [str(LOCAL / name) if name.endswith(".toml") else name for name in names]
    environments = [[_whole(name, target) for target in targets.split(",")][-1] for name in names]
    for wheel in cache_dir().glob("builds/*/*.whl"):  # each also lies unpacked
        wheel.unlink()
    for entry in _cache_entries() - before - {conda_lock.shipped("toolchain").prefix}:
        _move(entry, export)
    for spec in [*LOCAL.glob("*.toml"), *LOCAL.glob("*.lock")]:
        _move(spec, export)
    export.mkdir(exist_ok=True)
    (export / "settings").write_text(settings(environments, targets, os.environ))
    _open_to_all(export)


def local_sources(folder: Path) -> dict[str, str]:
    """A folder, clone or archive serves the recipe that it is named after, as in triton/ or fa3.tar.gz."""
    found = {}
    for path in sorted(folder.glob("[!.]*")):
        recipe = path.name.partition(".")[0]
        if recipe not in RECIPES:
            raise InputError(
                f"docker/local/sources/{path.name} is named after no recipe. {suggestion(recipe, RECIPES)}"
            )
        variable = Request(recipe).variable("SOURCE")
        if variable in found:
            raise InputError(f"docker/local/sources/ holds two sources of {recipe}. Keep one.")
        found[variable] = str(path)
    return found


def parse_variables(text: str) -> dict[str, str]:
    try:
        return dict(word.split("=", 1) for word in shlex.split(text))
    except ValueError:
        raise InputError(f"VARIABLES is {text!r}. Write NAME=VALUE pairs, with spaces between them.") from None


def settings(environments: Sequence[Environment], targets: str, variables: Mapping[str, str]) -> str:
    """A shell script that names every source by the revision that was built, so that no run has to look one up."""
    chosen = {
        name: without_secrets(value).replace(f"{HIDDEN}@", "")  # git would try the asterisks as a login
        for name, value in variables.items()
        if _RECIPE_VARIABLE.fullmatch(name)
    }
    names = []
    for environment in environments:
        sources = dict(environment.sources)
        at_ref = _AT_REF.match(environment.name)
        names.append(_AT_REF.sub(rf"\1@{sources.pop('triton')}", environment.name) if at_ref else environment.name)
        chosen |= {Request(recipe).variable("REF"): revision for recipe, revision in sources.items()}
    chosen |= {"ATTNBENCH_ENVS": " ".join(names), "ATTNBENCH_TARGETS": targets}
    return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in sorted(chosen.items()))


def _whole(name: str, target: str) -> Environment:
    environment = resolve.resolve(name, report=report, target=target)
    if environment.build_failures:
        raise ExecutionError(f"The image would lack {', '.join(environment.build_failures)} in {name}; see above.")
    _compile(Path(environment.python), environment.overlays)
    return environment


def _compile(python: Path, folders: Iterable[Path | str]) -> None:
    """No user of the image can write bytecode, so every process would compile its imports again."""
    if paths := list(folders):
        # Some packages hold files for other Pythons. Those fail to compile, and are never imported.
        subprocess.run([python, "-W", "ignore", "-m", "compileall", "-qq", "-j0", *paths], check=False)


def _cache_entries() -> set[Path]:
    return {
        entry for entry in cache_dir().glob("*/*") if entry.parent.name not in DOWNLOADS and entry.suffix != ".busy"
    }


def _move(path: Path, export: Path) -> None:
    place = export / path.relative_to(LOCAL.parent)
    place.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(path, place)


def _open_to_all(folder: Path) -> None:
    subprocess.run(["chmod", "-R", "a+rX,go-w", folder], check=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=("wheels", "builds"))
    parser.add_argument("envs", nargs="*")
    parser.add_argument("--targets", default="")
    parser.add_argument("--variables", default="")
    parser.add_argument("--export", type=Path)
    args = parser.parse_args()
    try:
        if args.step == "wheels":
            install_wheels(args.envs)
        else:
            build(args.envs, args.targets, args.variables, args.export)
    except AttnbenchError as error:
        print(f"attnbench: {error}", file=sys.stderr)
        return error.exit_code
    return 0


if __name__ == "__main__":
    sys.exit(main())
