"""torch's own FlashAttention-2, or its fused CPU kernel."""

from attnbench._backends._base import GPUS
from attnbench._backends._sdpa import Sdpa


class SdpaFlash(Sdpa):
    kernel = "FLASH_ATTENTION"
    platforms = default_on = (*GPUS, "cpu")


BACKEND = SdpaFlash
