"""A ready environment: all that the runner needs to know of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Promise:
    """What importing a module must give. An empty field promises nothing."""

    version: str = ""  # compared without its local part, so 2.11.0 accepts 2.11.0+cu130
    folder: Path | None = None  # the module's file lies below it


@dataclass(frozen=True)
class Environment:
    name: str  # as the user typed it
    python: str  # the interpreter; inside the image, if there is one
    overlays: tuple[Path, ...] = ()  # searched for modules before anything else, in this order
    variables: Mapping[str, str] = field(default_factory=dict)
    isolated: bool = False  # the caller's PYTHONPATH, PYTHONHOME and user site do not apply
    promises: Mapping[str, Promise] = field(default_factory=dict)  # by module: "torch", "triton", "numpy"
    backends: tuple[str, ...] = ()  # third-party backends that its spec declares for this machine
    build_failures: Mapping[str, str] = field(default_factory=dict)  # backend: the first real error and the log's path
    sources: Mapping[str, str] = field(default_factory=dict)  # recipe: the commit or content hash that was built
    lock_hash: str = ""
    image: str = ""  # a Docker image
