"""Saves launches with awkward globals, and prints whether each compiles, in the program and then in a replay."""

import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

from attnbench._model.launch import ANY_GLOBALS, Launch
from attnbench._triton import modes

folder = Path(sys.argv[1])
os.environ["TRITON_CACHE_DIR"] = str(folder / "cache")
modes.start_compiler("sm90")

import torch  # noqa: E402
import triton  # noqa: E402
import triton.language as tl  # noqa: E402

from attnbench._triton.launches.calls import InductorCall, JitCall  # noqa: E402
from attnbench._triton.launches.replay import Replay  # noqa: E402
from attnbench._triton.launches.values import Encoder  # noqa: E402


class Settings:
    SIZE = tl.constexpr(2)


settings = type(sys)("settings")
settings.Settings = Settings
SIZE = 2


@triton.jit
def of_a_class(x):
    tl.store(x, Settings.SIZE)


@triton.jit
def through_a_module(x):
    tl.store(x, settings.Settings.SIZE)


@triton.jit
def allowed(x):
    tl.store(x, Settings.SIZE + SIZE)


def compiles(launch):
    try:
        launch()
    except triton.CompilationError:
        return False
    return True


def outcomes(kernel, allowance):
    x, launch = torch.zeros(4, device="cuda"), Launch(kernel.__name__, "")
    call = JitCall(kernel, {"x": x}, (1,), lambda grid: kernel[grid](x))
    os.environ[ANY_GLOBALS] = allowance
    encoder, in_program = call.encoded(launch), compiles(call.run)
    call.complete(launch, encoder)
    del os.environ[ANY_GLOBALS]
    os.environ["TRITON_CACHE_DIR"] += "-next"
    return in_program, compiles(Replay(launch, "cpu", folder))


def grid_of_an_unsaved_inductor_launch():
    tuner = SimpleNamespace(
        fn=through_a_module,
        triton_meta={"signature": {"x": "*fp32"}},
        launchers=[SimpleNamespace(config=None)],
        _create_compile_meta=lambda config: {"signature": {"x": "*fp32"}, "constants": {}, "configs": [{}]},
        _create_compile_options=lambda config, meta: {},
        _interpret_args_grid=lambda args, config: (args, (3, 1, 1)),
    )
    InductorCall(tuner, (None,), print).complete(launch := Launch("k", ""), Encoder())
    return launch.grid


found = {each.__name__: outcomes(each, str(int(each is allowed))) for each in (of_a_class, through_a_module, allowed)}
print(json.dumps(found | {"unsaved": grid_of_an_unsaved_inductor_launch()}))
