"""Read-only questions to NVIDIA's management library. Nothing may be installed beside a worker, hence ctypes."""

from __future__ import annotations

import ctypes

_SM_CLOCK = 1
_INSUFFICIENT_SIZE = 7
# The reasons that slow a busy GPU; the others say that it is idle, or that its owner set the clocks.
_THROTTLES = {0x4: "power cap", 0x8: "hardware slowdown", 0x20: "heat", 0x40: "heat (hardware)", 0x80: "power brake"}


class Card:
    """Answers None, or nothing, where the library or the driver will not say."""

    def __init__(self, uuid: str) -> None:
        self._handle = ctypes.c_void_p()
        try:
            self._library: ctypes.CDLL | None = ctypes.CDLL("libnvidia-ml.so.1")
        except OSError:
            self._library = None
        if self._call("nvmlInit_v2") == 0:
            self._call("nvmlDeviceGetHandleByUUID", f"GPU-{uuid}".encode(), ctypes.byref(self._handle))

    def _call(self, function: str, *arguments: object) -> int:
        found = getattr(self._library, function, None)
        return int(found(*arguments)) if found else -1

    def driver(self) -> str:
        text = ctypes.create_string_buffer(96)
        self._call("nvmlSystemGetDriverVersion", text, len(text))
        return text.value.decode()

    def sm_mhz(self) -> int | None:
        clock = ctypes.c_uint()
        self._call("nvmlDeviceGetClockInfo", self._handle, _SM_CLOCK, ctypes.byref(clock))
        return clock.value or None

    def throttles(self) -> set[str]:
        reasons = ctypes.c_ulonglong()
        self._call("nvmlDeviceGetCurrentClocksThrottleReasons", self._handle, ctypes.byref(reasons))
        return {name for bit, name in _THROTTLES.items() if reasons.value & bit}

    def processes(self) -> int | None:
        count = ctypes.c_uint(0)
        code = self._call("nvmlDeviceGetComputeRunningProcesses_v3", self._handle, ctypes.byref(count), None)
        return count.value if code in (0, _INSUFFICIENT_SIZE) else None
