"""The steps of one build, in a scratch folder. The environment that it is for is only read."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from packaging.requirements import InvalidRequirement, Requirement

from attnbench._build.compilers import DRIVER, Compilers, extend_path, has_driver, plain_variables
from attnbench._build.interpreter import Interpreter
from attnbench._build.log import Log
from attnbench._build.recipe import BuildError, Recipe
from attnbench._errors import AttnbenchError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

# Pinned: FlashAttention's scripts import wheel.bdist_wheel and xformers' imports distutils, both on their way out.
BUILD_TOOLS = ("build==1.3.0", "setuptools==80.9.0", "wheel==0.45.1", "ninja==1.13.0")
_LOCKED_PROGRAMS = ("cmake", "ninja")

# The environment may hold a sound copy of the same package, which would pass the proof in the wheel's place.
_ORIGIN_CHECK = """
import os, sys
origin = os.path.realpath(sys.modules[{module!r}].__file__)
if not origin.startswith(os.path.realpath({site!r}) + os.sep):
    raise ImportError("the wheel has no {module}; it came from " + origin)
"""


class Uv(Protocol):
    def __call__(self, arguments: Sequence[str | Path], *, doing: str) -> str:
        """Runs uv with the user's indexes and certificates."""


@dataclass(frozen=True)
class WheelBuilder:
    folder: Path
    interpreter: Interpreter
    compilers: Compilers
    uv: Uv
    log: Log

    @property
    def _tools(self) -> Path:
        return self.folder / "tools"

    def install_requirements(self, project: Path, extra: Iterable[str]) -> None:
        provided = ("torch", *(_LOCKED_PROGRAMS if self.compilers.prefix else ()))
        wanted = [*map(Requirement, (*BUILD_TOOLS, *extra)), *_declared_requirements(project)]
        needed = [str(requirement) for requirement in wanted if requirement.name.lower() not in provided]
        self._install(f"get the build requirements of {self.log.subject}", self._tools, *needed)

    def compile(self, project: Path, kind: str, flags: Mapping[str, str]) -> Path:
        result, temporary = self.folder / "result", self.folder / "tmp"
        temporary.mkdir()
        variables = self.compilers.variables(kind, self.interpreter) | {
            "PYTHONPATH": str(self._tools),
            "TMPDIR": str(temporary),  # a killed nvcc leaves gigabytes there
            "GIT_CEILING_DIRECTORIES": str(self.folder),  # build scripts run git, and the cache may lie in a checkout
            **flags,
        }
        extend_path(variables, "PATH", last=[self._tools / "bin"])
        options = ["--wheel", "--no-isolation", "--skip-dependency-check", "--outdir", str(result), str(project)]
        self.log.run("did not compile", [self.interpreter.path, "-m", "build", *options], variables, self.folder)
        return next(result.glob("*.whl"))

    def unpack_and_prove(self, wheel: Path, site: Path, recipe: Recipe) -> None:
        self._install(f"unpack {wheel.name}", site, "--no-deps", "--no-cache", "--link-mode=copy", wheel)
        variables = plain_variables() | {"PYTHONPATH": str(site)}
        stub = self.compilers.driver_stub
        if recipe.links_torch and stub and not has_driver():
            # Under the driver's name only here, in a folder that goes with the build.
            (self.folder / "driver").mkdir()
            (self.folder / "driver" / DRIVER).symlink_to(stub)
            extend_path(variables, "LD_LIBRARY_PATH", last=[self.folder / "driver"])
        script = self.folder / "proof.py"
        script.write_text(recipe.proof + _ORIGIN_CHECK.format(module=recipe.module, site=str(site)))
        self.log.run("compiled, but does not load", [self.interpreter.path, script], variables, self.folder)

    def _install(self, doing: str, target: Path, *arguments: str | Path) -> None:
        command = ["pip", "install", "--python", str(self.interpreter.path), "--target", str(target)]
        try:
            self.uv([*command, *arguments], doing=doing)
        except AttnbenchError as error:
            raise BuildError(str(error)) from None


def _declared_requirements(project: Path) -> list[Requirement]:
    file = project / "pyproject.toml"
    try:
        content = tomllib.loads(file.read_text()) if file.exists() else {}
        return [Requirement(text) for text in content.get("build-system", {}).get("requires", ())]
    except (tomllib.TOMLDecodeError, InvalidRequirement) as error:
        raise BuildError(f"The source's pyproject.toml is not valid: {error}") from None
