"""What each compiler pass leaves of a kernel's hot loop, from what MLIR_ENABLE_DUMP prints. Standard library only."""

from __future__ import annotations

import difflib
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

from attnbench._triton.inspection.artifact import LOOP
from attnbench._triton.sources import TRITON_FILE

FRONT_END = "the front end"  # what comes before the first pass

_HEADER = re.compile(r"(?m)^// -+// IR Dump Before (\S+?):? .*")
_OP = re.compile(r'\s*(?:%[^=]*= )?"?([a-z_]+\.[\w.]+)')
_ALIAS = re.compile(r"(?m)^(#loc\d*) = (.*)")
_PLACE = re.compile(r'"([^"]+)":(\d+):\d+|(#loc\d*)')
_DOT = re.compile(r"dot|mma")
_OLD_DIALECTS = {"triton_gpu": "ttg", "triton_nvidia_gpu": "ttng"}
# They cost no instruction, and releases place them differently.
_FREE = re.compile(r"scf\.|arith\.constant|tt\.(splat|broadcast|expand_dims|make_range|\w+\.return)|ttg\.memdesc_")
_ON_TENSORS_ONLY = ("arith.", "math.", "tt.addptr")


@dataclass(frozen=True)
class Snapshot:
    after: str  # the pass
    ops: list[tuple[str, str]]  # of the hot loop, each with its `file.py:LINE`


@dataclass(frozen=True)
class Divergence:
    after: str
    ops: dict[str, tuple[int, int]]  # those that differ from there on: how many each side has at the end
    places: list[str]


def snapshots(dump: str) -> list[Snapshot]:
    """As long as the IR has loops, which is up to its lowering to LLVM."""
    _, *parts = _HEADER.split(dump)
    names, modules = [FRONT_END, *parts[::2]], parts[1::2]
    looped = itertools.takewhile(lambda each: LOOP.search(each[1]), zip(names, modules, strict=False))
    return [Snapshot(name, _hot_loop(module)) for name, module in looped]


def divergence(good: Sequence[Snapshot], bad: Sequence[Snapshot]) -> Divergence | None:
    """Differences that a later pass undoes do not count, nor do ops that the bad side saves, if it adds others."""
    if not (good and bad):
        return None
    was, now = _counts(good[-1]), _counts(bad[-1])
    lasting = {op: (was[op], now[op]) for op in sorted(was | now) if was[op] != now[op]}
    lasting = {op: counts for op, counts in lasting.items() if now[op] > was[op]} or lasting
    if not lasting:
        return None
    matcher = difflib.SequenceMatcher(None, [each.after for each in good], [each.after for each in bad], autojunk=False)
    pairs = [(i + step, j + step) for i, j, size in matcher.get_matching_blocks() for step in range(size)]
    pairs.append((len(good) - 1, len(bad) - 1))
    first, ops = len(pairs) - 1, set(lasting)
    while first and (still := {op for op in ops if _differs(op, good[pairs[first - 1][0]], bad[pairs[first - 1][1]])}):
        first, ops = first - 1, still
    after = _acting(ops, good, bad, pairs[first - 1], pairs[first]) if first else FRONT_END
    old, new = (Counter(each for each in side[-1].ops if each[0] in ops) for side in (good, bad))
    places = sorted({place for _, place in new - old or old - new if place}, key=lambda each: (len(each), each))
    return Divergence(after, {op: lasting[op] for op in sorted(ops)}, places)


def _acting(
    ops: set[str], good: Sequence[Snapshot], bad: Sequence[Snapshot], same: tuple[int, int], other: tuple[int, int]
) -> str:
    """Between two passes that both sides have, either may have some of its own."""
    for side, start, end in ((bad, same[1], other[1]), (good, same[0], other[0])):
        for before, after in itertools.pairwise(side[start : end + 1]):
            if any(_differs(op, before, after) for op in ops):
                return after.after
    return bad[other[1]].after


def _differs(op: str, one: Snapshot, other: Snapshot) -> bool:
    return _counts(one)[op] != _counts(other)[op]


def _counts(snapshot: Snapshot) -> Counter[str]:
    return Counter(op for op, _ in snapshot.ops)


def _hot_loop(module: str) -> list[tuple[str, str]]:
    """Chosen as `loops.hot_loop` does."""
    lines, aliases = module.splitlines(), dict(_ALIAS.findall(module))
    ops = {number: op for number, line in enumerate(lines) if (op := _op_of(line))}
    bodies = [_body(lines, number) for number, line in enumerate(lines) if LOOP.search(line)]
    dots = {body: sum(bool(_DOT.search(ops.get(number, ""))) for number in body) for body in bodies}
    heavy = [body for body in bodies if dots[body]]
    innermost = [body for body in heavy if not any(other.start in body[1:] for other in heavy)]
    body = max(innermost, key=lambda each: (dots[each], -len(each))) if innermost else max(bodies, key=len)
    return [(ops[number], _place(lines[number].partition(" loc(")[2], aliases)) for number in body if number in ops]


def _op_of(line: str) -> str:
    if not (found := _OP.match(line)):
        return ""
    dialect, _, name = found[1].partition(".")
    op = f"{_OLD_DIALECTS.get(dialect, dialect)}.{name}"
    return "" if _FREE.match(op) or (op.startswith(_ON_TENSORS_ONLY) and "tensor<" not in line) else op


def _body(lines: Sequence[str], start: int) -> range:
    closing = re.compile(rf" {{{len(lines[start]) - len(lines[start].lstrip())}}}\}}(?! do)")
    return range(start, next((end for end in range(start, len(lines)) if closing.match(lines[end])), len(lines)))


def _place(location: str, aliases: dict[str, str]) -> str:
    """The innermost of a call stack that is not in Triton's own library."""
    for file, line, alias in _PLACE.findall(location):
        if alias and (found := _place(aliases.get(alias, ""), aliases)):
            return found
        if file and not TRITON_FILE.search(file):
            return f"{PurePath(file).name}:{line}"
    return ""
