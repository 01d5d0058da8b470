"""What watching adds to a program that only launches a tiny kernel: `python benchmarks/watching.py`, on a GPU."""

import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LAUNCHES, PAIRS = 100_000, 5


def program(started: float) -> None:
    import torch
    import triton
    import triton.language as tl

    globals()["tl"] = tl

    @triton.jit
    def add(x, y, out, size, scale, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + at, tl.load(x + at, at < size) * scale + tl.load(y + at, at < size), at < size)

    x, y, out = (torch.ones(4, 256, device="cuda") for _ in range(3))
    marks = []
    for step in range(LAUNCHES):
        add[(1,)](x, y, out, 1024, step + 0.5, BLOCK=1024)
        if step in (1, LAUNCHES - 1):
            marks.append((time.time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss))
    torch.cuda.synchronize()
    (first, low), (last, high) = marks
    figures = {"program_s": time.time() - started, "launch_us": (last - first) / LAUNCHES * 1e6, "grew_kib": high - low}
    print(json.dumps(figures))


def main() -> None:
    from attnbench._runner.programs.watching import LOG_ENDING  # here, so that the timed program does not import it

    # The shell reads the clock, so that Python's start and the setting of the watch count too.
    command = ["sh", "-c", f'python {Path(__file__).resolve()} "$(date +%s.%N)"']
    plain, watched = [], []
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(PAIRS + 1):  # the first pair fills the compile caches
            capture = [sys.executable, "-m", "attnbench", "capture", "--out", f"{folder}/saved", "--", *command]
            subprocess.run(capture, check=True, capture_output=True)
            watched.append(json.loads(Path(folder, f"saved.{LOG_ENDING}").read_text().splitlines()[-1]))
            plain.append(json.loads(subprocess.check_output([sys.executable, __file__, str(time.time())])))
            print(f"plain {plain[-1]}, watched {watched[-1]}", flush=True)
    for name in plain[0]:
        without, within = (statistics.median(each[name] for each in runs[1:]) for runs in (plain, watched))
        print(f"{name}: {without:.3g} plain, {within:.3g} watched")


if __name__ == "__main__":
    program(float(sys.argv[1])) if sys.argv[1:] else main()
