"""With --base, has the baseline import the user's repository from its copy at that commit. Standard library only.

An editable install or PYTHONPATH would otherwise lead both sides to the working tree, and nothing would be compared.
"""

from __future__ import annotations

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
        sys.meta_path.insert(0, _Redirection(*map(Path, json.loads(os.environ[BASE_VARIABLE]))))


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
        if not spec.has_location:
            return spec
        file = Path(spec.origin).resolve()
        if not file.is_relative_to(self._root):
            return spec
        # What git ignores, such as a venv, is a link in the copy. What it has never seen is not there.
        copy = self._tree / file.relative_to(self._root)
        return importlib.util.spec_from_file_location(name, copy) if copy.is_file() and copy.resolve() != file else spec

    def _in_copy(self, name: str, path: Iterable[str]) -> ModuleSpec | None:
        ours = (place for entry in path if (place := Path(entry).resolve()).is_relative_to(self._root))
        return PathFinder.find_spec(name, [str(self._tree / place.relative_to(self._root)) for place in ours])
