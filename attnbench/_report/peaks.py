"""What a GPU can do at best, and how close a time comes to that."""

from __future__ import annotations

from typing import NamedTuple

from attnbench._model.case import Case


class _Peak(NamedTuple):
    tflops: float  # of dense 16-bit matrix products
    gbps: float


# The makers' figures, by the name that the driver gives.
_PEAKS = {
    "NVIDIA A10": _Peak(125, 600),
    "NVIDIA A40": _Peak(149.7, 696),
    "NVIDIA A100-PCIE-40GB": _Peak(312, 1555),
    "NVIDIA A100-SXM4-40GB": _Peak(312, 1555),
    "NVIDIA A100 80GB PCIe": _Peak(312, 1935),
    "NVIDIA A100-SXM4-80GB": _Peak(312, 2039),
    "NVIDIA L4": _Peak(121, 300),
    "NVIDIA L40S": _Peak(362, 864),
    "NVIDIA H100 PCIe": _Peak(756, 2000),
    "NVIDIA H100 80GB HBM3": _Peak(989, 3350),
    "NVIDIA H800": _Peak(989, 3350),
    "NVIDIA H200": _Peak(989, 4800),
    "NVIDIA B200": _Peak(2250, 7700),
    "NVIDIA GB300": _Peak(2500, 8000),
    "AMD Instinct MI300X": _Peak(1307, 5300),
}
# Against 16 bits. fp32 is multiplied as tf32.
_RATES = {"fp8": 2.0, "fp32": 0.5}
# With fewer FLOPs for each byte, memory is the limit on every GPU above, and is taken to be on other devices.
_ALWAYS_MEMORY_BOUND = 40


class Use(NamedTuple):
    gbps: float | None = None  # if memory is what limits the case
    share_of_peak: float | None = None  # of that limit, if the device is known


def use_of(case: Case, time_us: float, device: str) -> Use:
    gbps, tflops = case.bytes_moved / time_us / 1e3, case.flops / time_us / 1e6
    if not (peak := _PEAKS.get(device)):
        return Use(gbps if case.flops < _ALWAYS_MEMORY_BOUND * case.bytes_moved else None)
    of_memory, of_products = gbps / peak.gbps, tflops / (peak.tflops * _RATES.get(case.dtype, 1.0))
    return Use(gbps, of_memory) if of_memory > of_products else Use(None, of_products)
