"""A name for a folder that survives an unquoted command line."""

from __future__ import annotations

import atexit
import contextlib
import functools
import re
import shutil
import tempfile
from pathlib import Path


def is_plain(folder: Path) -> bool:
    return not re.search(r"""[\s'"\\]""", str(folder))


@functools.cache
def plain_path(folder: Path) -> Path:
    """The folder itself, or else a link to it, alone in a private folder that lasts as long as this process.

    Inductor pastes its cache's path into the C++ compiler's command, and then blames the CPU for the failure.
    """
    if is_plain(folder):
        return folder
    with contextlib.suppress(OSError):  # nothing can be made through a dangling link
        folder.mkdir(parents=True, exist_ok=True)
    link = Path(tempfile.mkdtemp(prefix="attnbench-"), "link")
    atexit.register(shutil.rmtree, link.parent, ignore_errors=True)
    link.symlink_to(folder, target_is_directory=True)
    return link
