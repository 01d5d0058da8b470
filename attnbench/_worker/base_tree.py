"""With --base, has the baseline import the user's repository from its copy at that commit. Standard library only.

An editable install or PYTHONPATH would otherwise lead both sides to the working tree, and nothing would be compared.
"""

from __future__ import annotations

import filecmp
import importlib.util
import json
import os
import sys
from collections.abc import Iterable
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from attnbench._model.programs import BASE_VARIABLE


def redirect_imports() -> None:
    if BASE_VARIABLE in os.environ:
        root, tree = map(Path, json.loads(os.environ[BASE_VARIABLE]))
        sys.meta_path.insert(0, _Redirection(root, tree))
        # For the finders that will come before ours, such as pytest's.
        copies = [_copy_of(entry, root, tree) for entry in sys.path]
        sys.path[:] = [str(each) for pair in zip(copies, sys.path, strict=True) for each in pair if each]


def edited_among(files: Iterable[object]) -> list[str]:
    """Those that the baseline has loaded from the working tree, by a path that no finder saw, and that differ there."""
    if BASE_VARIABLE not in os.environ:
        return []
    root, tree = map(Path, json.loads(os.environ[BASE_VARIABLE]))
    copies = {file: _copy_of(file, root, tree) for file in files if isinstance(file, str) and Path(file).is_file()}
    return [file for file, copy in copies.items() if copy and not filecmp.cmp(file, copy, shallow=False)]


def as_in_working_tree(text: str) -> str:
    """Such as a test's id that holds a path."""
    if BASE_VARIABLE not in os.environ:
        return text
    root, tree = json.loads(os.environ[BASE_VARIABLE])
    return text.replace(tree, root)


def _copy_of(name: str, root: Path, tree: Path) -> Path | None:
    """What git ignores, such as a venv, is a link in the copy. What it has never seen is not there."""
    path = Path(name).resolve()
    copy = tree / path.relative_to(root) if path.is_relative_to(root) else None
    return copy if copy and copy.exists() and copy.resolve() != path else None


class _Redirection:
    def __init__(self, root: Path, tree: Path) -> None:
        self._root, self._tree = root, tree

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        later = (each for each in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(each, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if name.partition(".")[0] == "attnbench":
            return spec
        if not (spec and spec.origin):  # a folder that is left of a deleted package passes for a namespace
            deleted = self._in_copy(name, sys.path if path is None else path)
            return deleted if deleted and (deleted.origin or not spec) else spec
        copy = _copy_of(spec.origin, self._root, self._tree) if spec.has_location else None
        return importlib.util.spec_from_file_location(name, copy) if copy and copy.is_file() else spec

    def _in_copy(self, name: str, path: Iterable[str]) -> ModuleSpec | None:
        ours = (place for entry in path if (place := Path(entry).resolve()).is_relative_to(self._root))
        return PathFinder.find_spec(name, [str(self._tree / place.relative_to(self._root)) for place in ours])
