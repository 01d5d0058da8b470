"""The version of a third-party backend."""

from __future__ import annotations

import importlib.metadata


def installed_version(distribution: str) -> str:
    """Empty for a package that was put on the path without being installed."""
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return ""
