"""Regenerates the table of tilings for the GPU at hand: `python benchmarks/tune.py`, where torch and Triton load.

Every candidate is compiled and checked on a small ragged case, in parallel. Those that pass are then taken one at a
time, checked on the full-size case, and timed on it. A candidate that hangs or faults costs only its own process.
"""

from __future__ import annotations

import argparse
import collections
import contextlib
import dataclasses
import functools
import importlib
import json
import multiprocessing
import multiprocessing.connection
import os
import re
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from attnbench._backends._base import Inputs
from attnbench._kernels import tilings
from attnbench._kernels.tilings import Tiling
from attnbench._model.case import Case
from attnbench._model.run import Method
from attnbench._model.toolchain import Platform
from attnbench._worker.device import Gpu
from attnbench._worker.timers import take_round

KERNELS = {
    "triton": ("forward", "dq", "dkdv", "decode"),
    "triton_tma": ("forward", "dq", "dkdv"),
    "gluon": ("forward", "backward", "decode"),
}
# Of the worst row, relative to its own size plus the typical row's. A right causal dQ in bf16 reaches half of this.
MAX_ERROR = 0.15


class Trial(NamedTuple):
    backend: str
    kernel: str
    case: Case
    tiling: Tiling


def full_case(kernel: str, head_dim: int, causal: bool) -> Case:
    if kernel == "decode":
        return Case(8, 32, 1, head_dim, "bf16", "fwd", causal, kv_len=16384, kv_heads=8)
    return Case(3, 2048 // head_dim, 6144, head_dim, "bf16", "fwd" if kernel == "forward" else "bwd", causal)


def short_case(case: Case) -> Case:
    return dataclasses.replace(case, batch=16, seq_len=tilings.SHORT // 2, kv_len=tilings.SHORT // 2)


def small_case(case: Case) -> Case:
    """It compiles to the same binary, and ends inside a block."""
    group = case.heads // case.kv_heads
    return dataclasses.replace(case, heads=2 * group, kv_heads=2, seq_len=min(case.seq_len, 601), kv_len=777)


def this_platform() -> Platform:
    return Gpu("cuda").platform


def load(name: str) -> Any:
    backend = importlib.import_module(f"attnbench._backends.{name}").BACKEND()
    backend.load(this_platform())
    return backend


def try_tilings(name: str, head_dims: Sequence[int]) -> dict[str, Any]:
    """What there is to try for one backend. It opens the GPU, which the parent of forked processes may not."""
    import triton

    backend, platform = load(name), this_platform()
    usable = platform.kind in backend.platforms and (not platform.sm or platform.sm >= backend.min_sm)
    cases = [
        (kernel, full_case(kernel, d, causal))
        for kernel in KERNELS[name]
        for d in head_dims
        for causal in (False, True)
    ]
    if name == "gluon":
        cases += [(kernel, short_case(case)) for kernel, case in cases if kernel == "forward"]
    trials = [
        Trial(name, kernel, case, tiling)
        for kernel, case in cases
        if usable and not backend.refusal(case, platform) and not (kernel == "decode" and case.causal)
        for tiling in tilings.candidates(name, kernel, platform.arch, case)
    ]
    return {"arch": platform.arch, "gpu": torch.cuda.get_device_name(), "triton": triton.__version__, "trials": trials}


@functools.lru_cache(maxsize=1)
def known_answers(case: Case) -> tuple[Inputs, torch.Tensor, list[torch.Tensor]]:
    """Inputs, a gradient for the output, and in fp32 the output and, for a backward case, the three gradients."""
    by_queries = (case.batch, case.heads, case.seq_len, case.head_dim)
    by_keys = (case.batch, case.kv_heads, case.kv_len, case.head_dim)
    shapes = by_queries, by_keys, by_keys, by_queries
    q, k, v, dout = (torch.randn(shape, device="cuda", dtype=torch.bfloat16) for shape in shapes)
    hidden = torch.ones(case.seq_len, case.kv_len, dtype=torch.bool, device="cuda")
    hidden = hidden.triu(case.kv_len - case.seq_len + 1) & bool(case.causal)
    heads = []
    for *head, head_dout in zip(*(x.view(case.batch * case.kv_heads, -1, *x.shape[2:]) for x in (q, k, v, dout))):  # noqa: B905
        exact = [x.float().requires_grad_(case.backward) for x in head]
        out = (exact[0] * case.softmax_scale @ exact[1].mT).masked_fill(hidden, -torch.inf).softmax(-1) @ exact[2]
        heads.append([out.detach(), *(torch.autograd.grad(out, exact, head_dout.float()) if case.backward else ())])
    inputs = Inputs(*(x.requires_grad_(case.backward) for x in (q, k, v)))
    return inputs, dout, [torch.cat(parts) for parts in zip(*heads, strict=True)]


def check(trial: Trial) -> Callable[[], Any]:
    """Raises unless the trial's results are right, and returns the very call that gave them."""
    inputs, dout, expected = known_answers(trial.case)
    backend = load(trial.backend)
    backend.tilings = {trial.kernel: trial.tiling}
    call: Callable[[], Any] = backend.bind(trial.case, inputs)
    results = [call().out]
    if trial.case.backward:
        call = functools.partial(
            torch.autograd.grad, results[0], (inputs.q, inputs.k, inputs.v), dout, retain_graph=True
        )
        results += call()
    for name, result, exact in zip(("out", "dq", "dk", "dv"), results, expected, strict=False):
        sizes = exact.norm(dim=-1)
        error = float(((result.detach().reshape(exact.shape) - exact).norm(dim=-1) / (sizes + sizes.mean())).max())
        result.data.fill_(torch.nan)  # or the next trial could inherit this memory, with the right answer in it
        if not error < MAX_ERROR:
            raise ArithmeticError(f"wrong {name}: error {error:.2g}")
    if trial.case.backward:
        results[0].data.copy_(expected[0].view_as(dout))  # the timed call reads the output
    return call


def screen(trial: Trial) -> float:
    check(trial._replace(case=small_case(trial.case)))
    return 0.0


def measure(trial: Trial) -> float:
    """Milliseconds for the whole pass."""
    return take_round(check(trial), Gpu("cuda"), Method()).typical_us / 1000


def _serve(function: Callable[[Any], Any], pipe: Any) -> None:
    while True:
        job = pipe.recv()
        try:
            pipe.send(function(job))
        except Exception as error:  # noqa: BLE001 - whatever a candidate raises, it only loses
            pipe.send(f"{type(error).__name__}: {str(error).strip()[-200:]}")


def isolated(
    function: Callable[[Any], Any], jobs: Sequence[Any], width: int, timeout: float
) -> Iterator[tuple[Any, Any]]:
    """Each job with its result, or with a string that says why it has none. A process that failed is replaced."""
    context = multiprocessing.get_context("fork")
    waiting = collections.deque(jobs)
    idle: list[tuple[Any, Any]] = []
    busy: dict[Any, tuple[Any, Any, float]] = {}
    while waiting or busy:
        while waiting and len(busy) < width:
            if not idle:
                ours, theirs = context.Pipe()
                idle.append((ours, context.Process(target=_serve, args=(function, theirs), daemon=True)))
                idle[0][1].start()
                theirs.close()
            pipe, process = idle.pop()
            pipe.send(waiting[0])
            busy[pipe] = process, waiting.popleft(), time.monotonic() + timeout
        answered = multiprocessing.connection.wait(list(busy), 0.2)
        for pipe in [pipe for pipe in busy if pipe in answered or busy[pipe][2] < time.monotonic()]:
            process, job, _ = busy.pop(pipe)
            result = "crashed" if pipe in answered else "timed out"
            with contextlib.suppress(EOFError):
                result = pipe.recv() if pipe in answered else result
            if isinstance(result, str):
                process.kill()
            else:
                idle.append((pipe, process))
            yield job, result
    for _, process in idle:
        process.kill()
        process.join()


def race(trials: Sequence[Trial], timeout: float) -> dict[str, Tiling]:
    """The fastest right tiling under each key of the table."""
    passed = set()
    for trial, result in isolated(screen, trials, len(os.sched_getaffinity(0)), timeout):
        if isinstance(result, str):
            report(trial, result)
        else:
            passed.add(trial)
    by_case = sorted((trial for trial in trials if trial in passed), key=lambda trial: trial.case.id)
    times = collections.defaultdict(list)
    for trial, result in isolated(measure, by_case, 1, timeout):
        if isinstance(result, str):
            report(trial, result)
        else:
            report(trial, f"{result:.3f} ms, {trial.case.flops / result / 1e9:.0f} TFLOP/s")
            times[tilings.table_key(trial.backend, trial.kernel, trial.case)].append((result, trial.tiling))
    return {key: min(entries)[1] for key, entries in times.items()}


def report(trial: Trial, outcome: str) -> None:
    print(f"{tilings.table_key(trial.backend, trial.kernel, trial.case)} {list(trial.tiling)}: {outcome}", flush=True)


def save(path: Path, found: dict[str, Any], winners: dict[str, Tiling]) -> None:
    """What was not tuned this time stays as it is. One tiling on each line, so that a change reads well."""
    table = json.loads(tilings.TABLE.read_text())
    merged = {**table.get(found["arch"], {}).get("tilings", {}), **winners}
    table[found["arch"]] = {"gpu": found["gpu"], "triton": found["triton"], "tilings": dict(sorted(merged.items()))}
    text = re.sub(r"\[[^]]*]", lambda match: json.dumps(json.loads(match[0])), json.dumps(table, indent=2))
    path.write_text(text + "\n")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", nargs="+", choices=KERNELS, default=list(KERNELS))
    parser.add_argument("--head-dim", nargs="+", type=int, choices=(64, 128, 256), default=[64, 128, 256])
    parser.add_argument("--timeout", type=float, default=60, help="seconds for one candidate")
    parser.add_argument("--out", type=Path, default=tilings.TABLE, help="default: the table in the package")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Attempting to run cuBLAS")  # from autograd's thread, in every process

    tried = dict(
        isolated(lambda name: try_tilings(name, options.head_dim), options.backend, len(KERNELS), options.timeout)
    )
    for name in [name for name, found in tried.items() if isinstance(found, str)]:
        print(f"{name} cannot be tuned here: {tried.pop(name)}", file=sys.stderr)
    winners = race([trial for found in tried.values() for trial in found["trials"]], options.timeout)
    if not winners:
        print("Nothing was tuned.", file=sys.stderr)
        return 3
    save(options.out, next(iter(tried.values())), winners)
    return 0


if __name__ == "__main__":
    sys.exit(main())
