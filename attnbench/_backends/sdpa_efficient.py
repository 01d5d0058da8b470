"""torch's memory-efficient attention."""

from attnbench._backends._sdpa import Sdpa


class SdpaEfficient(Sdpa):
    kernel = "EFFICIENT_ATTENTION"
    platforms = default_on = ("cuda", "rocm")


BACKEND = SdpaEfficient
