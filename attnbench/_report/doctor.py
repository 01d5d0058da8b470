"""What `attnbench doctor` prints."""

from __future__ import annotations

from attnbench._compare import toolchains
from attnbench._model.result import Status
from attnbench._report import phrases
from attnbench._report.page import Page
from attnbench._runner.doctor import Health


def health_text(health: Health, *, colour: bool = False) -> str:
    page, run, seen = Page(colour=colour), health.run, health.run.environment
    page.line(f"{run.name}: {phrases.setting(run)}", "bold")
    parts = [
        ["python", seen.python, ""],
        ["torch", seen.torch, seen.torch_path],
        ["triton", f"{seen.triton} {seen.triton_commit[:12]}".strip(), seen.triton_path],
        ["ptxas", seen.ptxas, seen.ptxas_path],
        *([name, getattr(seen, name), ""] for name in ("cuda", "cudnn", "driver", "numpy")),
        *([f"${name}", "set", value] for name, value in seen.variables.items()),
    ]
    page.table(
        ["part", "version", "from"], ([name, version or "none", place] for name, version, place in parts), left=3
    )
    rows = []
    for result in run.results:
        state = [phrases.depth(result), *result.notes] if result.status is Status.OK else [result.cause]
        words = " ".join(filter(None, [seen.backends.get(result.backend), "; ".join(state) + ".", health.fix(result)]))
        rows.append([result.backend, result.status.value, words])
    page.table(["backend", "status", ""], rows, left=3)
    proved = {where: sum(not why for why in hooks.values()) for where, hooks in health.proofs.items()}
    if any(proved.values()):
        counts = ", ".join(f"{count} for {where}" for where, count in proved.items())
        page.line()
        page.line(f"Hooks into Triton and Inductor that passed their proofs: {counts}.")
    unproved = [
        f"The proofs for {where} stopped at {hook}: {why}."
        for where, hooks in health.proofs.items()
        for hook, why in hooks.items()
        if why
    ]
    page.notes([*unproved, *toolchains.remarks(run, run.name)])
    page.line()
    page.verdict(health.verdict)
    return str(page)
