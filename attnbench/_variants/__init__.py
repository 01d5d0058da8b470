"""One file for each variant of attention. It defines a subclass of `Variant`, and names an instance `VARIANT`.

The controller imports these files too, so they work on tensors through their methods, and never import torch.
"""

from __future__ import annotations

import importlib
import pkgutil

from attnbench._variants._base import Variant

VARIANTS: dict[str, Variant] = {
    module.name: importlib.import_module(f"{__name__}.{module.name}").VARIANT
    for module in pkgutil.iter_modules(__path__)
    if not module.name.startswith("_")
}
