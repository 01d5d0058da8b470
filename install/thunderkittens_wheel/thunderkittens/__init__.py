"""ThunderKittens' attention kernel, under the names that upstream's own extension gives it."""

from pathlib import Path

import torch

torch.ops.load_library(str(next(Path(__file__).parent.glob("_C.*so"))))

mha_forward = torch.ops.thunderkittens.mha_forward.default
mha_backward = torch.ops.thunderkittens.mha_backward.default
