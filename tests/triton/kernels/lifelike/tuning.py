import torch
import triton

HOPPER = torch.cuda.is_available() and torch.cuda.get_device_capability()[0] >= 9


def set_block_shapes(arguments):
    for name in ("k_desc", "v_desc"):
        arguments[name].block_shape = [arguments["BN"], arguments["D"]]


def forward_configs():
    # The first needs more shared memory than any GPU has, and the kernel's own assertion turns down the second.
    tilings = [(64, 64, 32), (32, 64, 2), (64, 64, 2 if HOPPER else 1), (64, 32, 2)]
    return [
        triton.Config({"BM": bm, "BN": bn}, num_stages=stages, num_warps=4, pre_hook=set_block_shapes)
        for bm, bn, stages in tilings
    ]
