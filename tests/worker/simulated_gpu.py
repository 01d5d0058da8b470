"""Prints rounds that the GPU timer takes on a simulated GPU. A real one cannot be told when to throttle."""

import json
import math
from collections import Counter
from dataclasses import asdict
from types import SimpleNamespace

from attnbench._model.run import Method
from attnbench._worker import timers
from attnbench._worker.device import Gpu

# As an H200 behaves: so much work on end throttles it, for so long afterwards.
BUSY_S, THROTTLED_S = 0.04, 0.3
SET_UP_S = 0.005  # what only the first call costs the host
CLOCK_HZ, THROTTLED_PACE = 2e9, 1.1


class Simulated(Gpu):
    can_spin = True

    def __init__(self, throttled_until=0.0):
        self.now = self.free_at = self.busy_s = self.slept_s = 0.0
        self.throttled_until, self.idled, self.spins_s = throttled_until, False, []
        self.nvml, self.api = self, SimpleNamespace(Event=self.event)

    def launch(self, host_s, device_s):
        self.now += host_s
        self.busy_s = device_s + (self.busy_s if self.now - self.free_at < 0.001 else 0)
        self.free_at = max(self.free_at, self.now) + device_s * (THROTTLED_PACE if self.throttles() else 1)
        if self.busy_s > BUSY_S:
            self.throttled_until = max(self.throttled_until, self.free_at + THROTTLED_S)

    def event(self, enable_timing):
        event = SimpleNamespace(elapsed_time=lambda end: (end.at - event.at) * 1e3)
        event.record = lambda: setattr(event, "at", max(self.free_at, self.now))
        return event

    def spin(self, cycles):
        self.spins_s.append(cycles / CLOCK_HZ)
        self.free_at, self.busy_s = max(self.free_at, self.now) + cycles / CLOCK_HZ, 0

    def synchronize(self):
        self.now = max(self.now, self.free_at)

    def sleep(self, seconds):
        self.now += seconds
        self.slept_s += seconds
        self.idled = True

    def perf_counter(self):
        return self.now

    def l2_evictor(self):
        return lambda: None

    def throttles(self):
        return {"power cap"} if self.now < self.throttled_until else set()

    def sm_mhz(self):
        return 1800 if self.throttles() else 1980

    def processes(self):
        return 1


def timed(host_s, device_s, throttled_until=0.0, slower_after_idling=1, waits=(), stalls=None):
    """`waits` holds the places in a burst of the calls that wait for the device; `stalls`, seconds by burst."""
    timers.time = gpu = Simulated(throttled_until)
    set_up, made, stalls = iter([SET_UP_S]), Counter(), dict(stalls or {})

    def call():
        burst = len(gpu.spins_s) - 1  # the first spin is for sizing the bursts
        if made[burst] in waits:
            gpu.synchronize()
        made[burst] += 1
        late_s = next(set_up, 0) + stalls.pop(burst, 0)
        gpu.launch(host_s * (slower_after_idling if gpu.idled else 1) + late_s, device_s)

    taken = timers.take_round(call, gpu, Method())
    spent = {"seconds": gpu.now, "spins_s": gpu.spins_s[1:], "slept_s": gpu.slept_s}
    return {**asdict(taken), "typical_us": taken.typical_us, **spent}


rounds = {
    "slow to launch": timed(500e-6, 30e-6),
    "slower to launch after idling": timed(110e-6, 14e-6, slower_after_idling=4),
    "synchronises": timed(70e-6, 15e-6, waits=range(16), stalls=dict.fromkeys(range(9), 200e-6)),
    "fills the launch queue": timed(500e-6, 200e-6, waits=[10]),
    "stopped for a second": timed(110e-6, 14e-6, stalls={1: 1.0}),
    "far slower after idling": timed(110e-6, 14e-6, slower_after_idling=40),
    "stalls in every burst": timed(40e-6, 14e-6, stalls={1: 0.003, 2: 0.005, 3: 0.004, 4: 0.004}),
    "stalls while sizing the bursts": timed(110e-6, 14e-6, slower_after_idling=4, stalls={0: 0.005}),
    "usual": timed(200e-6, 250e-6),
    "long": timed(50e-6, 0.024),
    "after a throttling one": timed(20e-6, 15e-6, THROTTLED_S),
    "always throttled": timed(20e-6, 15e-6, math.inf),
}
print(json.dumps(rounds))
