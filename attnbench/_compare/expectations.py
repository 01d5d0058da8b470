"""Known failures: they still run, fail no CI job, and are announced when they are fixed."""

from __future__ import annotations

import fnmatch
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from attnbench._compare.findings import REGRESSIONS, Kind
from attnbench._errors import InputError, suggestion
from attnbench._files import read_text
from attnbench._model import migration
from attnbench._model.message import Message
from attnbench._model.result import Result, Status
from attnbench._model.toolchain import Fingerprint
from attnbench._parsing import check_keys, parse_toml, parse_version, placed, take_blocks, take_format

FORMAT = 1
_PATTERNS = ("backend", "case", "target", "cause")
_VERSIONED = ("triton", "torch", "ptxas", "cuda")
_KEYS = (*_PATTERNS, *_VERSIONED, "kind", "reason")


@dataclass(frozen=True)
class Expectation:
    reason: str
    backend: str
    case: str
    target: str
    cause: str  # text that the cause must hold, so that another failure of the same cell is not excused
    kind: Kind
    versions: Mapping[str, SpecifierSet]

    def covers(self, result: Result, seen: Fingerprint) -> bool:
        names = ((result.backend, self.backend), (result.case.id, self.case), (result.target or seen.arch, self.target))
        in_range = (_within(getattr(seen, part), wanted) for part, wanted in self.versions.items())
        # A test's id has brackets, which as a pattern would not match themselves.
        return all(name == pattern or fnmatch.fnmatchcase(name, pattern) for name, pattern in names) and all(in_range)


def excuse(
    known: Sequence[Expectation], kind: Kind, causes: Sequence[Message], result: Result, seen: Fingerprint
) -> str:
    """The reason for which this was expected, or an empty string."""
    for each in (each for each in known if each.kind is kind and each.covers(result, seen)):
        if each.cause in "; ".join(causes) or each.cause in "; ".join(map(migration.first_wording, causes)):
            return each.reason
    return ""


def shipped_excuse(result: Result) -> str:
    """The same from the known failures that attnbench ships: wrong results of other projects' kernels."""
    case = result.case
    if result.backend != "cudnn" or result.status is not Status.WRONG or result.launches:
        return ""
    if any(queries and not keys for queries, keys in zip(case.q_lens, case.kv_lens, strict=True)):
        return "cuDNN writes no output for a packed sequence without keys (seen in 9.19)"
    if case.varlen and case.strided and case.backward:
        return "cuDNN's gradients are wrong for packed sequences with gaps between their rows (seen in 9.19)"
    return ""


def fixed(known: Sequence[Expectation], results: Sequence[Result], seen: Fingerprint) -> list[str]:
    """A note for each known failure that names cells which now pass."""
    notes = []
    for each in (each for each in known if each.kind is Kind.BROKE):
        ran = [result for result in results if not result.status.skipped and each.covers(result, seen)]
        if passing := sum(not result.status.failed for result in ran):
            advice = "Remove it, or end its version range." if passing == len(ran) else "Narrow it."
            notes.append(f'The known failure "{each.reason}" is fixed in {passing} of its {len(ran)} cells. {advice}')
    return notes


def read_expectations(path: Path) -> list[Expectation]:
    document = parse_toml(read_text(path), str(path))
    take_format(document, FORMAT, str(path))
    with placed(f"{path}: "):
        entries = take_blocks(document, "known") or []
    if document:
        raise InputError(f"{path}: unknown key {min(document)!r}. Each entry starts with the line [[known]].")
    return [_expectation(entry, f"{path}, entry {number}") for number, entry in enumerate(entries, 1)]


def _expectation(entry: dict[str, Any], place: str) -> Expectation:
    check_keys(entry, dict.fromkeys(_KEYS, str), place)
    for key in ("backend", "reason"):
        if not entry.get(key, "").strip():
            raise InputError(f'{place} has no {key}. Add a line: {key} = "..."')
    kinds = {kind.value: kind for kind in REGRESSIONS}
    if (kind := entry.get("kind", "broke")) not in kinds:
        raise InputError(f"{place}: unknown kind {kind!r}. {suggestion(kind, kinds)}")
    versions = {part: _range(entry[part], f"{place}: {part}") for part in _VERSIONED if part in entry}
    patterns = {key: entry.get(key, "*") for key in ("backend", "case", "target")}
    return Expectation(entry["reason"], **patterns, cause=entry.get("cause", ""), kind=kinds[kind], versions=versions)


def _range(text: str, place: str) -> SpecifierSet:
    try:
        return SpecifierSet(f"=={text.strip()}.*" if text.strip()[:1] not in tuple("<>=!~") else text)
    except InvalidSpecifier:
        raise InputError(f'{place} = {text!r} is no version range. Write one such as ">=3.4,<3.9" or "3.9".') from None


def _within(text: str, wanted: SpecifierSet) -> bool:
    version = parse_version(text)
    return version is not None and wanted.contains(version.base_version)
