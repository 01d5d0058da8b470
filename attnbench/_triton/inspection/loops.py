"""The hot loop of a kernel's machine code, from what nvdisasm prints. Standard library only."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

MATRIX, SPECIAL, OTHER = "matrix", "exp and other special functions", "integer and other"
ASYNC_COPIES, GLOBAL, SPILLS, WAITS, BARRIERS = "asynchronous copies", "global memory", "spills", "waits", "barriers"
# By the start of an opcode. The first that matches counts.
CLASSES = {
    MATRIX: r"[HIQBDO]G?MMA|UTC\w*MMA",
    SPECIAL: r"MUFU",
    "float arithmetic": r"[FD](ADD|MUL|FMA|MNMX|SEL|SET)|H(ADD|MUL|FMA|MNMX|SETP?)2",
    "conversions": r"[FI]2[FI]|PRMT",
    "register moves": r"U?MOV\b|IMAD\.MOV|CS2R|R2UR",
    "shuffles": r"SHFL",
    WAITS: r"(WARPGROUP\.)?DEPBAR|SYNCS\.PHASECHK",
    BARRIERS: r"BAR\b|SYNCS|MEMBAR|FENCE|WARPGROUP|WARPSYNC",
    ASYNC_COPIES: r"LDGSTS|UTMA|UBLKCP",
    GLOBAL: r"(LDG|STG|ATOMG|REDG?)\b",
    "shared and tensor memory": r"(LD|ST)(SM?|TM)\b|ATOMS",
    SPILLS: r"(LD|ST)L\b",
    OTHER: "",
}

_LINE = re.compile(r"(?m)^(\.L\w+):|^\s*/\*[0-9a-f]+\*/\s+(.*?)\s*;")
_PREDICATE = re.compile(r"@!?\w+\s+")
_LABEL = re.compile(r"\.L\w+")
# `BRA.DIV UR4, target` and `BRA !UP0, target` fall through as well.
_ALWAYS_LEAVES = re.compile(r"EXIT$|RET\b|BRX\b|BRA(\.U)?\s+`")


def opcode(instruction: str) -> str:
    return _PREDICATE.sub("", instruction, count=1).partition(" ")[0]


def class_of(instruction: str) -> str:
    return next(name for name, pattern in CLASSES.items() if re.match(pattern, opcode(instruction)))


def counts(loop: Sequence[str]) -> Counter[str]:
    return Counter(map(class_of, loop))


def hot_loop(listing: str) -> list[str]:
    """The innermost loop with the most matrix instructions, or with none of those the longest. Empty if none.

    Of two with as many, the shorter: the other is its masked twin, which runs for a tile or two.
    """
    code, labels = list[str](), {}
    for label, instruction in _LINE.findall(listing):
        if label:
            labels[label] = len(code)
        else:
            code.append(" ".join(instruction.split()))
    matrix = {place for place, instruction in enumerate(code) if class_of(instruction) == MATRIX}
    loops = [loop for loop in _loops(code, labels) if len(loop) > 1]
    heavy = [loop for loop in loops if loop & matrix]
    if innermost := [loop for loop in heavy if not any(other < loop for other in heavy)]:
        chosen = max(innermost, key=lambda loop: (len(loop & matrix), -len(loop)))
    else:
        chosen = max(loops, key=len, default=set())
    return [code[place] for place in sorted(chosen)]


def _loops(code: Sequence[str], labels: dict[str, int]) -> Iterator[set[int]]:
    """A jump backwards need not close a loop: ptxas puts a barrier's retries after the kernel's end."""
    comes_from = defaultdict(list)
    for place, instruction in enumerate(code):
        if not _ALWAYS_LEAVES.match(instruction):
            comes_from[place + 1].append(place)
        if opcode(instruction).startswith(("BRA", "BRX")):
            for label in filter(labels.__contains__, _LABEL.findall(instruction)):
                comes_from[labels[label]].append(place)
    for head in sorted(set(labels.values())):
        ends = [place for place in comes_from[head] if place >= head]
        bodies = [body for end in ends if (body := _body(head, end, comes_from))]
        if bodies:
            yield set().union(*bodies)


def _body(head: int, end: int, comes_from: dict[int, list[int]]) -> set[int]:
    """Empty if `end` can be reached without passing `head`."""
    body, waiting = {head}, [end]
    while waiting:
        if (place := waiting.pop()) not in body:
            if not place:
                return set()
            body.add(place)
            waiting += comes_from[place]
    return body
