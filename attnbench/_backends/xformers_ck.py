"""xformers' Composable Kernel operator, for ROCm."""

from attnbench._backends._xformers import Xformers


class XformersCk(Xformers):
    operators = "ck"
    platforms = ("rocm",)


BACKEND = XformersCk
