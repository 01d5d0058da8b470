"""The two ends of a bisection, and what each has of every component."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from attnbench._bisect.records import Component
from attnbench._build.catalog import Request
from attnbench._cache import builds_dir
from attnbench._envs import resolve
from attnbench._envs.environment import Environment
from attnbench._envs.needs import Needs
from attnbench._errors import InputError
from attnbench._model.result import Result
from attnbench._model.toolchain import Fingerprint
from attnbench._parsing import parse_version
from attnbench._programs import output_of
from attnbench._suites.kernel_files import KernelFile
from attnbench._triton.inspection.identity import ptxas_version

_INDUCTORS_KERNELS = ("triton_tem_", "triton_poi_", "triton_red_", "triton_per_", "triton_for_")


@dataclass(frozen=True)
class Ptxas:
    version: str
    path: Path


@dataclass(frozen=True)
class End:
    environment: Environment
    seen: Fingerprint
    kernel: KernelFile | None  # None for a built-in backend

    @property
    def name(self) -> str:
        return self.environment.name

    @property
    def python(self) -> str:
        return ".".join(self.seen.python.split(".")[:2])

    @property
    def ptxas(self) -> Ptxas | None:
        return Ptxas(self.seen.ptxas, whole_path(self.seen.ptxas_path)) if self.seen.ptxas else None

    @property
    def built_commit(self) -> str:
        """The revision of a Triton that the recipe built, unless another Triton was laid over it."""
        built = whole_path(self.seen.triton_path).resolve().is_relative_to(builds_dir().resolve())
        return self.environment.sources.get("triton", "") if built else ""

    def names_of(self, component: Component) -> list[str]:
        """What its version of a component can be called, from the plainest name to the most exact."""
        seen = self.seen
        if component.package == "triton":
            name = self.built_commit or seen.triton_commit or seen.triton or "none"
            return [name, f"{name} ({seen.triton_hash})"]
        if component is Component.TORCH:
            return [seen.torch.partition("+")[0], seen.torch, f"{seen.torch} ({seen.torch_commit[:12]})"]
        if component is Component.KERNEL:
            return [self.kernel.path.name, str(self.kernel.path)] if self.kernel else [""]
        return [getattr(seen, component.value) or "none"]

    def release_of(self, package: str) -> Version | None:
        """The version that the module gives, which for a build from source is only a place among the releases."""
        version = parse_version(getattr(self.seen, package))
        return version and Version(version.public)


def as_loaded_for(good: Result, seen: Fingerprint) -> Fingerprint:
    """Inductor sets TRITON_PTXAS_PATH to the ptxas that some builds of torch bundle, unless it is set already.

    That replaces only Triton's first ptxas, which newer releases do not use for every target.
    """
    replaceable = seen.ptxas_path == f"{seen.triton_path}/backends/nvidia/bin/ptxas"
    generated = any(kernel.name.startswith(_INDUCTORS_KERNELS) for kernel in good.evidence)
    if not (generated and replaceable) or "TRITON_PTXAS_PATH" in seen.variables:
        return seen
    path = f"{seen.torch_path}/bin/ptxas"
    version = ptxas_version(output_of([whole_path(path), "--version"]))
    return replace(seen, ptxas=version, ptxas_path=path) if version else seen


def versions(component: Component, good: End, bad: End) -> tuple[str, str]:
    """The plainest names that tell the two ends' versions apart, if any do."""
    pairs = list(zip(good.names_of(component), bad.names_of(component), strict=True))
    return next((pair for pair in pairs if pair[0] != pair[1]), pairs[0])


def differs(component: Component, good: End, bad: End) -> bool:
    if component is Component.KERNEL:
        return bool(good.kernel and bad.kernel and good.kernel.source_hash != bad.kernel.source_hash)
    if component is Component.PTXAS and not (good.ptxas and bad.ptxas):
        return False
    return len(set(versions(component, good, bad))) == 2


def whole_path(recorded: str) -> Path:
    """Records hold paths relative to the home folder or the working one."""
    return Path(recorded).expanduser().absolute()


def prepared(texts: Sequence[str], report: Callable[[str], None], needs: Needs | None = None) -> list[Environment]:
    for text in (text for text in texts if text.startswith(resolve.DOCKER)):
        raise InputError(
            f"{text}: bisect and explain swap packages between their ends, and nothing can be laid over an image. "
            "Run them inside the image, or use `attnbench compare`."
        )
    ready = {text: resolve.resolve(text, report=report, needs=needs) for text in resolve.build_order(texts)}
    return [ready[text] for text in texts]


def triton_recipe(text: str) -> Request | None:
    """How an ENV builds its Triton, if it does."""
    request = resolve.parse(text, Path()).recipes.get("triton")
    return request and replace(request, ref="")
