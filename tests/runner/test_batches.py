import functools
from types import SimpleNamespace

import pytest

from attnbench._model.case import Case
from attnbench._model.protocol import BackendInfo
from attnbench._runner.batches import batches
from attnbench._runner.workloads.attention import Attention
from attnbench._suites.selection import Selection


def backend(compile_seconds, uses_triton=False):
    return BackendInfo(True, False, True, uses_triton, False, compile_seconds, "")


KNOWN = {"prebuilt": backend(0), "by_shape": backend(6), "by_head_size": backend(3, uses_triton=True)}
COST = functools.partial(Attention(Selection()).compile_cost, SimpleNamespace(probe=SimpleNamespace(backends=KNOWN)))
LENGTHS = [Case(1, 2, 128 * step, 64) for step in range(1, 9)]
HEAD_SIZES = [Case(1, 2, 128, 16 * step) for step in range(1, 9)]


def processes(name, cases, others=None):
    [batch] = batches({name: cases, **(others or {})}, COST, 16, 8, gpu=True)
    own = [task for task in batch if task.backend == name]
    assert [case for task in own for case in task.cases] == cases
    return len(own)


def test_only_compiling_gets_more_processes():
    assert processes("prebuilt", LENGTHS) == processes("by_head_size", LENGTHS) == 1
    assert processes("by_shape", LENGTHS) > 1
    assert processes("by_head_size", HEAD_SIZES) > 1
    assert processes("a user's", LENGTHS) > 1


def test_backends_share_the_cores_by_their_work():
    assert processes("by_head_size", HEAD_SIZES, {"by_shape": LENGTHS * 4}) < processes("by_head_size", HEAD_SIZES)


@pytest.mark.parametrize("width", [1, 2, 5])
def test_no_batch_is_wider_than_asked_and_no_cell_is_lost(width):
    planned = list(batches(dict.fromkeys(KNOWN, HEAD_SIZES), COST, width, width, gpu=True))
    assert max(map(len, planned)) <= width
    cells = [(task.backend, case) for batch in planned for task in batch for case in task.cases]
    assert cells == [(name, case) for name in KNOWN for case in HEAD_SIZES]
