"""Takes one round of samples. The timers are ours, since Triton's do_bench is part of what is being compared."""

from __future__ import annotations

import gc
import itertools
import math
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from attnbench._model.profile import Phase
from attnbench._model.result import BURSTS, Round
from attnbench._model.run import Method
from attnbench._worker import process
from attnbench._worker.device import Cpu, Gpu

Call = Callable[[], Any]

# A Hopper GPU holds its top clock for tens of milliseconds of full load, if it then idles three times as long.
_BURST_S = 0.004
_MOST_CALLS = 16
_IDLE_PER_BUSY = 3
_LONGEST_IDLE_S = 0.25
_RETAKES = 3
# A GPU stays throttled for some tenths of a second after the work that caused it, which may be another cell's.
_RECOVERY_S = 0.6
_RECOVERY_POLL_S = 0.02
_WARM_UP_CALLS = 4
_WARM_UP_S = 0.005  # for each burst
# Long enough for the power limiter to settle.
_SUSTAINED_LEAD_S = 0.5
_SUSTAINED_BURST_S = 0.05
# Faster than any GPU, so a spin of so many cycles outlasts the time asked for: by half, on Hopper.
_FASTEST_CLOCK_HZ = 3e9
# Queueing the eviction and the two events around each call.
_QUEUEING_S = 60e-6
# A sample so many times its burst's shortest, and so much more, has been waiting for the host.
_STARVED_RATIO, _STARVED_S = 1.5, 5e-6
# At each retake, so that one long stall of the host does not set the length of every later spin.
_MOST_SPIN_GROWTH = 8
_PROFILED_CALLS = 7
_CPU_BURST_S = 0.01
_CPU_CALLS = range(3, 30)


class NotTimeable(Exception):
    """This timer cannot time this backend, which is no fault of the backend's."""


def take_round(call: Call, device: Cpu, method: Method, bursts: int = BURSTS, restore: Call = lambda: None) -> Round:
    """On a GPU, `restore` comes before every call and is not timed. It undoes what the last did in place."""
    gc.disable()  # a collection stalls the host for longer than the device spins
    try:
        return (
            _GpuTimer(call, device, method, bursts, restore).take_round()
            if isinstance(device, Gpu)
            else _time_on_cpu(call, bursts)
        )
    finally:
        gc.enable()


def _time_on_cpu(call: Call, bursts: int) -> Round:
    process.enter_stage("timing")
    call()
    samples: list[float] = []
    while len(samples) < _CPU_CALLS.start or (len(samples) < _CPU_CALLS.stop and sum(samples) < bursts * _CPU_BURST_S):
        started, queued = time.perf_counter(), _queued_seconds()
        elapsed = _seconds(call)
        # Taken over a wider span than the call, so that a wait just outside it is not subtracted from it.
        waited = _queued_seconds() - queued
        samples.append(min(elapsed, time.perf_counter() - started - waited))
    return Round(_microseconds(samples))


def _queued_seconds() -> float:
    """How long this thread has waited for a core. On a busy machine that is most of a call's time."""
    try:
        return int(Path("/proc/thread-self/schedstat").read_bytes().split()[1]) / 1e9
    except OSError:
        return 0.0


def captured(make_call: Callable[[], Call], device: Gpu) -> Call:
    """A call that replays a graph. Backward runs on its forward's stream, so that is made on the capturing one too."""
    if device.torch.type != "cuda":
        raise NotTimeable("this device has no graphs")
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    device.synchronize()
    with torch.cuda.stream(stream):
        call = make_call()
        call()
    try:
        with torch.cuda.graph(graph, stream=stream):
            outputs = call()
    except RuntimeError as error:
        raise NotTimeable(f"it cannot be captured in a graph: {str(error).splitlines()[0]}") from error

    def replay() -> Any:
        graph.replay()
        return outputs

    # A kernel that launches on another stream runs at once, and leaves a graph that is empty and very fast.
    output, gradients = outputs
    written = gradients[0] if gradients else output.out
    written.data.fill_(math.nan)
    replay()
    if written.float().isnan().any():
        raise NotTimeable("a graph does not capture it: it launches outside the current stream")
    return replay


class _GpuTimer:
    def __init__(self, call: Call, device: Gpu, method: Method, bursts: int, restore: Call) -> None:
        self._call, self._device, self._method, self._bursts = call, device, method, bursts
        self._restore = restore
        self._evict = (lambda: None) if method.warm_l2 else device.l2_evictor()
        process.enter_stage("timing")
        self._evict()
        self._patience_s = _RECOVERY_S
        self._launches: list[float] = []
        self._shortest_spin_s, self._starved, self._waits_for_device = 0.0, False, False
        (first_launch, first_total), *later = self._warm_up()  # the first binds and allocates
        self._host_s = statistics.median([launch for launch, _ in later] or [first_launch])
        self._call_s = min((total for _, total in later), default=first_total - first_launch)
        # A host that has idled launches several times as slowly, so the bursts' launches count only for want of these.
        self._warm_launches = bool(later)
        if method.timer == "events" and self._call_s < _BURST_S:
            # The device's share, which is what draws power. If it reads as more than the whole, the host stalled.
            self._call_s = min(self._events(1)[0] or self._call_s, self._call_s)

    def _warm_up(self) -> list[tuple[float, float]]:
        """A long call is made only once, since several on end would throttle the GPU."""
        self._device.synchronize()
        calls: list[tuple[float, float]] = []
        most_s = self._bursts * _WARM_UP_S
        while len(calls) < _WARM_UP_CALLS and sum(total - launch for launch, total in calls) < most_s:
            self._restore()
            calls.append(self._launch_and_total())
        return calls

    def _launch_and_total(self) -> tuple[float, float]:
        launch = self._launch()
        return launch, launch + _seconds(self._device.synchronize)

    def _launch(self) -> float:
        self._launches.append(_seconds(self._call))
        return self._launches[-1]

    def take_round(self) -> Round:
        nvml, sustained = self._device.nvml, self._method.sustained
        taken = Round([], gpu_processes=nvml.processes(), bursts=self._bursts)
        calls = min(math.ceil((_SUSTAINED_BURST_S if sustained else _BURST_S) / self._call_s), _MOST_CALLS)
        idle_s = min(_IDLE_PER_BUSY * calls * self._call_s, _LONGEST_IDLE_S)
        burst = {"profiler": self._profiled, "wall": self._wall}.get(self._method.timer, self._events)
        clocks, throttles, kept = [], set(), 0
        while kept < self._bursts:
            # A spin draws no more power than idling, so it is part of the pause.
            spin_s = self._spin_s(calls) if burst == self._events and self._device.can_spin else 0
            self._lead_in(max(idle_s * 2**taken.retaken - spin_s, 0), first=not kept)
            samples = burst(calls)
            clock, reasons = nvml.sm_mhz(), nvml.throttles()
            if (self._starved or (reasons and not sustained)) and taken.retaken < _RETAKES:
                taken.retaken += 1
                continue
            kept += 1
            taken.samples_us += _microseconds(samples)
            throttles |= reasons
            clocks += [clock] if clock else []
        taken.sm_mhz, taken.throttle = min(clocks, default=None), sorted(throttles)
        taken.host_us = round((self._host_s if self._warm_launches else min(self._launches)) * 1e6, 1)
        return taken

    def _lead_in(self, idle_s: float, *, first: bool) -> None:
        process.enter_stage("timing")
        if not self._method.sustained:
            with process.phase(Phase.IDLING):
                time.sleep(idle_s)
                while self._patience_s > 0 and self._device.nvml.throttles():
                    time.sleep(_RECOVERY_POLL_S)
                    self._patience_s -= _RECOVERY_POLL_S
            return
        lead_s = _SUSTAINED_LEAD_S if first else _SUSTAINED_BURST_S
        for _ in range(math.ceil(lead_s / max(self._call_s, self._host_s))):
            self._restore()
            self._call()

    def _spin_s(self, calls: int) -> float:
        return max((calls + 1) * self._host_s + calls * _QUEUEING_S, self._shortest_spin_s)

    def _events(self, calls: int) -> list[float]:
        """The device spins until the host has queued the whole burst, so that launching is not timed."""
        events = [[self._device.api.Event(enable_timing=True) for _ in range(2)] for _ in range(calls)]
        spin_s = self._spin_s(calls)
        spins = not self._method.sustained or self._call_s < 2 * self._host_s
        if spins:
            self._device.spin(int(spin_s * _FASTEST_CLOCK_HZ))
        marks = [time.perf_counter()]
        for start, end in events:
            self._restore()
            self._evict()
            start.record()
            self._launch()
            end.record()
            marks.append(time.perf_counter())
        self._device.synchronize()
        samples = [start.elapsed_time(end) / 1e3 for start, end in events]
        if spins:
            self._review_spin(spin_s, [after - before for before, after in itertools.pairwise(marks)], samples)
        return samples

    def _review_spin(self, spin_s: float, queueing: list[float], samples: list[float]) -> None:
        """Now and then a host that has idled launches so slowly that the spin ends first."""
        # A call that synchronises, or finds the launch queue full, sits out any spin: a longer one cannot help.
        if self._shortest_spin_s and max(queueing) > spin_s / 2:  # half, since the queue takes a while to fill
            self._waits_for_device = True
        waited = max(samples) > _STARVED_RATIO * min(samples) + _STARVED_S
        self._starved = waited and sum(queueing) > spin_s and not self._waits_for_device
        if self._starved:
            self._shortest_spin_s = min(2 * sum(queueing), _MOST_SPIN_GROWTH * spin_s)

    def _wall(self, calls: int) -> list[float]:
        samples = []
        for _ in range(calls):
            self._settle()
            samples.append(self._launch_and_total()[1])
        return samples

    def _profiled(self, calls: int) -> list[float]:
        """Sums every device event, since backward launches from autograd's own thread."""
        kind = self._device.torch.type.upper()
        samples = []
        for _ in range(min(calls, math.ceil(_PROFILED_CALLS / BURSTS))):
            self._settle()
            with torch.profiler.profile(activities=[getattr(torch.profiler.ProfilerActivity, kind)]) as profile:
                self._launch_and_total()
            spans = [event.time_range.elapsed_us() for event in profile.events() if event.device_type.name == kind]
            if not sum(spans):
                raise RuntimeError("the profiler saw no kernel. Use --timer events where CUPTI is not available")
            samples.append(sum(spans) / 1e6)
        return samples

    def _settle(self) -> None:
        self._restore()
        self._evict()
        self._device.synchronize()


def _seconds(call: Call) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def _microseconds(seconds: list[float]) -> list[float]:
    return [max(round(each * 1e6, 3), 0.001) for each in seconds]
