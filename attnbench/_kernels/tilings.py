"""Which tiling each kernel runs with: tuned ones from tilings.json, and safe ones for whatever it does not list."""

from __future__ import annotations

import functools
import json
from pathlib import Path
from typing import Any, NamedTuple

from attnbench._model.case import Case

TABLE = Path(__file__).with_name("tilings.json")
# No block is longer. Buffers with one entry for each query are padded to a multiple of it.
MAX_BLOCK = 256
# Up to so many queries, `gluon`'s forward pass has tilings of its own: large tiles waste too much at the edges.
SHORT = 2048


class Tiling(NamedTuple):
    block_m: int  # queries
    block_n: int  # keys
    warps: int
    stages: int
    registers: int = 0  # a limit for each thread, on NVIDIA; 0 leaves it to the compiler


def _tilings(*rows: tuple[int, ...]) -> tuple[Tiling, ...]:
    return tuple(Tiling(*row) for row in rows)


# By kernel, for padded head sizes up to 64, of 128 and of 256. They fit the smallest shared memories: gfx942 and sm89.
_SAFE = {
    "forward": _tilings((128, 64, 4, 2), (64, 64, 4, 2), (64, 32, 4, 1)),
    "dq": _tilings((64, 64, 4, 2), (64, 32, 4, 2), (32, 32, 4, 1)),
    "dkdv": _tilings((64, 64, 4, 2), (32, 64, 4, 2), (32, 32, 4, 1)),
    "decode": _tilings((16, 64, 4, 3), (16, 64, 4, 2), (16, 32, 4, 2)),
}
# Exact fp32 products use no matrix unit and are unrolled, so a large tile would take minutes to compile.
_SAFE_FP32 = _tilings((32, 32, 4, 1), (32, 32, 8, 1), (16, 16, 8, 1))

# What the tuner and the autotuner try, in the same three columns. On Hopper the first of each is used
# until the table has a tuned one.
_CANDIDATES = {
    "forward": (
        _tilings((64, 128, 4, 2), (64, 64, 4, 3), (128, 64, 8, 3, 128), (128, 64, 4, 3), (128, 128, 8, 3)),
        _tilings((64, 64, 4, 3), (64, 64, 4, 2), (128, 64, 8, 3), (128, 128, 8, 2), (128, 128, 8, 3)),
        _tilings((128, 64, 8, 2), (64, 32, 4, 2), (128, 32, 8, 3)),
    ),
    "dq": (
        _tilings((64, 64, 4, 3), (128, 64, 8, 3, 128), (64, 128, 4, 2), (128, 64, 4, 3)),
        _tilings((64, 64, 4, 2), (128, 64, 8, 3), (128, 128, 8, 2)),
        _tilings((128, 32, 8, 2), (64, 32, 4, 2)),
    ),
    "dkdv": (
        _tilings((64, 64, 4, 3), (64, 64, 4, 3, 168), (128, 64, 4, 2), (32, 128, 4, 3)),
        _tilings((64, 64, 4, 2), (64, 128, 8, 3), (32, 64, 4, 3)),
        _tilings((64, 64, 8, 2), (32, 64, 8, 2)),
    ),
    "decode": (
        _tilings((16, 64, 4, 3), (16, 128, 4, 3)),
        _tilings((16, 64, 4, 3), (16, 64, 4, 2)),
        _tilings((16, 32, 4, 3), (16, 64, 4, 2)),
    ),
}
# In the forward pass each 64 queries are one consumer, and K and V take a stage each.
_GLUON_CANDIDATES = {
    "forward": (
        _tilings((192, 128, 4, 6), (192, 128, 4, 4), (128, 128, 4, 6)),
        _tilings((128, 128, 4, 4), (128, 128, 4, 5)),
        _tilings((128, 64, 4, 3)),
    ),
    "backward": (
        _tilings((64, 128, 4, 4), (64, 128, 4, 3)),
        _tilings((64, 128, 4, 2), (64, 128, 4, 3)),
        _tilings((64, 64, 4, 2)),
    ),
    "decode": (
        _tilings((64, 128, 4, 3), (64, 64, 4, 4)),
        _tilings((64, 64, 4, 3), (64, 128, 4, 3)),
        _tilings((64, 32, 4, 2), (64, 64, 4, 3)),
    ),
}


def padded_head_dim(case: Case) -> int:
    """A power of two, and no less than the depth of one matrix instruction."""
    return max(1 << (case.head_dim - 1).bit_length(), 32 if case.dtype == "fp8" else 16)


def _size_class(case: Case) -> int:
    return (case.head_dim > 64) + (case.head_dim > 128)


def table_key(family: str, kernel: str, case: Case) -> str:
    short = (family, kernel) == ("gluon", "forward") and case.seq_len <= SHORT
    options = [word for word, holds in (("causal", case.causal), ("short", short)) if holds]
    return " ".join([family, kernel, f"d{64 << _size_class(case)}", *options])


@functools.cache
def _table() -> dict[str, Any]:
    return dict(json.loads(TABLE.read_text()))


def choose(family: str, kernel: str, arch: str, case: Case) -> Tiling:
    if case.dtype == "fp32":
        return _SAFE_FP32[_size_class(case)]
    if case.bias:  # a larger tiling may leave no shared memory for its tiles
        return _SAFE[kernel][_size_class(case)]
    if tuned := _table().get(arch, {}).get("tilings", {}).get(table_key(family, kernel, case)):
        return Tiling(*tuned)
    return candidates(family, kernel, arch, case)[0] if arch == "sm90" else _SAFE[kernel][_size_class(case)]


def candidates(family: str, kernel: str, arch: str, case: Case) -> tuple[Tiling, ...]:
    """What is worth trying. Some may not fit the device."""
    if case.dtype == "fp32":
        return ()
    listed = (_GLUON_CANDIDATES if family == "gluon" else _CANDIDATES)[kernel][_size_class(case)]
    return listed if arch.startswith("sm") else tuple(tiling._replace(registers=0) for tiling in listed)
