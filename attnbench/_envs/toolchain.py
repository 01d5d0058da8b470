"""The locked compilers that source recipes build with."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from attnbench._build.build import Toolchain
from attnbench._envs import conda_lock, venvs


def locked_toolchain(report: Callable[[str], None]) -> Toolchain:
    """A conda prefix with nvcc, g++, cmake and ninja in bin/, and CUDA's headers in targets/x86_64-linux/."""
    lock = conda_lock.shipped("toolchain")

    def install() -> Path:
        venvs.require_supported_host()
        return conda_lock.install(lock, "the build toolchain", report)

    return Toolchain(lock.digest, install)
