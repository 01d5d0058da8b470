"""Runs attnbench, and writes down twice a second the seconds spent and the seconds that it shows as left.

python benchmarks/sampled.py FILE ARGUMENT...
"""

import sys
import threading
import time
from pathlib import Path

from attnbench._cli.main import main
from attnbench._runner.progress import Progress

started, shown = time.monotonic(), []
forecast = Progress.forecast


def noted(progress, seconds_left):
    shown.append(progress)
    forecast(progress, seconds_left)


def sample(file):
    while True:
        left = shown[-1].seconds_left() if shown else 0
        print(f"{time.monotonic() - started:.1f} {left:.1f}", file=file, flush=True)
        time.sleep(0.5)


if __name__ == "__main__":
    Progress.forecast = noted
    threading.Thread(target=sample, args=(Path(sys.argv[1]).open("w"),), daemon=True).start()  # noqa: SIM115
    sys.exit(main(sys.argv[2:]))
