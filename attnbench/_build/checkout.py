"""The submodules of attnbench's own checkout, when it runs from one."""

from __future__ import annotations

import filelock

from attnbench._build import catalogue
from attnbench._build import git
from attnbench._build.git import GitError
from attnbench._build.git import Repository
from attnbench._build.pins import Pin
from attnbench._build.remote import Remote
from attnbench._build.store import sources_dir


def pinned_submodule(pin: Pin, remote: Remote) -> Repository | None:
    """The submodule, cloned now if need be. None means that the pin is to be fetched into the cache."""
    checkout, path = Repository(catalogue.CHECKOUT), f"submodules/{pin.name}"
    submodule = Repository(checkout.path / path)
    if not checkout.has_work_tree or not submodule.path.is_dir():
        return None
    # One that is there already stays at whatever commit the user left it.
    if not submodule.exists and not remote.copy.commit(pin.commit):
        remote.look_up("HEAD")
        remote.report(f"Cloning {path}")
        sources_dir().mkdir(parents=True, exist_ok=True)
        try:
            with filelock.FileLock(sources_dir() / "submodules.lock"):
                # --checkout overrides `update = none`, which keeps pip and uv from cloning them all.
                git.over_network("-C", checkout.path, "submodule", "update", "--init", "--checkout", "--depth=1", path)
        except GitError as error:
            remote.report(f"Could not clone {path} ({error}), so the pin goes into the cache")
    return submodule if submodule.commit(pin.commit) else None
