"""Which tiling each kernel runs with: tuned ones from tilings.json, and safe ones for whatever it does not list."""

from __future__ import annotations

import functools
import json
import math
from pathlib import Path
from typing import NamedTuple

from attnbench._model.case import Case

TABLE = Path(__file__).with_name("tilings.json")
# No block is longer. Buffers with one entry for each query are padded to a multiple of it.
MAX_BLOCK = 256
# Up to so many queries, `gluon`'s forward pass has tilings of its own: large tiles waste too much at the edges.
SHORT = 1024
# A sequence with no more queries is decoded.
MAX_DECODE_QUERIES = 16
# A group of so many fills the rows of a wgmma.
_MANY_HEADS = 64
# In decode, the registers of a processor hold so many. They hold one of MLA's.
_MOST_GLUON_PROGRAMS = 4


class Tiling(NamedTuple):
    block_m: int  # queries
    block_n: int  # keys
    warps: int
    stages: int
    registers: int = 0  # a limit for each thread, on NVIDIA; 0 leaves it to the compiler
    programs: int = 0  # in decode, how many the keys are split for on each processor; 0 leaves it to the kernel


def _tilings(*rows: tuple[int, ...]) -> tuple[Tiling, ...]:
    return tuple(Tiling(*row) for row in rows)


# By kernel, for padded head sizes up to 64, of 128, of 256, and MLA's above that.
# They fit the smallest shared memories: gfx942 and sm89.
_SAFE = {
    "forward": _tilings((128, 64, 4, 2), (64, 64, 4, 2), (64, 32, 4, 1), (16, 16, 4, 1)),
    "dq": _tilings((64, 64, 4, 2), (64, 32, 4, 2), (32, 32, 4, 1)),
    "dkdv": _tilings((64, 64, 4, 2), (32, 64, 4, 2), (32, 32, 4, 1)),
    "decode": _tilings((16, 64, 4, 3), (16, 64, 4, 2), (16, 32, 4, 2), (16, 16, 4, 2)),
}
# Exact fp32 products use no matrix unit and are unrolled, so a large tile would take minutes to compile.
_SAFE_FP32 = _tilings((32, 32, 4, 1), (32, 32, 8, 1), (16, 16, 8, 1))

# What the tuner and the autotuner try, in the same columns. On Hopper the first of each is used
# until the table has a tuned one.
_CANDIDATES = {
    "forward": (
        _tilings((64, 128, 4, 2), (64, 64, 4, 3), (128, 64, 8, 3, 128), (128, 64, 4, 3), (128, 128, 8, 3)),
        _tilings((64, 64, 4, 3), (64, 64, 4, 2), (128, 64, 8, 3), (128, 128, 8, 2), (128, 128, 8, 3), (128, 64, 8, 5)),
        _tilings((128, 64, 8, 2), (64, 32, 4, 2), (128, 32, 8, 3), (128, 64, 8, 3)),
        _tilings((32, 32, 4, 2)),  # with 64 queries and 8 warps, Triton 3.1 aborts
    ),
    "dq": (
        _tilings((64, 64, 4, 3), (128, 64, 8, 3, 128), (64, 128, 4, 2), (128, 64, 4, 3)),
        _tilings((64, 64, 4, 2), (128, 64, 8, 3), (128, 128, 8, 2)),
        _tilings((128, 32, 8, 2), (64, 32, 4, 2)),
    ),
    "dkdv": (
        _tilings((64, 64, 4, 3), (64, 64, 4, 3, 168), (128, 64, 4, 2), (32, 128, 4, 3)),
        _tilings((64, 64, 4, 2), (64, 128, 8, 3), (32, 64, 4, 3)),
        _tilings((32, 128, 8, 2), (64, 128, 8, 1), (64, 64, 8, 2)),
    ),
    # Looking up pages takes stages of its own, so five hold as many keys as three do without.
    "decode": (
        _tilings((16, 64, 4, 3), (16, 128, 4, 3, 0, 2), (16, 64, 4, 5), (64, 64, 4, 3, 0, 2)),
        _tilings((16, 64, 4, 2), (16, 64, 4, 3, 0, 2), (16, 32, 4, 5), (16, 64, 2, 5)),
        _tilings((16, 32, 4, 3, 0, 2), (16, 64, 4, 2, 0, 2), (16, 32, 4, 5, 0, 2)),
        _tilings((16, 64, 4, 2, 0, 2), (16, 32, 4, 3), (32, 32, 4, 3, 0, 1)),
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
        _tilings((64, 128, 4, 2), (64, 128, 4, 3), (64, 64, 4, 4)),
        _tilings((64, 64, 4, 2), (64, 64, 4, 4), (64, 128, 4, 2)),
        _tilings((64, 32, 4, 2), (64, 64, 4, 3)),
        _tilings((64, 64, 4, 2), (64, 32, 4, 4)),
    ),
}


def padded(width: int, case: Case) -> int:
    """A power of two, and no less than the depth of one matrix instruction."""
    return max(1 << (width - 1).bit_length(), 32 if case.dtype == "fp8" else 16)


def head_tiles(family: str, case: Case) -> tuple[int, int]:
    """The widths of the two tiles that hold a head of Q or K in the forward pass. The second is mostly 0."""
    whole = padded(case.head_dim, case)
    rest = padded(max(case.head_dim - whole // 2, 1), case)
    # A descriptor has one block shape.
    splits = case.head_dim_v and family != "triton_tma" and rest < whole // 2
    return (whole // 2, rest) if splits else (whole, 0)


def v_in_k(family: str, case: Case) -> bool:
    """Whether the first tile of the keys is the tile of the values."""
    return case.mla and head_tiles(family, case)[0] == padded(case.v_dim, case)


def size_class(case: Case) -> int:
    return sum(max(case.head_dim, case.head_dim_v) > width for width in (64, 128, 256))


def table_key(family: str, kernel: str, case: Case) -> str:
    decodes = kernel == "decode"
    options = {
        "causal": case.causal and not decodes,
        "short": (family, kernel) == ("gluon", "forward") and case.seq_len <= SHORT,
        "many_heads": decodes and case.heads // case.kv_heads >= _MANY_HEADS,
        "narrow_v": case.v_dim <= 128 < case.head_dim,
        "paged": case.page,
        "fp8_kv": case.kv_dtype,
    }
    return " ".join([family, kernel, f"d{64 << size_class(case)}", *filter(options.get, options)])


@functools.cache
def _tuned(arch: str, key: str) -> Tiling | None:
    """Under this key, or else the longest one that has only words of it."""
    listed = json.loads(TABLE.read_text()).get(arch, {}).get("tilings", {})
    nearest = max((each for each in listed if set(each.split()) <= set(key.split())), key=len, default="")
    return Tiling(*listed[nearest]) if nearest else None


def choose(family: str, kernel: str, arch: str, case: Case) -> Tiling:
    if case.dtype == "fp32":
        return _SAFE_FP32[size_class(case)]
    if case.bias:  # a larger tiling may leave no shared memory for its tiles
        return _SAFE[kernel][size_class(case)]
    if tuned := _tuned(arch, table_key(family, kernel, case)):
        return _fitted(tuned, family, case)
    return candidates(family, kernel, arch, case)[0] if arch == "sm90" else _SAFE[kernel][size_class(case)]


def _fitted(tiling: Tiling, family: str, case: Case) -> Tiling:
    """TMA loads from one page at a time. More programs, then more stages, keep as many bytes under way."""
    if family != "gluon" or case.page % tiling.block_n == 0:
        return tiling
    keys = math.gcd(tiling.block_n, case.page)
    programs = 1 if case.mla else min(tiling.block_n // keys, _MOST_GLUON_PROGRAMS)
    return tiling._replace(block_n=keys, stages=tiling.stages * tiling.block_n // keys // programs, programs=programs)


def candidates(family: str, kernel: str, arch: str, case: Case) -> tuple[Tiling, ...]:
    """What is worth trying. Some may not fit the device."""
    if case.dtype == "fp32":
        return ()
    listed = (_GLUON_CANDIDATES if family == "gluon" else _CANDIDATES)[kernel][size_class(case)]
    listed = tuple(_fitted(tiling, family, case) for tiling in listed)
    return listed if arch.startswith("sm") else tuple(tiling._replace(registers=0) for tiling in listed)
