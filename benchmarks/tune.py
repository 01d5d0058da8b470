"""Regenerates the table of tilings for the GPU at hand: `python benchmarks/tune.py`, where torch and Triton load.

Every candidate is compiled and checked on a small ragged case, in parallel. One that hangs or faults costs only its own
process. Those that pass are then checked on the full-size case, and timed on it, one at a time.
"""

from __future__ import annotations

import argparse
import collections
import contextlib
import dataclasses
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

from attnbench._kernels import tilings
from attnbench._kernels.tilings import Tiling
from attnbench._model.case import Case
from attnbench._model.run import Method
from attnbench._model.toolchain import Platform
from attnbench._suites.suites import SUITES
from attnbench._worker import accuracy
from attnbench._worker.device import Cpu, Gpu
from attnbench._worker.reference import all_pieces
from attnbench._worker.timers import take_round
from attnbench._worker.trial import Trial

KERNELS = {
    "triton": ("forward", "dq", "dkdv", "decode"),
    "triton_tma": ("forward", "dq", "dkdv", "decode"),
    "gluon": ("forward", "backward", "decode"),
}
HEAD_DIMS = (64, 128, 256, 512)


class Race(NamedTuple):
    backend: str
    kernel: str
    case: Case
    tilings: tuple[Tiling, ...]

    @property
    def key(self) -> str:
        return tilings.table_key(self.backend, self.kernel, self.case)


def full_cases(kernel: str) -> Iterator[Case]:
    """The first that has a key of the table stands for it."""
    for size in HEAD_DIMS:
        if kernel == "decode":
            yield Case(8, 32, 1, size, "bf16", kv_len=16384, kv_heads=8)
            continue
        for batch, length in ((3, 6144), (16, tilings.SHORT)):
            for causal in (False, True):
                yield Case(batch, 2048 // size, length, size, "bf16", "fwd" if kernel == "forward" else "bwd", causal)
    for case in [*SUITES["serving"](True), *SUITES["models"](True)]:
        if not case.backward and kernel == ("decode" if case.seq_len <= tilings.MAX_DECODE_QUERIES else "forward"):
            yield case


def small_case(case: Case) -> Case:
    """It mostly compiles to the same binary, and ends inside a block."""
    heads = {"heads": 2 * case.heads // case.kv_heads, "kv_heads": 2}
    queries = min(case.seq_len, 601)
    lengths: dict[str, Any] = {"q_lens": case.q_lens and (queries, 3), "kv_lens": case.kv_lens and (777, 70)}
    return dataclasses.replace(case, batch=2, seq_len=queries, kv_len=777, **heads, **lengths)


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
    races: dict[str, Race] = {}
    for kernel in KERNELS[name]:
        for case in full_cases(kernel):
            if (
                usable
                and not backend.refusal(case, platform)
                and tilings.size_class(case) in map(HEAD_DIMS.index, head_dims)
            ):
                race = Race(name, kernel, case, tilings.candidates(name, kernel, platform.arch, case))
                races.setdefault(race.key, race)
    found = {"arch": platform.arch, "gpu": torch.cuda.get_device_name(), "triton": triton.__version__}
    return {**found, "races": list(races.values())}


def measure(race: Race, *, timed: bool = True) -> list[float | str]:
    """For each tiling, the microseconds of the whole pass, or what is wrong with its results on any head."""
    device, backend = Gpu("cuda"), load(race.backend)
    in_use: dict[str, Tiling] = {}
    backend.tilings = in_use
    trial = Trial(backend, race.case, device.torch)
    trial.fill(0)
    calls = []
    for tiling in race.tilings:
        in_use[race.kernel] = tiling
        with Cpu().poisoned(0):  # or one could inherit memory that holds the right answer
            calls.append(trial.evaluate())
    errors = accuracy.measure(trial, calls, all_pieces(race.case, device.chunk_elements), device, 1.0, {})
    outcomes: list[float | str] = []
    for tiling, results, error in zip(race.tilings, calls, errors, strict=True):
        in_use[race.kernel] = tiling
        fault = "NaN" if any(tensor.isnan().any() for tensor in results.values()) else accuracy.violation(error)
        if fault:
            outcomes.append(str(fault))
        else:
            outcomes.append(take_round(trial.timed_call(), device, Method()).typical_us if timed else 0.0)
    return outcomes


def screen(race: Race) -> float | str:
    (outcome,) = measure(race._replace(case=small_case(race.case)), timed=False)
    return outcome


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


def fastest(races: Sequence[Race], timeout: float) -> dict[str, Tiling]:
    """The fastest right tiling under each key of the table."""
    alone = [race._replace(tilings=(tiling,)) for race in races for tiling in race.tilings]
    passed: dict[str, tuple[Tiling, ...]] = collections.defaultdict(tuple)
    for race, outcome in isolated(screen, alone, len(os.sched_getaffinity(0)), timeout):
        if isinstance(outcome, str):
            report(race, race.tilings[0], outcome)
        else:
            passed[race.key] += race.tilings
    winners = {}
    finals = [race._replace(tilings=passed[race.key]) for race in races if passed[race.key]]
    for race, answer in isolated(measure, finals, 1, timeout):
        outcomes = dict(
            zip(race.tilings, [answer] * len(race.tilings) if isinstance(answer, str) else answer, strict=True)
        )
        for tiling, outcome in outcomes.items():
            report(race, tiling, outcome if isinstance(outcome, str) else f"{outcome:.1f} us")
        if times := [(outcome, tiling) for tiling, outcome in outcomes.items() if not isinstance(outcome, str)]:
            winners[race.key] = min(times)[1]
    return winners


def report(race: Race, tiling: Tiling, outcome: str) -> None:
    print(f"{race.key} {list(tiling)}: {outcome}", flush=True)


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
    parser.add_argument("--head-dim", nargs="+", type=int, choices=HEAD_DIMS, default=HEAD_DIMS, help="512 is MLA")
    parser.add_argument("--timeout", type=float, default=60, help="seconds for one step")
    parser.add_argument("--out", type=Path, default=tilings.TABLE, help="default: the table in the package")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Attempting to run cuBLAS")  # from autograd's thread, in every process

    tried = dict(
        isolated(lambda name: try_tilings(name, options.head_dim), options.backend, len(KERNELS), options.timeout)
    )
    for name in [name for name, found in tried.items() if isinstance(found, str)]:
        print(f"{name} cannot be tuned here: {tried.pop(name)}", file=sys.stderr)
    winners = fastest([race for found in tried.values() for race in found["races"]], options.timeout)
    if not winners:
        print("Nothing was tuned.", file=sys.stderr)
        return 3
    save(options.out, next(iter(tried.values())), winners)
    return 0


if __name__ == "__main__":
    sys.exit(main())
