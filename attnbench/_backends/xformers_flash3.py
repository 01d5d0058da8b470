"""FlashAttention-3, through xformers."""

from __future__ import annotations

import importlib.util

from attnbench._backends._base import Unavailable
from attnbench._backends._flash import load_fa3
from attnbench._backends._xformers import Xformers
from attnbench._model.case import Case
from attnbench._model.toolchain import Platform
from attnbench._model.wording import Reason


class XformersFlash3(Xformers):
    operators = "flash3"
    takes_keyless_rows = True
    min_sm = 80
    dtypes = ("fp16", "bf16", "fp8")

    def load(self, platform: Platform) -> str:
        if not importlib.util.find_spec("flash_attn_3"):
            raise Unavailable(Reason.NOT_IN_XFORMERS(reason=Reason.NOT_INSTALLED(package="flash_attn_3")))
        self._build = load_fa3()
        return super().load(platform)

    def refusal(self, case: Case, platform: Platform) -> str:
        return super().refusal(case, platform) or self._build.refusal(case, platform)


BACKEND = XformersFlash3
