"""Prints what a GPU's check makes of some kernels. They are really compiled, and torch does what they would."""

import ctypes
import json
import os
import sys
from pathlib import Path
from unittest import mock

import torch
import triton

from attnbench._model.protocol import Assignment, Failed, plain
from attnbench._triton.fake_cuda import autotuner, driver, targets
from attnbench._worker import device, operations, reference

FOLDER = Path(sys.argv[1])
KERNELS = Path(__file__).parents[2] / "kernels"


class Launcher:
    def __init__(self, source, metadata):
        self.names = source.fn.arg_names

    def __call__(self, *arguments):
        given = dict(zip(self.names, arguments[9:], strict=True))
        if "Q" not in given:
            return
        q, k, v = (given[name] for name in "QKV")
        out = torch.nn.functional.scaled_dot_product_attention(q.float(), k.float(), v.float(), scale=given["scale"])
        past_the_end = ctypes.c_uint16.from_address(v.data_ptr() + v.nbytes) if given["seq"] % given["BN"] else None
        if past_the_end and past_the_end.value == 0xFFFF:
            out[-1, -1] = torch.nan
        given["O"].copy_(out * (2 if given["BN"] > given["BM"] else 1))


def worker(name, folder=KERNELS):
    assignment = Assignment("cpu", name, str(folder / f"{name}.py"), "attention")
    answering = operations.Operations(assignment)
    answering.load()
    return answering


def references_in_warming(checked_hash):
    with mock.patch.object(reference, "exact", wraps=reference.exact) as exact:
        worker("retune_len").warm(CASE, checked_hash, 1.0)
    return exact.call_count


def sanitized(program):
    (FOLDER / "compute-sanitizer").write_text(f"#!/bin/sh\n{program}\n")
    (FOLDER / "compute-sanitizer").chmod(0o755)
    (FOLDER / "plain.py").write_text("def attention(q, k, v, **_):\n    return q\n")
    assignment = Assignment("cpu", "plain", str(FOLDER / "plain.py"), "attention")
    try:
        return operations.sanitizers.sanitize(assignment, operations.parse_case(CASE), uses_triton=False)
    except Failed as error:
        return error.failure


os.environ.update(TRITON_CACHE_DIR=str(FOLDER / "cache"), PATH=f"{FOLDER}:{os.environ['PATH']}")
driver.FakeDriver.launcher_cls = Launcher
driver.install(targets.TARGETS["sm90"])
triton.testing.do_bench = autotuner.call_once
operations.Gpu = device.Cpu
CASE = "1x2x128x64-fp16-fwd"
REPORT = "========= Invalid __global__ read of size 16 bytes\n=========     at fwd+0xec0 in overread.py:25\n"
answers = {name: worker(name).check(CASE, 1.0) for name in ("mid_config", "retune_len")}
answers["overread"] = worker("overread").check("1x2x147x64-fp16-fwd", 1.0)
answers["two_passes"] = worker("two_passes", Path(__file__).parent).check("1x2x128x64-fp16-bwd", 1.0)
answers["warming"] = list(map(references_in_warming, (answers["retune_len"].outputs_hash, "of other bits")))
answers |= {"passes": sanitized('shift 8; exec "$@"'), "reports": sanitized(f"echo '{REPORT}'; exit 1")}
print(json.dumps(plain(answers)), flush=True)
os._exit(0)
