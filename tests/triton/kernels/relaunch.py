"""Host code that keeps compiled kernels, and sizes a persistent grid by their resources."""

import torch
import triton
import triton.language as tl

PASSES_CONSTANTS = tuple(map(int, triton.__version__.split(".")[:2])) >= (3, 3)


@triton.jit
def add(pointer, STEP: tl.constexpr, size):
    for place in range(tl.program_id(0), size, tl.num_programs(0)):
        tl.store(pointer + place, tl.load(pointer + place) + STEP)


def count():
    out = torch.zeros(8, dtype=torch.int32, device="cuda")
    warm = add.warmup(torch.int32, 1, 7, num_warps=8, grid=(1,))
    warm._init_handles()
    by_registers = 65536 // (warm.n_regs * 32 * warm.metadata.num_warps)
    programs = min(by_registers, 65536 // max(warm.metadata.shared, 1))
    launched = add[(1,)](out, STEP=6, size=7)
    for kernel, step in ((warm, 1), (launched, 6)):
        kernel[(programs, 1, 1)](out, *[step] * PASSES_CONSTANTS, 7)
    return out
