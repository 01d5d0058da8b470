"""cuDNN's attention, through torch."""

from attnbench._backends._sdpa import Sdpa


class SdpaCudnn(Sdpa):
    kernel = "CUDNN_ATTENTION"
    platforms = default_on = ("cuda",)
    compile_seconds = 0.7


BACKEND = SdpaCudnn
