"""Launches that fail, some by the kernel's fault and some not. A comment marks the line that is to blame."""

import torch
import triton
import triton.language as tl
from fault_helpers import adds_unequal_shapes, calls_what_is_missing
from triton.language.extra import libdevice


@triton.jit
def apply(pointer, WHAT: tl.constexpr):
    places = pointer + tl.arange(0, 128)
    x = tl.load(places)
    if WHAT == "shapes":
        x = adds_unequal_shapes(x)
    if WHAT == "libdevice":
        x = libdevice.j0(x)
    if WHAT == "assembly":
        x = tl.inline_asm_elementwise("brev.b32 $0, $1;", "=r,r", [x], tl.float32, True, 1)
    if WHAT == "bad assembly":
        x = tl.inline_asm_elementwise("nonsense.f32 $0, $1;", "=r,r", [x], tl.float32, True, 1)
    tl.static_assert(WHAT != "refused")  # fault: static_assertion
    tl.store(places, x)


@triton.jit
def copy_by_descriptor(pointer):
    descriptor = tl.make_tensor_descriptor(pointer, [16, 8], [8, 1], [8, 8])
    descriptor.store([8, 0], descriptor.load([0, 0]))


@triton.jit
def apply_missing(pointer):
    tl.store(pointer, calls_what_is_missing(tl.load(pointer)))


@triton.autotune([triton.Config({"BLOCK": 64}), triton.Config({"BLOCK": 96})], key=[])
@triton.jit
def clear(pointer, BLOCK: tl.constexpr):
    tl.store(pointer + tl.arange(0, BLOCK), 0.0)  # fault: last_config


@triton.jit
def fill(pointer):
    tl.store(pointer + tl.arange(0, 128), 1.0)


def missing_in_helper(x):
    apply_missing[(1,)](x)


def last_config(x):
    clear[(1,)](x)


def host_assertion(x):
    assert x.numel() == 1  # fault: host_assertion


def unknown_option(x):
    fill[(1,)](x, no_such_option=1)  # fault: unknown_option


def cuda_graph(x):
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        fill[(1,)](x)


def rare_property(x):
    return torch.cuda.get_device_properties(0).pci_bus_id


def checks_its_output(x):
    out = torch.empty_like(x)
    fill[(1,)](out)
    assert out.sum() == 128


def shapes_in_helper(x):
    apply[(1,)](x, "shapes")


def uses_libdevice(x):
    apply[(1,)](x, "libdevice")


def uses_assembly(x):
    apply[(1,)](x, "assembly")


def bad_assembly(x):
    apply[(1,)](x, "bad assembly")


def static_assertion(x):
    apply[(1,)](x, "refused")


def no_allocator(x):
    copy_by_descriptor[(1,)](x)


def divides_by_its_output(x):
    out = torch.zeros(128, device=x.device)
    fill[(1,)](out)
    return 1 / out[0].item()


def breaks_after_a_check(x):
    assert not torch.empty_like(x).isnan().any()
    fill[(1,)](x, no_such_option=1)


def fractional_grid(x):
    fill[(x.numel() / 128,)](x)  # fault: fractional_grid


def tall_grid(x):
    fill[(65536, 65535)](x)
    fill[(1, 65536)](x)  # fault: tall_grid


def forgets_the_device(x):
    fill[(1,)](torch.empty(128))  # fault: forgets_the_device


def moves_its_tensors(x):
    table = torch.ones(128)
    layer = torch.nn.Module()
    layer.register_buffer("table", table)
    with torch.device("cuda"):
        by_default = torch.ones(128)
    copies = (table.cuda(), table.to(x), table.to(device=x.device), table.type_as(x), torch.as_tensor(table, device=0))
    for reachable in (*copies, layer.to("cuda").table, by_default, table.pin_memory(), torch.empty(0)):
        fill[(1,)](reachable)
    assert all(each.is_cuda for each in (*copies, x))
    assert {each.device.type for each in (table, table.to(torch.float32), x.cpu(), x.to("cpu"))} == {"cpu"}


def reads_the_assembly(x):
    assert "st.global" in fill[(1,)](x).asm["ptx"]


def checks_shared_memory(x):
    assert fill.warmup(x, grid=(1,)).metadata.shared == 0


def relaunches_without_constants(x):
    apply[(1,)](x, "nothing")[(1, 1, 1)](x)


def relaunches_without_arguments(x):
    fill[(1,)](x)[(1, 1, 1)]()
