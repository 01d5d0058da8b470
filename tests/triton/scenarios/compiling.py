import os
import resource
import shutil
import subprocess
from pathlib import Path

import torch
from harness import KERNELS, KNOWN_KERNELS, failures, inputs, load, main, record

from attnbench._triton import hooks, limits, modes
from attnbench._triton.fake_cuda.targets import TARGETS
from attnbench._triton.inspection import artifact, assembler, identity
from attnbench._triton.proofs import Group
from attnbench._worker import proving

CONTROL = KNOWN_KERNELS / "base_ptr.py"


def control(file=CONTROL, target="sm90", tensors=None, keep_ir=None):
    modes.start_compiler(target)
    return record(load(file)["attention"], tensors or inputs(), keep_ir)


def cold():
    return {**control(keep_ir=Path("ir")), "ir": sorted(str(path) for path in Path("ir").rglob("*.*"))}


def warm():
    assembler.assemble_again = None  # calling it would fail
    return control()


def compiled_elsewhere():
    for log in Path("cache").rglob(assembler.LOG_FILE):
        log.unlink()
    return control()


def moved_and_reworded():
    Path("moved (copy).py").write_text("\n\n\n" + CONTROL.read_text().replace("shrink", "factor"))
    return control(Path("moved (copy).py").absolute())


def misaligned():
    return control(tensors=[torch.empty(2 * 4 * 1024 * 64 + 1).half()[1:].view(2, 4, 1024, 64)] * 3)


def amd():
    return modes.target_refusal("gfx942") or control(target="gfx942")


def long_sequence():
    modes.start_compiler("sm90")
    attention = load(KERNELS / "habits.py")["attention"]
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    answer = record(attention, inputs((4, 16, 32768, 128)))
    return {**answer, "megabytes": (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) // 1024}


def hooks_left():
    import triton

    modes.start_compiler("sm90")
    owners = (triton.runtime.JITFunction, triton.runtime.Autotuner, triton.compiler.CompiledKernel)
    before = [dict(vars(owner)) for owner in owners]
    failures(load(KERNELS / "faults.py"), "missing_in_helper")
    left = [owner.__name__ for owner, was in zip(owners, before, strict=True) if dict(vars(owner)) != was]
    backend_names = triton.backends.backends["nvidia"].compiler.add_stages.__globals__
    return left if backend_names["subprocess"] is subprocess else [*left, "subprocess"]


def unreadable_evidence():
    artifact.count_instructions = None
    try:
        return control()
    except hooks.UnknownTriton as error:
        return error.hook


def damaged_log():
    for log in Path("cache").rglob(assembler.LOG_FILE):
        log.write_bytes(b"\xff")
    return control()


def device_properties():
    import triton

    modes.start_compiler("sm90")
    properties, found = triton.runtime.driver.active.utils.get_device_properties(0), {}
    for name in ("mem_bus_width", "no_such_property"):
        try:
            properties[name]
        except Exception as error:  # noqa: BLE001
            found[name] = limits.limit_of(error)
    return found


def faults():
    modes.start_compiler("sm90")
    names = (
        "missing_in_helper shapes_in_helper last_config host_assertion unknown_option static_assertion bad_assembly "
        "no_allocator uses_libdevice uses_assembly cuda_graph rare_property checks_its_output "
        "divides_by_its_output breaks_after_a_check fractional_grid tall_grid forgets_the_device moves_its_tensors "
        "relaunches_without_constants relaunches_without_arguments"
    )
    return failures(load(KERNELS / "faults.py"), *names.split())


def gpu_proofs_with_no_driver():
    last = proving._prove(Group.GPU, "cpu")[-1]
    return last.hook, last.cause


def gpu_proofs():
    from triton.runtime import autotuner

    from attnbench._triton.fake_cuda import driver

    driver.install(TARGETS["sm90"])
    autotuner.do_bench = driver.autotuner.call_once
    return gpu_proofs_with_no_driver()


def refusals():
    return [target for target in TARGETS if modes.target_refusal(target)]


def described():
    return identity.describe("sm90")


def other_assembler():
    ptxas = shutil.copy(next(Path(identity.describe("")["triton_path"]).rglob("bin/ptxas")), Path.cwd())
    os.environ.update(identity.ptxas_variables(ptxas))
    return {"asked": ptxas, "used": [identity.describe(arch)["ptxas_path"] for arch in ("sm80", "sm90", "sm100")]}


main(
    *(cold, warm, compiled_elsewhere, moved_and_reworded, misaligned, amd, long_sequence, hooks_left),
    *(unreadable_evidence, damaged_log, device_properties, faults, refusals, described, other_assembler),
    *(gpu_proofs, gpu_proofs_with_no_driver),
)
