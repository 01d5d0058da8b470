"""The passes of `gluon`."""

from attnbench._kernels.autograd import Passes
from attnbench._kernels.hopper.backward import backward
from attnbench._kernels.hopper.forward import forward

PASSES = Passes(forward, backward)
