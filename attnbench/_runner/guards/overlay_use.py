"""Whether what was laid over an environment took effect. torch, Triton and NumPy are held to their promises instead."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from attnbench._envs import catalog, overlays, requirements, sites
from attnbench._envs.environment import Environment
from attnbench._errors import ExecutionError
from attnbench._files import existing_path
from attnbench._model.protocol import Usage
from attnbench._model.run import Run
from attnbench._model.wording import Note
from attnbench._privacy import shareable

# These have their own place in the fingerprint, which stands for what they bring along too.
_TOOLCHAIN = {"torch", "triton"}
_CODE = re.compile(r"\.(py|so(\.\d+)*)$")
_BLOCK_BYTES = 1 << 20


class OverlayUse:
    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self.loaded: set[str] = set()  # the modules of each folder that something came from
        # For each folder, the modules that must come from it. An earlier folder hides a later one.
        self.expected: dict[str, list[str]] = {}
        taken = {"attnbench", "__main__"}  # the worker is these
        for site in environment.overlays:
            modules = sites.modules_in(site)
            if not modules & _TOOLCHAIN:
                self.expected[str(site)] = sorted(modules - taken)
            taken |= modules

    def observe(self, usage: Usage) -> None:
        self.loaded = self.loaded.union(*(self.expected.get(site, ()) for site in usage.overlays))
        for module, file in usage.hidden.items():
            site = next(site for site, modules in self.expected.items() if module in modules)
            raise self._error(
                f"{module} was loaded from {file}, and not from {site}. Move that copy away. A kernel's own folder "
                "comes before an overlay, and so may a .pth file or an editable install."
            )

    def require_used(self, run: Run, others: Sequence[Environment]) -> None:
        """At the end of the run. `others` are what this environment is compared with."""
        seen = run.environment
        loaded = {
            *run.overlays_loaded,
            *(name.partition(".")[0] for each in seen.kernel_modules.values() for name in each),
        }
        reached = {result.backend for result in run.results if not result.status.failed}
        run.notes = [note for note in run.notes if note.template is not Note.OVERLAY_UNUSED]
        for layer, site in self._layers():
            if others and all(layer in catalog.split(other.name, Path())[1:] for other in others):
                continue  # it is not what the comparison is about
            # The installer leaves it empty where the environment already has what was asked for.
            empty = all(path.name.startswith(".") for path in site.iterdir())
            modules = self.expected.get(str(site))
            if modules is None or empty or loaded.intersection(modules):
                continue
            if any(result.backend not in reached for result in run.results):
                # That backend may have failed before its imports, so its failure may be the news.
                run.notes.append(Note.OVERLAY_UNUSED(layer=shareable(layer)))
                continue
            offer = f"It offers {', '.join(modules[:5])}" if modules else "It offers no module at its top"
            raise self._error(
                f"no cell loaded anything from {layer}. {offer}. Give the folder that holds the package, "
                "select a backend or kernel that imports it, or leave it out."
            )

    def _layers(self) -> Iterator[tuple[str, Path]]:
        """Those that the user typed. The other folders are the spec's, and need not all be used."""
        for layer in catalog.split(self._environment.name, Path())[1:] if self._environment.overlays else ():
            path = existing_path(layer, Path())
            if path and path.is_dir():
                folders = [sites.site_of(path, lambda _: None)]
            else:
                folders = overlays.folders_of(path or str(requirements.parse(layer, layer)))
            yield from ((layer, site) for site in folders if site in self._environment.overlays)

    def _error(self, why: str) -> ExecutionError:
        return ExecutionError(f"An overlay of {self._environment.name} did not take effect: {why}")


def require_all_used(environments: Sequence[Environment], runs: Sequence[Run]) -> None:
    for index, (environment, run) in enumerate(zip(environments, runs, strict=True)):
        OverlayUse(environment).require_used(run, [*environments[:index], *environments[index + 1 :]])


def hashes_of(overlays: Sequence[Path]) -> dict[str, str]:
    """By top-level module. An earlier overlay hides a later one."""
    hashes: dict[str, str] = {}
    for site in reversed(overlays):
        modules = sites.modules_in(site)
        if not modules & _TOOLCHAIN:
            hashes |= {module: _hash(site, module) for module in sorted(modules - {"numpy"})}
    return hashes


def _hash(site: Path, module: str) -> str:
    digest = hashlib.sha256()
    for file in sorted([*site.glob(f"{module}.*"), *(site / module).rglob("*")]):
        if _CODE.search(file.name) and file.is_file():
            digest.update(str(file.relative_to(site)).encode())
            with file.open("rb") as content:
                while block := content.read(_BLOCK_BYTES):  # a library may take a gigabyte
                    digest.update(block)
    return digest.hexdigest()[:16]
