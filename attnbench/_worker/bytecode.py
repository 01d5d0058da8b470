"""Keeps the bytecode that Python will not, as in an image that is read-only or sets PYTHONDONTWRITEBYTECODE.

There, each process that uses torch.compile would spend five seconds on compiling torch's own source.
"""

from __future__ import annotations

import contextlib
import hashlib
import importlib.util
import marshal
import os
import sys
import zlib
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any, cast

# For the processes of a user's program.
FOLDER_VARIABLE = "ATTNBENCH_BYTECODE"


def keep_in(folder: str) -> None:
    """An entry is named by its source's content, so it cannot go stale."""
    os.environ[FOLDER_VARIABLE] = folder
    compile_source = SourceFileLoader.source_to_code

    def source_to_code(loader: SourceFileLoader, data: Any, path: Any, *args: Any, **options: Any) -> CodeType:
        python_keeps_it = not sys.dont_write_bytecode and os.access(Path(path).parent, os.W_OK)
        if python_keeps_it or options or not isinstance(data, bytes):
            return compile_source(loader, data, path, *args, **options)
        compiler = (importlib.util.MAGIC_NUMBER, sys.flags.optimize, path)
        name = hashlib.sha256(ascii(compiler).encode() + data).hexdigest()
        with contextlib.suppress(OSError, zlib.error):  # zlib's checksum finds a damaged entry
            return cast(CodeType, marshal.loads(zlib.decompress(loader.get_data(f"{folder}/{name}"))))
        code = compile_source(loader, data, path, *args)
        loader.set_data(f"{folder}/{name}", zlib.compress(marshal.dumps(code), 1))
        return code

    SourceFileLoader.source_to_code = source_to_code  # type: ignore[method-assign, assignment]
