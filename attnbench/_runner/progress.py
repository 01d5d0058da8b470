"""Progress on standard error: a live bar on a terminal, and a line now and then in a log."""

from __future__ import annotations

import contextlib
import math
import sys
import threading
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from attnbench._model.profile import Phase
from attnbench._runner.profiling import Span, ending_now
from attnbench._text import printable

_LOG_INTERVAL_S = 15
_REDRAW_INTERVAL_S = 0.25
_BAR_WIDTH = 16


class Progress:
    """Knows the steps that are running and the time that is left, and shows nothing."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._started, self._done, self._total = time.monotonic(), 0.0, 0.0
        self._running: dict[object, tuple[float, str]] = {}
        self._forecast: Callable[[], float] | None = None
        self._spans: list[Span] = []
        self.deadline = math.inf

    def say(self, text: str) -> None:
        """A line that stays."""

    def start(self, work: float) -> None:
        """From now on, the time left follows from the work that steps get done."""
        self._started, self._done, self._total, self._forecast = time.monotonic(), 0.0, work, None

    def forecast(self, seconds_left: Callable[[], float]) -> None:
        """From now on, it comes from this function."""
        if seconds_left != self._forecast:
            self._started, self._forecast = time.monotonic(), seconds_left

    @contextlib.contextmanager
    def step(self, label: str, work: float = 0.0) -> Iterator[None]:
        token = object()
        with self._lock:
            self._running[token] = (time.monotonic(), label)
        try:
            yield
        finally:
            with self._lock:
                del self._running[token]
                self._done += work

    @contextlib.contextmanager
    def phase(self, phase: Phase) -> Iterator[None]:
        """For the profile of the next run."""
        started = time.monotonic()
        yield
        self._spans.append(ending_now({phase: time.monotonic() - started}))

    def take_spans(self) -> list[Span]:
        spans, self._spans = self._spans, []
        return spans

    def seconds_left(self) -> float | None:
        now = time.monotonic()
        if self._forecast:
            return max(min(self._forecast(), self.deadline - now), 0.0)
        return (now - self._started) * max(self._total / self._done - 1, 0.0) if self._done else None

    @property
    def fraction(self) -> float:
        spent, left = time.monotonic() - self._started, self.seconds_left()
        return 0.0 if left is None or not spent else spent / (spent + left)

    def status(self) -> str:
        """Names the step that has run longest, since that is where a hang would be."""
        now, seconds = time.monotonic(), self.seconds_left()
        with self._lock:
            oldest = min(self._running.values(), default=None)
        if oldest is None:
            return ""
        left = "starting" if seconds is None else f"about {_clock(seconds)} left"
        waited = f" (for {_clock(now - oldest[0])})" if now - oldest[0] >= _LOG_INTERVAL_S / 3 else ""
        return f"{self.fraction:.0%}, {left}; {oldest[1]}{waited}"


class _Shown(Progress):
    def __init__(self) -> None:
        super().__init__()
        self.console = Console(stderr=True, markup=False, emoji=False, highlight=False)

    def say(self, text: str) -> None:
        self.console.print(printable(text), style="dim", soft_wrap=True)

    def __rich__(self) -> Table:
        row = Table.grid(padding=(0, 1))
        if status := self.status():
            bar = ProgressBar(1.0, self.fraction, _BAR_WIDTH)
            row.add_row(bar, Text(printable(status), no_wrap=True, overflow="ellipsis"))
        return row

    def log_until(self, stop: threading.Event) -> None:
        while not stop.wait(_LOG_INTERVAL_S):
            if status := self.status():
                self.say(status)


@contextlib.contextmanager
def shown() -> Iterator[Progress]:
    progress = _Shown()
    if sys.stderr.isatty():
        rate = 1 / _REDRAW_INTERVAL_S
        with Live(progress, console=progress.console, transient=True, refresh_per_second=rate, redirect_stdout=False):
            yield progress
        return
    stop = threading.Event()
    threading.Thread(target=progress.log_until, args=(stop,), daemon=True).start()
    try:
        yield progress
    finally:
        stop.set()


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60} h {minutes % 60:02} min" if minutes >= 60 else f"{minutes}:{seconds:02}"
