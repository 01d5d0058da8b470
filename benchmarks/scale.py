"""Measures `attnbench diff` on large runs, and `attnbench --help`, against their targets.

    python benchmarks/scale.py [--cells 10000] [--format table] [--repeats 3] [--cpu-time]

The runs are made up, with the size and the mix of real ones. Exits with 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import itertools
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from attnbench._model import storage
from attnbench._model.case import Case
from attnbench._model.result import Accuracy, Check, KernelEvidence, Result, Round, Status
from attnbench._model.run import Run
from attnbench._model.toolchain import Fingerprint
from attnbench._report.formats import FORMATS

DIFF_SECONDS, DIFF_MEGABYTES, HELP_SECONDS = 5.0, 500, 0.3
GROWTH, MOST_COST_GROWTH = 10, 12

BACKENDS = (
    "sdpa_flash",
    "sdpa_cudnn",
    "sdpa_efficient",
    "cudnn",
    "fa2",
    "fa3",
    "flex",
    "triton",
    "triton_tma",
    "gluon",
)
COMPILED = BACKENDS[6:]
ROUNDS, SAMPLES = 3, 30
# The shares of cells that break, and that slow by a tenth, in the second run.
BROKEN, SLOWED = 0.02, 0.05
# ru_maxrss is in bytes on macOS and in kibibytes elsewhere.
RSS_UNIT = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class Cost:
    wall_s: float
    cpu_s: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.wall_s:.2f} s, {self.cpu_s:.2f} s of CPU, {self.megabytes:.0f} MB"


def cases() -> Iterator[Case]:
    for batch in itertools.count(1):
        axes = ((8, 16, 32), range(512, 16385, 512), (64, 128), ("fp16", "bf16"), ("fwd", "bwd"), (False, True))
        yield from (Case(batch, *values) for values in itertools.product(*axes))


def result(backend: str, case: Case, regressing: bool, noise: random.Random) -> Result:
    luck = noise.random() if regressing else 1.0
    if luck < BROKEN:
        reason = f"OutOfResources: out of resource: shared memory, Required: {case.head_dim * 2048}"
        return Result(backend, case, Status.ERROR, reason, "kernel.py:41", f"Traceback:\n{reason}\n" * 10)
    time_us = case.flops / 4e8 * (1.1 if luck < BROKEN + SLOWED else 1) + 5
    rounds = [
        Round([round(time_us * noise.gauss(1, 0.003), 3) for _ in range(SAMPLES)], index, 21.5, 1980, gpu_processes=2)
        for index in range(ROUNDS)
    ]
    error = Accuracy(2.0123e-3, 1.0456e-2, 4.0789e-3, 5.0123e-2, "batch 0, head 3, row 17", 7.8125e-3, 1 << 22)
    return Result(
        backend,
        case,
        Status.OK,
        checks=[Check.EXECUTED, Check.TIMED],
        accuracy=dict.fromkeys(("dq", "dk", "dv") if case.backward else ("out", "lse"), error),
        inputs_hash="5d41402abc4b2a76",
        outputs_hash=f"{noise.getrandbits(64):016x}",
        deterministic=True,
        first_call_s=1.234,
        peak_memory_bytes=case.batch * case.heads * case.seq_len * case.head_dim * 2,
        evidence=[evidence(f"kernel_{index}", noise) for index in range((1 + case.backward) * (backend in COMPILED))],
        rounds=rounds,
    )


def evidence(name: str, noise: random.Random) -> KernelEvidence:
    config = {"num_warps": "8", "num_stages": "3", "BLOCK_M": "128", "BLOCK_N": "64", "CAUSAL": "True"}
    instructions = {"wgmma": 24, "async_copy": 48, "vector_load": 8, "scalar_load": 2, "blocking_load": 0}
    hashes = {stage: f"{noise.getrandbits(64):016x}" for stage in ("ttir", "ttgir", "llir", "ptx")}
    return KernelEvidence(name, config, False, 168, 0, 98304, instructions, [], hashes["ptx"], hashes)


def write_runs(folder: Path, cells: int) -> list[Path]:
    """A line at a time: a child's peak memory starts from its parent's, so this process must stay small."""
    paths = []
    for side, triton in enumerate(("3.6.0", "3.7.0")):
        seen = Fingerprint(torch="2.11.0", triton=triton, platform="cuda", device="GPU", name=f"triton-{triton}")
        noise, pairs = random.Random(side), ((backend, case) for case in cases() for backend in BACKENDS)
        head, tail = storage.run_text(Run(seen, comparison="scale"), ["RESULTS"]).split("RESULTS")
        paths.append(folder / f"{triton}.json")
        with paths[-1].open("w", encoding="utf-8") as file:
            for index, pair in enumerate(itertools.islice(pairs, cells)):
                file.write((",\n" if index else head) + storage.result_line(result(*pair, bool(side), noise)))
            file.write(tail)
    return paths


def cost(arguments: Sequence[str | Path], exit_code: int, repeats: int) -> Cost:
    """The best of each figure."""
    costs = []
    for _ in range(repeats):
        start = time.perf_counter()
        with subprocess.Popen([sys.executable, "-m", "attnbench", *arguments], stdout=subprocess.DEVNULL) as child:
            _, status, usage = os.wait4(child.pid, 0)
            child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode != exit_code:
            sys.exit(f"attnbench {arguments[0]} ended with {child.returncode}, not {exit_code}.")
        costs.append((time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * RSS_UNIT / 1e6))
    return Cost(*map(min, zip(*costs, strict=True)))


def diff_cost(cells: int, form: str, repeats: int) -> Cost:
    with tempfile.TemporaryDirectory() as folder:
        paths = write_runs(Path(folder), cells)
        measured = cost(["diff", *paths, "--format", form], 1, repeats)
        print(f"diff of 2 x {cells:,} cells ({paths[0].stat().st_size / 1e6:.0f} MB each): {measured}", flush=True)
    return measured


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cells", type=int, default=10_000, help="in each of the two smaller runs")
    parser.add_argument("--format", choices=FORMATS, default="table")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cpu-time", action="store_true", help="judge by CPU seconds, on a busy machine")
    args = parser.parse_args()

    def seconds(measured: Cost) -> float:
        return measured.cpu_s if args.cpu_time else measured.wall_s

    helped = cost(["--help"], 0, args.repeats)
    print(f"--help: {helped}", flush=True)
    small, large = (diff_cost(args.cells * factor, args.format, args.repeats) for factor in (1, GROWTH))
    targets = {
        "--help, seconds": (seconds(helped), HELP_SECONDS),
        "diff, seconds": (seconds(small), DIFF_SECONDS),
        "diff, MB": (small.megabytes, DIFF_MEGABYTES),
        f"{GROWTH} times the cells, times the seconds": (seconds(large) / seconds(small), MOST_COST_GROWTH),
        f"{GROWTH} times the cells, times the MB": (large.megabytes / small.megabytes, MOST_COST_GROWTH),
    }
    for name, (value, limit) in targets.items():
        print(f"{'met   ' if value <= limit else 'MISSED'} {name}: {value:.3g} (at most {limit:g})")
    return int(any(value > limit for value, limit in targets.values()))


if __name__ == "__main__":
    sys.exit(main())
