"""The locked compilers that source recipes build with."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from attnbench._envs import conda_lock, venvs


def toolchain_prefix(report: Callable[[str], None]) -> Path:
    """A conda prefix with nvcc, g++, cmake and ninja in bin/, and CUDA's headers in targets/x86_64-linux/."""
    venvs.require_supported_host()
    return conda_lock.install(conda_lock.shipped("toolchain"), "the build toolchain", report)
