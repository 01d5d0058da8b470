"""What a backend is. Each file beside this one defines a subclass and names it `BACKEND`."""

from __future__ import annotations

import abc
import importlib
from collections.abc import Callable, Collection, Container
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from attnbench._model.case import Case
from attnbench._model.message import Message
from attnbench._model.toolchain import Platform
from attnbench._model.wording import Reason

if TYPE_CHECKING:
    from torch import Tensor

GPUS = ("cuda", "rocm", "xpu")
# Up to so many queries in a sequence, a library is asked for its decode kernels.
MOST_DECODE_QUERIES = 16


class Unsupported(Exception):
    """The backend does not claim this case. For limits that show only once the inputs exist."""


class Unavailable(Exception):
    """The backend is absent here, which is no fault. A broken install raises anything else."""


@dataclass
class Inputs:
    """q, k and v are (B, H, S, D) views of memory in the backend's layout. Packed sequences are (1, H, total, D).

    A paged k or v is a (pages, H, P, D) view of (pages, P, H, D) memory.
    """

    q: Tensor
    k: Tensor
    v: Tensor
    bias: Tensor | None = None  # (1, H, Sq, Sk), added to the scaled scores; it takes no gradient
    cu_seqlens_q: Tensor | None = None  # int32, B + 1 offsets
    cu_seqlens_k: Tensor | None = None
    of_variants: dict[str, Tensor] = field(default_factory=dict)  # bias, page_table, kv_lens, sinks, alibi_slopes


class Output(NamedTuple):
    out: Tensor  # shaped like q, and as wide as v; a view will do
    lse: Any = None  # in the backend's own form: see Backend.natural_lse


Call = Callable[[], Output]


class Backend(abc.ABC):
    # What it claims. `refusal` may narrow this further.
    platforms: Collection[str] = ("cuda",)
    min_sm = 0
    dtypes: Collection[str] = ("fp16", "bf16")
    features: Collection[str] = ()  # from case.FEATURES
    head_dims: Container[int] | None = None
    has_backward = True

    layout = "bhsd"  # the order of the inputs in memory: "bhsd" or "bshd"
    copies_inputs = False  # `bind` is then called again whenever they change
    has_reference = False  # it is checked against `reference`
    tolerance = 0.0  # the error that it is allowed, where that is above the usual bound
    package = ""  # the third-party module without which it is `unavailable`
    uses_triton = False  # without a GPU it is then compiled for a target, and interpreted
    triton_on_gpu_only = False  # torch generates its kernels, and on a CPU does so without Triton
    default_on: Collection[str] = GPUS  # where it runs without being named, if it is installed
    sources: Collection[str] = ()  # its kernels' files and folders, relative to the package, to be hashed
    compile_seconds = 0.0  # roughly, for one binary: slow backends are spread over more processes

    def load(self, platform: Platform) -> str:
        """Imports the implementation, proves that its native code loads, and returns its version, if it has one."""
        return ""

    def refusal(self, case: Case, platform: Platform) -> str:
        """Why it does not claim this case, or an empty string. Called after `load`."""
        if case.dtype not in self.dtypes:
            return Reason.NO_DTYPE(dtype=case.dtype)
        if case.backward and not self.has_backward:
            return Reason.NO_BACKWARD()
        if self.head_dims is not None and case.head_dim not in self.head_dims:
            return Reason.NO_HEAD_DIM(head_dim=case.head_dim)
        missing = sorted(case.needed_claims.difference(self.features))
        return Reason.NOT_CLAIMED(features=", ".join(missing)) if missing else ""

    @abc.abstractmethod
    def bind(self, case: Case, inputs: Inputs) -> Call:
        """Does the untimed preparation and returns the timed call. Backward goes through autograd.

        q, k and v are refilled in place between calls, so keep views of them, or set `copies_inputs`.
        """

    def reference(self, case: Case, inputs: Inputs) -> Output:
        """What it should compute, from fp32 copies of the inputs, where that is not attention as we define it."""
        raise NotImplementedError

    def notes(self) -> list[Message]:
        """For each result, once it has been called."""
        return []

    def declines(self, error: NotImplementedError) -> bool:
        """Whether this error, from either pass, means that the case is `unsupported`."""
        return False

    def natural_lse(self, case: Case, lse: Any) -> Tensor:
        """Turns `Output.lse` into natural logs shaped (B, H, Sq), or (1, H, total) for packed sequences. Untimed.

        A row with no keys may be either infinity.
        """
        return lse

    def kernel_name(self, case: Case) -> str:
        """The kernel that the last call reached, where the backend chooses among several."""
        return ""


def has_keyless_rows(case: Case) -> bool:
    sequences = (lengths for lengths in set(case.lengths) if lengths[0])
    return any(not case.key_range(row, q_len, kv_len) for q_len, kv_len in sequences for row in (0, q_len - 1))


def configure_dynamo() -> None:
    """Settings without which one process cannot take a `torch.compile`d function through many cases."""
    dynamo: Any = importlib.import_module("torch._dynamo.config")
    # At these limits Dynamo stops compiling, and runs the function eagerly.
    dynamo.cache_size_limit = dynamo.accumulated_cache_size_limit = 1 << 20
    # Otherwise the second shape switches to a slower, general kernel.
    dynamo.automatic_dynamic_shapes = False
    functorch: Any = importlib.import_module("torch._functorch.config")
    # A backward pass that donates its buffers cannot be run twice.
    functorch.donated_buffer = False
