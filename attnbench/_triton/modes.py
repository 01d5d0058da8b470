"""Running unmodified Triton kernels without a GPU: compiled for a target and never launched, or interpreted.

A process takes one mode, for good, before it imports the kernel. The controller may import this module.
"""

from __future__ import annotations

import functools
import importlib
import importlib.util
import os
import sys
from types import ModuleType

from attnbench._model.toolchain import Platform
from attnbench._model.wording import Reason
from attnbench._triton import hooks, limits
from attnbench._triton.fake_cuda.targets import target_named
from attnbench._triton.inspection import identity

# After `start_compiler`, large tensors on this device cost neither memory nor time, and hold no values.
COMPILE_DEVICE = "cpu"
# After `start_inductor`, every tensor is fake.
INDUCTOR_DEVICE = "cuda"
NATIVE_LIBRARY = "triton._C.libtriton"
# Triton's interpreter before the first release may fail, or be silently wrong, with NumPy from the second.
_NUMPY_MISMATCHES = (((3, 2), (2, 0)), ((3, 7), (2, 4)))


def platform_of(target: str) -> Platform:
    return target_named(target).platform


def target_refusal(target: str) -> str:
    """Why this Triton cannot compile for the target, or an empty string. It compiles nothing, so cannot abort."""
    if not identity.is_installed():
        return Reason.NOT_INSTALLED(package="triton")
    return identity.refusal(target_named(target))


def start_compiler(target: str) -> None:
    """From now on a launch compiles its kernel for the target, checks that it would fit, and runs nothing."""
    from attnbench._triton.fake_cuda import torch_api, valueless

    torch_api.install(target_named(target))
    valueless.install()
    if identity.is_installed():
        _import_triton(interpret=False)
        from attnbench._triton.fake_cuda import autotuner, driver

        driver.install(target_named(target))
        driver.count_arguments(target_named(target))
        autotuner.compile_every_config()


def start_inductor(target: str) -> None:
    """Like `start_compiler`, for the Triton kernels that `torch.compile` generates. Call it before importing Dynamo."""
    _import_triton(interpret=False)
    from attnbench._triton.fake_cuda import driver, inductor

    driver.install(target_named(target))
    inductor.install(target_named(target))


def start_interpreter(target: str) -> None:
    """From now on a launch is interpreted on the CPU. Host code sees the target, and chooses its paths by it."""
    from attnbench._triton.fake_cuda import torch_api

    torch_api.install(target_named(target))
    limits.state.interpreting = True
    if identity.is_installed() and importlib.util.find_spec("numpy"):
        _import_triton(interpret=True)
        from attnbench._triton.fake_cuda import autotuner, driver
        from attnbench._triton.interpreter import fixes

        driver.install(target_named(target))
        autotuner.interpret_one_config()
        fixes.install(target_named(target))


@functools.cache
def numpy_refusal() -> str:
    """Why NumPy keeps the interpreter from working here, or an empty string. Call it after `start_interpreter`."""
    if not identity.is_installed():
        return ""
    if not importlib.util.find_spec("numpy"):
        return Reason.NO_NUMPY()
    import numpy
    import triton

    if not any(_release(triton) < fixed and _release(numpy) >= first for fixed, first in _NUMPY_MISMATCHES):
        return ""
    from attnbench._triton.proofs import kernels

    versions = {"triton": triton.__version__, "numpy": numpy.__version__}
    try:
        with hooks.surfacing():
            wrong = kernels.wrong_dtypes() or kernels.wrong_dtypes(stand_ins=True)
    except Exception as error:  # noqa: BLE001 - the kernel is known to be right, so any failure is the interpreter's
        return Reason.NUMPY_FAILS(**versions, reason=str(error).partition("\n")[0])
    return Reason.NUMPY_WRONG(**versions, dtypes=", ".join(wrong)) if wrong else ""


def _release(module: ModuleType) -> tuple[int, ...]:
    return tuple(map(int, module.__version__.split(".")[:2]))


def _import_triton(*, interpret: bool) -> None:
    """Triton settles on a mode as it is imported. If it was, for the other mode, its Python half is imported anew."""
    os.environ["TRITON_INTERPRET"] = "1" if interpret else "0"
    language = sys.modules.get("triton.language")
    if language is None or (type(language.cdiv).__name__ == "InterpretedFunction") == interpret:
        importlib.import_module("triton")
        return
    for name in list(sys.modules):
        if name.partition(".")[0] == "triton" and not name.startswith(NATIVE_LIBRARY):
            del sys.modules[name]
    importlib.import_module("triton")
    importlib.import_module("triton._C").libtriton = sys.modules[NATIVE_LIBRARY]  # type: ignore[attr-defined]
