"""What a worker really loaded."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Platform:
    """What a backend is asked to run on, or to compile for."""

    kind: str  # "cuda", "rocm", "xpu" or "cpu"
    arch: str = ""  # "sm90", "gfx942"; empty on a CPU

    @property
    def sm(self) -> int:
        """The compute capability as one number, or 0 where there is none."""
        return int(self.arch[2:]) if self.arch.startswith("sm") else 0


@dataclass
class Fingerprint:
    """Read inside the worker, except for the last group. A field is empty where there is no such thing."""

    python: str = ""
    numpy: str = ""
    torch: str = ""
    torch_commit: str = ""
    torch_path: str = ""
    triton: str = ""
    triton_commit: str = ""
    triton_path: str = ""
    triton_hash: str = ""
    triton_required: str = ""  # the versions that this torch asks for
    ptxas: str = ""
    ptxas_path: str = ""
    cuda: str = ""  # or the ROCm or oneAPI version
    cudnn: str = ""
    driver: str = ""
    platform: str = "cpu"  # see Platform
    arch: str = ""
    device: str = ""
    device_id: str = ""  # a hash that tells one GPU, or one boot of one host, from another
    variables: dict[str, str] = field(default_factory=dict)
    backends: dict[str, str] = field(default_factory=dict)  # their versions

    name: str = ""
    lock_hash: str = ""
    image: str = ""  # a Docker image's id
    builds: dict[str, str] = field(default_factory=dict)  # recipe: the revision built
    declared: list[str] = field(default_factory=list)  # the backends that this environment is meant to have
    kernel_sources: dict[str, str] = field(default_factory=dict)  # backend: a hash of its source files
    # user's kernel: a hash of each module that it was seen to load, the toolchain's apart
    kernel_modules: dict[str, dict[str, str]] = field(default_factory=dict)
    overlays: dict[str, str] = field(default_factory=dict)  # package laid over, other than the toolchain: its hash
