"""xformers' CUTLASS operator. Recent releases call the copy of it in torch."""

from attnbench._backends._xformers import Xformers


class XformersCutlass(Xformers):
    operators = "cutlass"
    dtypes = ("fp16", "bf16", "fp32")


BACKEND = XformersCutlass
