import threading
from types import SimpleNamespace

import pytest

from attnbench._errors import ExecutionError
from attnbench._model.protocol import Failed, Failure
from attnbench._model.result import Status
from attnbench._runner.guards.proofs import Proofs


def beside(error):
    """The proof ends only after the work has."""
    worked = threading.Event()

    def request(op, timeout_s):
        assert worked.wait(60)
        if error:
            raise error

    proofs = Proofs(lambda backend: SimpleNamespace(request=request, stop=lambda: None))
    return proofs.beside("triton", lambda: (worked.set(), "the kernel's result")[1])


def test_a_result_stands_once_the_proof_has_held():
    assert beside(None) == "the kernel's result"


def test_no_kernel_is_judged_by_a_hook_that_fails_its_proof():
    with pytest.raises(ExecutionError, match="does not know"):
        beside(ExecutionError("attnbench does not know this Triton"))


def test_a_result_is_dropped_if_the_proof_could_not_run():
    assert beside(Failed(Failure(Status.OOM, "out of memory"))) is None
