"""Python imports this as it starts, in every process of a watched program: its folder comes first on PYTHONPATH.

It loads attnbench from where this file lies, as the worker's boot.py does, and then the sitecustomize that it hid.
"""

import importlib.machinery
import importlib.util
import os
import site
import sys
from pathlib import Path

OLDEST_PYTHON = (3, 10)


def load(name: str, spec: "importlib.machinery.ModuleSpec | None") -> None:
    if spec and spec.loader:
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])


def main() -> None:
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    if sys.version_info >= OLDEST_PYTHON and "ATTNBENCH_WATCH" in os.environ:
        for folder in filter(None, os.environ.get("ATTNBENCH_SITES", "").split(os.pathsep)):
            site.addsitedir(folder)  # for an overlay's .pth files
        load("attnbench", importlib.util.spec_from_file_location("attnbench", here.parents[2] / "__init__.py"))
        importlib.import_module("attnbench._worker.programs.startup").start()
    load("sitecustomize", importlib.machinery.PathFinder.find_spec("sitecustomize"))


main()
