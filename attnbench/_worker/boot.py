"""The worker's entry point, run by its path with the interpreter under test.

It loads attnbench from where this file lies, without adding that place to sys.path: the controller's other packages
lie there too, and must not be seen.
"""

import importlib.util
import os
import site
import sys
from pathlib import Path

OLDEST_PYTHON = (3, 10)


def load() -> None:
    if sys.version_info < OLDEST_PYTHON:
        sys.exit("attnbench's worker needs Python 3.10 or later, and this is " + sys.version.split()[0])
    for folder in filter(None, os.environ.get("ATTNBENCH_SITES", "").split(os.pathsep)):
        site.addsitedir(folder)
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    spec = importlib.util.spec_from_file_location("attnbench", here.parent / "__init__.py")
    assert spec
    assert spec.loader
    sys.modules["attnbench"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["attnbench"])


def main() -> None:
    load()
    if len(sys.argv) > 1:
        importlib.import_module("attnbench._worker.bytecode").keep_in(sys.argv.pop())
    importlib.import_module("attnbench._worker.fork_server").main()


if __name__ == "__main__":
    main()
