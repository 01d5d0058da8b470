"""Makes an environment pass for one with a GPU. Kernels are really compiled, and torch then does what their names say.

A real GPU cannot be told to miscompile. FAULTS lists what this one gets wrong.
"""

import importlib
import importlib.util
import os
import sys
import time
from types import SimpleNamespace

FAULTS = os.environ.get("FAULTS", "").split(",")


def scale(x, out, factor, *_):
    out.copy_(x * factor)
    if "scale" in FAULTS:
        out[5] += 1


def negate(x, out, *_):
    if "negate" not in FAULTS:
        out.copy_(-x)


def accumulate(total, x, *_):
    assert total.max() < 1000, "it was not restored"
    total.add_(x)
    time.sleep(0.004 if "accumulate" in FAULTS else 0.001)


def jitter(x, out, *_):
    out.copy_(x + 0.01 * x.new_tensor(list(os.urandom(len(x)))) / 255)


def gather(table, out, *_):
    pass


def in_device(module):
    class Simulated(module.Cpu):
        platform = module.Platform("cuda", "sm90")

    module.open_device = lambda name: Simulated()


def in_probe(module):
    real = module.probe
    module.probe = lambda *arguments: importlib.import_module("dataclasses").replace(real(*arguments), device="cuda")


def in_proving(module):
    real = module._needed
    module._needed = lambda assignment: () if assignment.role == "native" else real(assignment)


def in_timers(module):
    real = module.take_round
    module.take_round = lambda call, *rest: real(lambda: (rest[-1](), call()), *rest)


def in_launches(module):
    from attnbench._triton import limits
    from attnbench._triton.fake_cuda import autotuner, driver, targets

    class Launcher:
        def __init__(self, source, metadata):
            self.run = globals()[metadata.name]

        def __call__(self, *arguments):
            self.run(*arguments[9:])

    if not limits.state.interpreting:
        driver.FakeDriver.launcher_cls = Launcher
        driver.install(targets.TARGETS["sm90"])
        autotuner.tune_untimed()
        module._gpu = lambda: SimpleNamespace(current_stream=lambda: SimpleNamespace(synchronize=lambda: None))


class AfterImport:
    def __init__(self, functions):
        self.functions = functions

    def find_spec(self, name, path=None, target=None):
        if not (function := self.functions.pop(name.removeprefix("attnbench."), None)):
            return None
        spec = importlib.util.find_spec(name)
        execute = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (execute(module), function(module))
        return spec


HOOKS = {"_worker.device": in_device, "_worker.probe": in_probe, "_worker.proving": in_proving}
HOOKS |= {"_worker.timers": in_timers, "_worker.programs.watcher": in_launches, "_triton.launches.replay": in_launches}
sys.meta_path.insert(0, AfterImport(HOOKS))
