"""Which recipes a run needs, since one can take an hour to build. A user's file is read for its imports, not run."""

from __future__ import annotations

import ast
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from attnbench._build.catalog import RECIPES
from attnbench._build.recipe import Recipe

_RECIPE_MODULES = {module for recipe in RECIPES.values() for module in recipe.imported_as}
# These load no recipe's package unless the user's own code asks, and take long to read.
_NOT_FOLLOWED = {"torch", "triton", "numpy", "attnbench", *sys.stdlib_module_names}
# Told to use FlashAttention-3, torch imports it.
_TORCHS_SWITCH, _SWITCHED_TO = "activate_flash_attention_impl", "flash_attn_interface"
_DOTTED = re.compile(r"\w+(\.\w+)*")
_EXTENDS_PATH = re.compile(rb"sys\.path\b|addsitedir")
_LOADS_BY_PATH = re.compile(rb"spec_from_file_location|run_path")


@dataclass(frozen=True)
class Needs:
    """By default, all that this machine's GPU can run."""

    gpu: bool = True  # whether the run would use an NVIDIA or AMD GPU, if there is one
    backends: frozenset[str] | None = None  # the built-in ones; None for the default choice
    files: tuple[tuple[Path, Path], ...] = ()  # kernels and plugins, each with the folder where its imports start
    modules: frozenset[str] | None = frozenset()  # that the files import, once they are read; None if it may be any
    packages: tuple[str, ...] = ()  # laid over an environment that lacks them

    def wants(self, recipe: Recipe) -> bool:
        if self.modules is None or self.modules.intersection(recipe.imported_as):
            return True
        # A library may import another recipe's kernels by itself, as xformers does.
        if any(self.modules.intersection(RECIPES[user].imported_as) for user in recipe.imported_by):
            return True
        backends = (*recipe.backends, *recipe.serves)
        if self.modules.intersection(f"attnbench._backends.{name}" for name in backends):
            return True
        return self.gpu and (self.backends is None or bool(self.backends.intersection(backends)))


def reachable(start: Path, root: Path, path: Sequence[Path]) -> frozenset[str] | None:
    """The modules of recipes and of built-in backends that `start` may load. None if it cannot be told."""
    own = [root, start.parent]
    names: set[str] = set()
    seen, waiting = {start}, [(start, True)]
    extends_path = has_missing = False
    while waiting:
        file, is_users = waiting.pop()
        source = _source(file)
        if is_users and _LOADS_BY_PATH.search(source):
            return None
        extends_path |= is_users and bool(_EXTENDS_PATH.search(source))
        for level, name in _mentions(source):
            parts = name.split(".")
            if level == 0 and name.startswith("attnbench._backends."):
                names.add(".".join(parts[:3]))
            elif level <= 0 and parts[0] in _RECIPE_MODULES:
                names.add(parts[0])
            elif level > 0 or (level == 0 and parts[0] not in _NOT_FOLLOWED):
                folders = file.parents[level - 1 : level] if level else [*own, *path]
                found = {each: level > 0 or folder in own for folder in folders for each in module_files(folder, parts)}
                has_missing |= is_users and not level and not found
                waiting += [(each, is_users and beside) for each, beside in found.items() if each not in seen]
                seen |= found.keys()
    return None if extends_path and has_missing else frozenset(names)


def _source(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError:
        return b""  # the worker reports it, if the file is ever imported


def _mentions(source: bytes) -> Iterator[tuple[int, str]]:
    """Each import with its number of leading dots, and with -1 each word that could stand for one."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):  # it may be written for a newer Python than ours
        yield from ((-1, word) for word in re.findall(r"\w+", source.decode(errors="replace")))
        return
    for node in ast.walk(tree):
        yield from imported_by(node)
        if isinstance(node, ast.Call) and getattr(node.func, "attr", getattr(node.func, "id", "")) == _TORCHS_SWITCH:
            yield 0, _SWITCHED_TO
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and _DOTTED.fullmatch(node.value):
            yield -1, node.value  # for importlib


def imported_by(node: ast.AST) -> Iterator[tuple[int, str]]:
    """For an import statement: each dotted name, with its number of leading dots."""
    if isinstance(node, ast.Import):
        yield from ((0, alias.name) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from ((node.level, ".".join(filter(None, [node.module, alias.name]))) for alias in node.names)


def module_files(folder: Path, parts: Sequence[str]) -> Iterator[Path]:
    for part in parts:
        yield from filter(Path.is_file, (folder / f"{part}.py", folder / part / "__init__.py"))
        folder /= part
