"""Launches made in code."""

from attnbench._model.launch import Function, Launch, Memory
from attnbench._model.program_case import launch_id


def tensor(memory, shape=(4,)):
    return {"kind": "tensor", "memory": memory, "dtype": "float32", "shape": [*shape], "strides": [1], "offset": 0}


def launch(kernel="k", tensors="tensor", settings="config", body="pass", data="a", **fields):
    """It reads `x` and writes `out`. `data` tells its contents from another's."""
    fields.setdefault("arguments", {"x": tensor(0), "out": tensor(1), "n": 4})
    fields.setdefault("memory", [Memory(16, before=f"{data}-x"), Memory(16, before=f"{data}-0", after=f"{data}-out")])
    function = Function(kernel, f"def {kernel}(x, out, n):\n    {body}\n", "k.py", 1, "jit")
    return Launch(kernel, launch_id("4-fp32", tensors, settings), [function], **{"grid": [1], "ran": True} | fields)
