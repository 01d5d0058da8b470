"""An explanation in every format: the diff, and a section for each group of regressions."""

from __future__ import annotations

import difflib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from attnbench._bisect import wording
from attnbench._bisect.records import Component, Mark
from attnbench._compare import codegen
from attnbench._compare.expectations import Expectation
from attnbench._compare.findings import Finding
from attnbench._explain.records import Checked, Explained, Explanation, Figure, KernelCode, KernelTime, Proof, Remedy
from attnbench._model.message import Message
from attnbench._report import blocks, reports
from attnbench._report.bisection import steps_table
from attnbench._report.blocks import Notes, Row, Section, Table
from attnbench._text import counted, microseconds
from attnbench._triton.inspection import loops, passes

_CHECKS = {
    Checked.OUTPUTS: "its outputs agree",
    Checked.CELL: "the cell passes its checks",
    Checked.COMPILED: "it compiles and fits, and was not run",
}
_LATER_STAGES = {codegen.MACHINE_CODE: "ptxas, which got the same PTX", "llir": "the lowering to LLVM, LLVM or ptxas"}
_MOST_LISTED = 6


@dataclass
class ExplainedFinding(Finding):
    """As JSON has it. The cells of a group share what was found for `explained_case`."""

    explained_case: str | None = None
    component: Component | None = None
    shares: dict[str, float] = field(default_factory=dict)
    kernel: str | None = None
    kernel_times: list[KernelTime] = field(default_factory=list)
    changes: list[Figure] = field(default_factory=list)
    first_pass: passes.Divergence | None = None
    remedies: list[Remedy] = field(default_factory=list)
    tried: list[str] = field(default_factory=list)
    advice: str | None = None
    reproducer: str | None = None
    notes: list[str] = field(default_factory=list)


def report(explained: Explained, form: str, known: Sequence[Expectation]) -> reports.Report:
    by_finding = {id(finding): each for each in explained.explanations for finding in each.findings}
    [comparison] = explained.diff.comparisons
    # The other formats have no place for a section, so there its sentences are the finding's evidence.
    has_sections = form in ("table", "markdown", "html")
    findings = [_explained(each, by_finding.get(id(each)), has_sections) for each in comparison.findings]
    comparison = replace(comparison, findings=findings, notes=[*comparison.notes, *explained.notes])
    shown = reports.of_diff(replace(explained.diff, comparisons=[comparison]), known, hint=False)
    shown.sections += [
        _section(each, explained.diff.labels, loops_too=form == "html") for each in explained.explanations
    ]
    return shown


def _explained(finding: Finding, found: Explanation | None, has_sections: bool) -> Finding:
    if not found:
        return ExplainedFinding(**vars(finding))
    account = [] if has_sections else [Message(f"{question}: {answer}") for question, answer in answers(found)]
    account += [] if has_sections else found.notes
    return ExplainedFinding(
        **vars(replace(finding, evidence=account, suspect="" if has_sections else who(found.proof))),
        explained_case=found.findings[0].case.id,
        component=found.proof.component,
        shares=found.proof.shares,
        kernel=found.kernel or None,
        kernel_times=found.times,
        changes=[figure for code in found.code for figure in code.figures if figure.worse],
        first_pass=next((code.first_pass for code in found.code[:1]), None),
        remedies=found.remedies,
        tried=found.tried,
        advice=found.advice or None,
        reproducer=found.reproducer.path if found.reproducer else None,
        notes=list(found.notes),
    )


def _section(found: Explanation, labels: Sequence[str], *, loops_too: bool) -> Section:
    rows = itertools.groupby(answers(found), lambda pair: pair[0])
    summary = [Row(["" if at else name, text]) for name, texts in rows for at, (_, text) in enumerate(texts)]
    others = f"It stands for {counted(len(found.findings), 'cell')}." if found.findings[1:] else ""
    section = Section(f"Why {wording.followed(found.findings[0])}", others, environment=labels[1])
    section.blocks += [Table(["question", "answer"], summary, left=2), Notes(found.notes), *tables(found, labels)]
    if loops_too:
        section.blocks += [_side_by_side(code, labels) for code in found.code if code.loops and all(code.loops)]
    return section


def tables(found: Explanation, labels: Sequence[str]) -> list[Table]:
    headers = ["time of", "launches", *labels, "change", "of the slowdown"]
    times = Table(headers, [_time_row(each) for each in found.times if each.slower])
    return [steps_table(found.proof.steps), times, *(_figures(code, labels) for code in found.code)]


def answers(found: Explanation) -> Iterator[tuple[str, str]]:
    yield "Who", who(found.proof)
    yield from (("Where", text) for text in _where(found))
    yield from (("What to do", text) for text in _what_to_do(found))
    if made := found.reproducer:
        needs = "It needs the GPU" if made.needs_gpu else "It needs no GPU"
        needs += ", and the .zip beside it, which holds the launch's real tensors" if made.tensors else ""
        yield "Reproducer", f"{made.path}, at {made.case}, exits with 0 on the good side and 1 on the bad. {needs}."


def who(proof: Proof) -> str:
    cleared = " The machine code is the same on both sides, which clears the compiler." * proof.same_code
    shares = ", ".join(f"{Component(name).noun} {round(100 * share)}%" for name, share in proof.shares.items())
    shares = shares and f" Shares of the slowdown: {shares}."
    if proof.stopped:
        return "Not proved: the swaps were not finished."
    if proof.unsteady:
        return f"Not proved: {wording.unsteady(proof.unsteady)}"
    if not proof.component:
        why = (
            "no component brings it alone"
            if proof.steps
            else "Triton, ptxas, torch, NumPy and the kernel cannot be told apart"
        )
        return f"Not proved: {why}.{shares}{cleared}"
    how = "it brings the finding to the good side" if proof.host is Mark.GOOD else "the bad side is fixed without it"
    before, after = map(wording.short, proof.versions)
    return f"{proof.component.noun} {before} -> {after} (proved: {how}).{shares}{cleared}"


def _where(found: Explanation) -> Iterator[str]:
    if found.kernel and not found.code:
        yield f"In the launch of {found.kernel}."
    for code in found.code:
        worse = [f"{each.name} {each.before} -> {each.after}" for each in code.figures if each.worse]
        yield (
            f"In {code.kernel}: {'; '.join(worse)}."
            if worse
            else f"In {code.kernel}. No figure of its code explains it."
        )
        if first := code.first_pass:
            ops = ", ".join(f"{op} {was} -> {now}" for op, (was, now) in list(first.ops.items())[:_MOST_LISTED])
            yield f"Its hot loop first differs after {first.after}: {ops}."
            yield from (f"{place}  {line}" for place, line in list(code.source.items())[:_MOST_LISTED])
        elif code.later_stage:
            stage = _LATER_STAGES[code.later_stage]
            yield f"After Triton's passes its hot loop has the same ops, layouts aside. It differs after {stage}."
        if code.loops and not all(code.loops):
            yield "Its machine code has no loop, or no nvdisasm here reads it."
    if steady := [each.kernel for each in found.times if not each.slower]:
        yield f"Not shown to be slower: {', '.join(dict.fromkeys(steady))}."


def _what_to_do(found: Explanation) -> Iterator[str]:
    yield from (_remedy(each, interpreted=bool(found.findings[0].target)) for each in found.remedies)
    if found.advice:
        yield f"{found.advice} (This was not tried.)"
    if found.tried and not found.remedies:
        yield f"None of these helps and passes the checks: {'; '.join(found.tried)}."


def _remedy(remedy: Remedy, *, interpreted: bool) -> str:
    changes = {"the bad side": remedy.against_bad, "the good side": remedy.against_good}
    facts = [f"time {change} against {side}" for side, change in changes.items() if change]
    check = _CHECKS[remedy.checked] + " with no GPU" * (interpreted and remedy.checked is not Checked.COMPILED)
    facts += [check, *(f"but {loss.part('reason')}" for loss in remedy.losses)]
    where = f"in {remedy.kernel}" if remedy.kernel else "by TRITON_PTXAS_PATH and TRITON_PTXAS_BLACKWELL_PATH"
    return f"{remedy.setting}, {where}: {'; '.join(facts)}."


def _time_row(time: KernelTime) -> Row:
    times = map(microseconds, (time.change.before_us, time.change.after_us))
    return Row([time.kernel, str(time.launches), *times, f"{time.change.ratio - 1:+.1%}", f"{time.share:.0%}"])


def _figures(code: KernelCode, labels: Sequence[str]) -> Table:
    rows = [Row([x.name, x.before, x.after, blocks.Mark("worse", "bad") if x.worse else ""]) for x in code.figures]
    return Table([code.kernel, *labels, "moved"], rows).without_empty_columns()


def _side_by_side(code: KernelCode, labels: Sequence[str]) -> Table:
    """Aligned by opcode, since no two compilations number their registers alike."""
    assert code.loops
    good, bad = code.loops
    matcher = difflib.SequenceMatcher(None, [*map(loops.opcode, good)], [*map(loops.opcode, bad)], autojunk=False)
    rows = []
    for tag, start, end, other_start, other_end in matcher.get_opcodes():
        for old, new in itertools.zip_longest(good[start:end], bad[other_start:other_end], fillvalue=""):
            rows.append(Row([old, new] if tag == "equal" else [blocks.Mark(old, "good"), blocks.Mark(new, "bad")]))
    return Table([f"the hot loop of {code.kernel}, {labels[0]}", labels[1]], rows, left=2)
