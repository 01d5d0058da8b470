"""Interprets small faulty launches and their right twins, and prints what each came to."""

import json
import sys
from pathlib import Path

from attnbench._model.launch import Function, Launch, Memory
from attnbench._triton import modes

modes.start_interpreter("sm90")

from attnbench._worker.programs import interpreting  # noqa: E402

TL = {"tl": {"kind": "import", "module": "triton.language", "name": ""}}


def outcome(body, count, *, dtype="float32", programs=1, seconds=30.0):
    """`x` and `out` have `count` elements. Large ones are left unwritten, and so take no memory."""
    size = count * (4 if dtype == "float32" else 1)
    layout = {"kind": "tensor", "dtype": dtype, "shape": [count], "strides": [1], "offset": 0}
    source = f"def k(x, out):\n    at, program = tl.arange(0, 8), tl.program_id(0)\n    {body}\n"
    function, arguments = Function("k", source, "k.py", 1, "jit", names=TL), {"x": 0, "out": 1}
    arguments = {name: layout | {"memory": index} for name, index in arguments.items()}
    launch = Launch("k", "", [function], arguments, grid=[programs], memory=[Memory(size), Memory(size)])
    inputs = [bytearray(size if size < 1 << 30 else 0) for _ in arguments]
    answer = interpreting.interpret(launch, inputs, Path(sys.argv[1]), seconds)
    notes = [each.template.name for each in answer.notes]
    return answer.fault.status if answer.fault else "limit" if answer.limit else " ".join(notes) or "ok"


LARGE = {"count": 8 << 20, "programs": 1 << 19, "seconds": 0.5}
outcomes = {
    "a store to the last element": outcome("tl.store(out + at, 1.0, at < 5)", 5),
    "a store one past it": outcome("tl.store(out + at, 1.0, at <= 5)", 5),
    "a load one past it": outcome("tl.store(out, tl.sum(tl.load(x + at, at <= 5, 0.0)))", 5),
    "one that is masked afterwards": outcome("tl.store(out, tl.sum(tl.where(at < 5, tl.load(x + at), 0.0)))", 5),
    "an offset that wraps beside another large tensor": outcome(
        "tl.store(out, tl.load(x + (program + 2) * (1 << 30)))", (1 << 31) + (1 << 20), dtype="int8"
    ),
    "too large": outcome("tl.store(out + program * 8 + at, program + 1.0)", **LARGE),
    "too large, and neighbours race": outcome("tl.store(out + program * 7 + at, program + 1.0)", **LARGE),
    "too large, and a racing load is discarded": outcome(
        "mine = out + program * 4 + at; tl.store(mine, tl.load(mine) + 1, at < 4)", **LARGE
    ),
}
print(json.dumps(outcomes))
