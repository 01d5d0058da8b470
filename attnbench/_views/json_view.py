"""A diff for scripts."""

from __future__ import annotations

import json
from typing import Any

from attnbench._diff.findings import Diff
from attnbench._diff.matrix import matrix
from attnbench._records.messages import plain


def diff_json(diff: Diff) -> str:
    comparisons = [
        {name: getattr(each, name) for name in each.__dataclass_fields__ if name != "findings"}
        for each in diff.comparisons
    ]
    head: dict[str, Any] = {
        "verdict": diff.verdict.text,
        "exit_code": diff.verdict.exit_code,
        "environments": [run.environment for run in diff.runs],
        "comparisons": comparisons,
        "matrix": matrix(diff),
    }
    findings = ",\n".join(json.dumps(plain(finding)) for finding in diff.findings)
    return json.dumps(plain(head), indent=1).removesuffix("\n}") + f',\n "findings": [\n{findings}\n]}}\n'
