"""A vendor's builds that track Triton's main branch, for tests only: no registry holds main itself.

They need Python 3.12 or later. `pytorch+FOLDER` lays one over an environment.
"""

import subprocess
from pathlib import Path

from uv import find_uv_bin

SEPTEMBER, OCTOBER, DECEMBER = "3.8.10.post20260906", "3.9.10.post20261028", "3.9.10.post20261216"
VENDORS_NAME = "tokenspeed_triton"
# The compiled library imports some modules under the vendor's name, and must get the very ones that are loaded.
ALIAS = """\
import importlib
import importlib.machinery
import sys

__path__ = []


class Finder:
    def find_spec(self, name, path=None, target=None):
        return importlib.machinery.ModuleSpec(name, self) if name.startswith(f"{__name__}.") else None

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        sys.modules[module.__name__] = importlib.import_module("triton." + module.__name__.partition(".")[2])


sys.meta_path.insert(0, Finder())
"""


def unpack(version: str, folder: Path) -> Path:
    """Fills `folder` with that build, renamed to `triton`, and returns it."""
    place = ("--target", folder, "--python-version", "3.12", "--python-platform", "x86_64-manylinux_2_28")
    wanted = ("--no-deps", "--only-binary", ":all:", f"{VENDORS_NAME}=={version}")
    subprocess.run([find_uv_bin(), "pip", "install", "--quiet", *place, *wanted], check=True)
    (folder / VENDORS_NAME).rename(folder / "triton")
    metadata = next(folder.glob("*.dist-info")).rename(folder / f"triton-{version}.dist-info")
    for file in [*folder.rglob("*.py"), *folder.rglob("*.c"), *filter(Path.is_file, metadata.iterdir())]:
        old = file.read_bytes()
        new = old.replace(VENDORS_NAME.encode(), b"triton").replace(b"tokenspeed-triton", b"triton")
        if new != old:
            file.unlink()  # it may be a hard link into uv's cache
            file.write_bytes(new)
    (folder / f"{VENDORS_NAME}.py").write_text(ALIAS)
    return folder
