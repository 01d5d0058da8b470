"""A container's first program: gives up root for the controller's user, then becomes the worker.

It is passed as text to the image's Python, with the arguments UID GID GROUPS SCRIPT.
"""

import os
import sys
from pathlib import Path


def open_homes() -> None:
    """conda, uv and `pip install --user` install below a home, which its owner alone may enter."""
    mounts = {Path(line.split()[4]) for line in Path("/proc/self/mountinfo").read_text().splitlines()} - {Path("/")}
    for home in (path.resolve() for path in [Path("/root"), *Path("/home").glob("*")]):
        # Only in the container's own layer, which goes with it: never in a folder of the host.
        if home.is_dir() and mounts.isdisjoint([home, *home.parents]):
            home.chmod(home.stat().st_mode | 0o055)


def main() -> None:
    user, group, groups, script = sys.argv[1:]
    open_homes()
    home = Path(os.environ["HOME"])
    home.mkdir()
    os.chown(home, int(user), int(group))
    os.chdir(home)
    if int(user):
        os.setgroups([int(each) for each in groups.split()])
        os.setgid(int(group))
        os.setuid(int(user))
    os.environ.pop("TRITON_INTERPRET", None)  # as for a local worker
    # What activating its environment would do, for the compilers beside it.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    os.execv(sys.executable, [sys.executable, script])


if __name__ == "__main__":
    main()
