"""Settings without which one process cannot take a `torch.compile`d function through many cases."""

from __future__ import annotations

import importlib
from typing import Any


def prepare_for_sweeps() -> None:
    dynamo: Any = importlib.import_module("torch._dynamo.config")
    # At these limits Dynamo stops compiling, and runs the function eagerly.
    dynamo.cache_size_limit = dynamo.accumulated_cache_size_limit = 1 << 20
    # Otherwise the second shape switches to a slower, general kernel.
    dynamo.automatic_dynamic_shapes = False
    functorch: Any = importlib.import_module("torch._functorch.config")
    # A backward pass that donates its buffers cannot be run twice.
    functorch.donated_buffer = False
