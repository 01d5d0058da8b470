"""A reproducer's files: its script, and a report with the fields of Triton's bug template."""

from __future__ import annotations

import itertools
import re
from pathlib import Path

from attnbench._compare.findings import Diff, Kind
from attnbench._explain.records import Explanation
from attnbench._files import write_whole
from attnbench._report import explanation
from attnbench._report.formats.markdown import escaped, fenced, whole_table

# A failed pass prints its cause first and tens of kilobytes of IR after it, and a traceback its cause last.
_FIRST_LINES, _LAST_LINES, _LONGEST_LINE = 10, 40, 400
# GitHub takes 65,536 characters in all.
_LONGEST_SCRIPT = 40_000


def save(found: Explanation, diff: Diff, folder: Path) -> None:
    """Under a name that is free, since an earlier script may have been edited. It sets the reproducer's path."""
    assert found.reproducer
    stem = f"reproduce_{re.sub(r'[^A-Za-z0-9_]', '_', found.reproducer.kernel)[:100]}"
    scripts = (folder / f"{stem}{f'_{number}' if number > 1 else ''}.py" for number in itertools.count(1))
    script = next(each for each in scripts if not any(each.with_suffix(x).exists() for x in (".py", ".md", ".zip")))
    write_whole(script, found.reproducer.script)
    if found.reproducer.tensors:
        script.with_suffix(".zip").write_bytes(found.reproducer.tensors)
    write_whole(script.with_suffix(".md"), _report(found, diff, script.name))
    found.reproducer.path = str(script)


def _report(found: Explanation, diff: Diff, name: str) -> str:
    made, finding = found.reproducer, found.findings[0]
    assert made
    good, bad = (run.environment for run in diff.runs)
    labels = made.toolchains
    cause = f"slower by {finding.change.ratio - 1:.1%}" if finding.change else finding.cause
    title = cause if finding.kind is Kind.CODEGEN else f"{made.kernel}: {cause}"  # a loss names its kernel
    facts = [
        f"- {question}: {escaped(text)}" for question, text in explanation.answers(found) if question != "Reproducer"
    ]
    script = (
        fenced(made.script.splitlines(), "python")
        if len(made.script) <= _LONGEST_SCRIPT
        else f"Attached: {escaped(name)}"
    )
    gpu = (
        f"none needed; compiled for {finding.target}"
        if finding.target
        else f"{bad.device} ({bad.arch}), driver {bad.driver}"
    )
    tensors = f" It reads its tensors from the attached {Path(name).with_suffix('.zip')}." if made.tensors else ""
    environment = [
        f"Triton: {' '.join(filter(None, [bad.triton, bad.triton_commit]))} (fine on {good.triton})",
        f"GPU: {gpu}",
        *(f"{part}: {getattr(bad, part)} (good side: {getattr(good, part)})" for part in ("torch", "python")),
    ]
    paragraphs = [
        f"# {escaped(f'Triton {bad.triton}, {title}')}",
        "### Describe the bug",
        escaped(f"The script below exits with 0 on {labels[0]}, and with 1 on {labels[1]}.{tensors}"),
        "\n".join(facts),
        script,
        *(
            part
            for label, output in zip(labels, made.outputs, strict=True)
            for part in (escaped(f"On {label}:"), fenced(_ends_of(output), "text"))
        ),
        *(whole_table(table) for table in explanation.tables(found, ("good side", "bad side"))[1:] if table.rows),
        "### Environment details",
        "\n".join(f"- {escaped(line)}" for line in environment),
    ]
    return "\n\n".join(paragraphs) + "\n"


def _ends_of(output: str) -> list[str]:
    lines = [line[:_LONGEST_LINE] for line in output.splitlines()]
    return lines if len(lines) <= _FIRST_LINES + _LAST_LINES else [*lines[:_FIRST_LINES], "...", *lines[-_LAST_LINES:]]
