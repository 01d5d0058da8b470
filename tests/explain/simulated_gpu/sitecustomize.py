"""The simulated GPU of the programs' tests, for attention cases and reproducers too.

On Triton 3.9 `copy` is slow, and also wrong if FAULTS names it."""

import runpy
import sys
import time
from pathlib import Path
from types import SimpleNamespace

TESTS = Path(__file__).parents[2]
simulated = runpy.run_path(str(TESTS / "programs" / "simulated_gpu" / "sitecustomize.py"))


class Launcher:
    """With 8 warps `copy` is quick again. With 2 it is quicker still, and wrong."""

    def __init__(self, source, metadata):
        self.name, self.warps = metadata.name, metadata.num_warps

    def __call__(self, *arguments):
        source, target = arguments[9:11]
        regressed = self.name == "copy" and self.warps == 4 and sys.modules["triton"].__version__ >= "3.9"
        target.copy_(source * 2 if self.warps == 2 or (regressed and "copy" in simulated["FAULTS"]) else source)
        time.sleep(0.03 if regressed else 0.001 if self.warps == 2 else 0.004)


class Event:
    def __init__(self, enable_timing):
        self.at = 0.0

    def record(self):
        self.at = time.perf_counter()

    def elapsed_time(self, end):
        return (end.at - self.at) * 1000


def install_driver(module=None):
    from attnbench._triton import limits
    from attnbench._triton.fake_cuda import autotuner, driver, targets

    if not limits.state.interpreting:
        driver.FakeDriver.launcher_cls = Launcher
        driver.install(targets.TARGETS["sm90"])
        autotuner.tune_untimed()
        if module:
            module._gpu = lambda: SimpleNamespace(current_stream=lambda: SimpleNamespace(synchronize=lambda: None))


def in_operations(module):
    load = module.Operations.load

    def load_with_driver(self):
        install_driver()
        return load(self)

    module.Operations.load = load_with_driver
    module.Operations._recording = lambda self, case: module.recorder.recording()


HOOKS = {"_worker.programs.watcher": install_driver, "_triton.launches.replay": install_driver}
simulated["HOOKS"].update(HOOKS | {"_worker.operations": in_operations})
del simulated["HOOKS"]["_worker.timers"]  # it restores what a launch changes, and these change no input

if Path(sys.orig_argv[-1]).name.startswith("reproduce"):
    sys.path.append(str(TESTS.parent))
    import torch

    from attnbench._triton.fake_cuda import targets, torch_api

    torch_api.install(targets.TARGETS["sm90"])
    install_driver()
    torch.cuda.Event, torch.Tensor.zero_ = Event, lambda tensor: tensor
