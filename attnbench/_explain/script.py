"""One launch as a script that needs only torch and Triton, and ends in a test of its finding."""

from __future__ import annotations

import array
import base64
import io
import re
import textwrap
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from attnbench._explain.source import Source
from attnbench._model.launch import Launch, Memory, find_content
from attnbench._model.message import Message
from attnbench._model.result import KernelEvidence
from attnbench._model.wording import Cause
from attnbench._text import one_line
from attnbench._triton.fake_cuda.targets import Target
from attnbench._triton.inspection.artifact import INSTRUCTIONS

# A GitHub issue holds 65,536 characters, and an attachment more. Beyond this a script is no longer one to read.
_MOST_PACKED_BYTES = 1 << 18
_MOST_LISTED = 64
_MOST_ARCHIVED_BYTES = 256 << 20
_ARRAY_CODES = {"int32": "i", "int64": "q"}
_STANDARD = ("base64", "os", "pathlib", "re", "statistics", "subprocess", "sys", "time", "zipfile", "zlib")
# The script's globals, and the variables of its `main`, which would hide a kernel of the same name.
_OWN_NAMES = {
    *(*_STANDARD, "GPUTarget", "NoGpu", "LIMIT", "storage", "random", "view", "saved", "differing", "arguments"),
    *("grid", "main", "code", "bundled", "compiled", "logs", "run", "run_and_keep_log", "figure", "evicting"),
    *("written", "times", "burst", "events", "start", "end", "each", "before", "_"),
}
_JIT_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg", "debug", "sanitize_overflow", "enable_fp_fusion")

_IN_A_CHILD = """\
if len(sys.argv) == 1:  # the compiler kills its process, so that is another one
    code = subprocess.run([sys.executable, __file__, "child"]).returncode
    sys.exit(f"The launch ended with {code}." if code else 0)"""

_INDUCTORS_PTXAS = """\
bundled = pathlib.Path(torch.__file__).with_name("bin") / "ptxas"
if bundled.is_file():  # as Inductor does, which wrote this kernel
    os.environ.setdefault("TRITON_PTXAS_PATH", str(bundled))"""

_NO_GPU = '''\
class NoGpu:
    """Enough of a driver to compile with."""

    def get_current_device(self):
        return 0

    def get_current_stream(self, device=None):
        return 0

    def get_current_target(self):
        return GPUTarget({target})


triton.runtime.driver.set_active(NoGpu())'''

_TENSORS = """\
def view(whole, dtype, shape, strides, offset=0):
    typed = whole[: len(whole) - len(whole) % dtype.itemsize].view(dtype)
    return typed.as_strided(shape, strides, typed.storage_offset() + offset)


def storage(size, misalignment=0, values=None):
    whole = torch.{make}(misalignment + size, dtype=torch.uint8, device={device!r})[misalignment:]
    if values is not None:
        values = values.view(torch.uint8)
        whole[: len(values)] = values
    return whole"""

_RANDOM = """\
def random(size, dtype):
    return torch.randn(size // dtype.itemsize, device="cuda").to(dtype)


torch.manual_seed(0)"""

# The bound is the one by which the launch was found to differ.
_SAVED = '''\
def saved(name):
    with zipfile.ZipFile(pathlib.Path(__file__).with_suffix(".zip")) as archive:
        return torch.frombuffer(bytearray(archive.read(name)), dtype=torch.uint8)


def differing(found, expected, rounding):
    """Allows 8 roundings of the largest among an element's 64 neighbours plus a typical one."""
    found, expected = found.cpu().flatten(), expected.flatten()
    if not expected.is_floating_point():
        return int((found != expected).sum())
    unit = max(rounding, torch.finfo(expected.dtype).eps / 2, 2**-17)
    found, expected = found.double(), expected.double()
    sizes = torch.nn.functional.pad(expected.nan_to_num(0, 0, 0).abs(), (0, -len(expected) % 64))
    sizes = sizes.view(-1, 64).amax(1).repeat_interleave(64)[: len(expected)]
    bound = 8 * unit * (sizes + (sizes[sizes > 0].median() if sizes.any() else 0))
    same = (found == expected) | (found.isnan() & expected.isnan()) | ((found - expected).abs() <= bound)
    return int((~same).sum())'''

_ALLOCATOR = """\
if hasattr(triton, "set_allocator"):
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))"""

_COMPILE = "compiled = {kernel}.run(grid=grid, warmup=True, **arguments)"

_FITS = """\
if compiled.metadata.shared > {most}:
    raise triton.OutOfResources(compiled.metadata.shared, {most}, "shared memory")
print("It compiles, and fits.")"""

_RUNS = """\
{kernel}[grid](**arguments)
torch.cuda.synchronize()
print("It runs.")"""

_COMPARE = """\
written = [(each, each.clone()) for each in [{written}]]
figure = 0
for _ in range(10):  # a race need not show every time
    for each, before in written:
        each.copy_(before)
    {kernel}[grid](**arguments)
    torch.cuda.synchronize()
    figure = max(figure, {differing})"""

_KEEP_LOG = """\
logs, run = [], subprocess.run

def run_and_keep_log(command, *args, **kwargs):  # Triton deletes what ptxas says
    done = run(command, *args, **kwargs)
    if "--gpu-name" in str(command):
        words = command.split() if isinstance(command, str) else command
        logs.append(pathlib.Path(words[words.index("2>") + 1] if "2>" in words else kwargs["stderr"].name).read_text())
    return done

subprocess.run, os.environ["TRITON_ALWAYS_COMPILE"] = run_and_keep_log, "1\""""

_JUDGE = """\
print({what!r}, figure)
sys.exit(figure {sign} LIMIT)"""

_TIME = """\
evicting = torch.empty(256 << 20, dtype=torch.int8, device="cuda")
written = [(each, each.clone()) for each in [{written}]]
times = []
for burst in range(30):
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(10)]
    for start, end in events:
        for each, before in written:
            each.copy_(before)
        evicting.zero_()  # clears the L2 cache, and hides the launch's own time
        start.record()
        {kernel}[grid](**arguments)
        end.record()
    torch.cuda.synchronize()
    times += [start.elapsed_time(end) * 1000 for start, end in events]
    time.sleep(sum(times[-10:]) / 1e6 if burst else 0)  # or the GPU would throttle
figure = round(statistics.median(times[20:]), 1)"""


class TooLarge(Exception):
    """The tensors whose values decide what the kernel does."""


@dataclass(frozen=True)
class Test:
    """How a script ends."""

    body: str  # with {kernel} for the kernel's name
    target: Target | None = None  # to compile for, with no GPU
    limit: float | None = None
    aborts: bool = False
    archived: bool = False  # its tensors' values come from `archive`


def compiles(target: Target, *, aborts: bool) -> Test:
    return Test(f"{_COMPILE}\n{_FITS.format(most=target.shared_bytes)}", target, aborts=aborts)


def runs() -> Test:
    return Test(_RUNS)


def keeps_outputs(launch: Launch, name: str) -> Test:
    """Of the argument `name`. A storage of one type is compared whole: a kernel may write beyond its view."""
    counts = []
    for tensor in (each for argument, each in launch.tensors() if argument == name):
        at, dtype = tensor["memory"], f"torch.{tensor['dtype']}"
        layout = f"{dtype}, {tuple(tensor['shape'])}, {tuple(tensor['strides'])}, {tensor['offset']}"
        if len(set(_types(launch, at))) == 1:
            layout = f"{dtype}, [{launch.memory[at].size} // {dtype}.itemsize], [1]"
        expected = f"saved('{'output' if launch.memory[at].after else 'input'}{at}')"
        if launch.memory[at].size:
            counts.append(f"differing(view(storage{at}, {layout}), view({expected}, {layout}), {launch.rounding})")
    written = ", ".join(f"storage{at}" for at, each in enumerate(launch.memory) if each.after)
    body = _COMPARE.replace("{written}", written).replace("{differing}", " + ".join(dict.fromkeys(counts)))
    return Test(f"{body}\n{_JUDGE.format(what=f'elements of {name} that differ:', sign='>')}", limit=0, archived=True)


def archive(launch: Launch, folders: Sequence[Path]) -> bytes:
    """The raw bytes of its storages, before and after."""
    parts = [
        (f"{stage}{at}", content, each.size)
        for at, each in enumerate(launch.memory)
        for stage, content in (("input", each.before), ("output", each.after))
        if content
    ]
    if sum(size for *_, size in parts) > _MOST_ARCHIVED_BYTES:
        raise TooLarge
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
        for name, content, _ in parts:
            file.write(find_content(content, folders), name)
    return packed.getvalue()


def takes_at_most(limit_us: float, launch: Launch) -> Test:
    """Integers that a launch changes are put back, since they may be a counter by which programs share the work."""
    written = [f"storage{at}" for at, each in enumerate(launch.memory) if each.after and not _float_type(launch, at)]
    body = _TIME.replace("{written}", ", ".join(written))
    return Test(f"{body}\n{_JUDGE.format(what='microseconds:', sign='>')}", limit=limit_us)


def keeps_code(target: Target, loss: Message, before: KernelEvidence, after: KernelEvidence) -> Test:
    """The limit lies halfway between the two sides' figures."""
    assembly = f"compiled.asm[{'amdgcn' if target.is_amd else 'ptx'!r}]"
    first, sign = "" if target.is_amd else f"{_KEEP_LOG}\n", ">"
    if loss.made_from(Cause.SERIALISED):
        what, limit, figure = "notes that wgmma is serialised:", 0.0, 'len(re.findall("wgmma.*serialized", logs[-1]))'
    elif loss.made_from(Cause.SPILLS_GREW):
        what, limit = "spilled bytes:", ((before.spill_bytes or 0) + (after.spill_bytes or 0)) / 2
        figure = 'sum(map(int, re.findall(r"(\\d+) bytes spill stores", logs[-1])))'
        figure = f'4 * int(re.search(r"vgpr_spill_count:\\s+(\\d+)", {assembly})[1])' if target.is_amd else figure
    else:
        names = list(filter(None, [loss.value("instruction")])) or ["async_copy", "tma"]
        names, sign = (["scalar_load"], ">") if loss.made_from(Cause.NO_VECTORISING) else (names, "<")
        first, what = "", f"{' and '.join(names)} instructions:"
        limit = sum(each.instructions.get(name, 0) for each in (before, after) for name in names) / 2
        figure = f'len(re.findall(r"{"|".join(INSTRUCTIONS[name] for name in names)}", {assembly}))'
    return Test(f"{first}{_COMPILE}\nfigure = {figure}\n{_JUDGE.format(what=what, sign=sign)}", target, limit)


def write(launch: Launch, other: Launch, test: Test, heading: Sequence[str], folders: Sequence[Path]) -> str:
    """`other` is the other side's launch, and `folders` hold the contents of the launch's tensors."""
    source = Source(launch, other, {*_OWN_NAMES, *(f"storage{at}" for at in range(len(launch.memory)))})
    kernel = source.function(0)
    # Inductor hands the compiler options that the JIT does not take.
    options = {name: value for name, value in launch.options.items() if not launch.generated or name in _JIT_OPTIONS}
    given = [f"    {name}={source.value(x)}," for name, x in (launch.arguments | launch.constants | options).items()]
    storages = [f"storage{at} = {_storage(launch, at, test, folders)}" for at in range(len(launch.memory))]
    limit = "" if test.limit is None else f"LIMIT = {test.limit:g}  # the good side keeps to it, and the bad does not"
    on_a_gpu = [_SAVED if test.archived else _RANDOM, _ALLOCATOR]
    setting = [
        *([_INDUCTORS_PTXAS] if launch.generated else []),
        *([_NO_GPU.format(target=_gpu_target(test.target))] if test.target else on_a_gpu),
        _TENSORS.format(make="empty", device="cpu") if test.target else _TENSORS.format(make="zeros", device="cuda"),
        "\n".join(filter(None, [*storages, f"grid = {tuple(launch.grid)}", "arguments = dict(", *given, ")", limit])),
        f"def main():\n{textwrap.indent(test.body.replace('{kernel}', kernel), '    ')}",
        "main()",
    ]
    used = "\n".join([*setting, _IN_A_CHILD if test.aborts else ""])
    standard = [f"import {name}" for name in _STANDARD if re.search(rf"(?<![\w.]){name}\.", used)]
    imports = ["import torch", "import triton", "import triton.language as tl", *sorted(source.imports)]
    imports += ["from triton.backends.compiler import GPUTarget"] if test.target else []
    opening = ["\n".join(f"# {one_line(line)}" for line in heading), "\n".join(standard), _IN_A_CHILD * test.aborts]
    return (
        "\n\n\n".join(["\n\n".join(filter(None, [*opening, "\n".join(imports)])), *source.definitions, *setting]) + "\n"
    )


def _gpu_target(target: Target) -> str:
    return f'"hip", "{target.arch}", {target.warp_size}' if target.is_amd else f'"cuda", {target.platform.sm}, 32'


def _types(launch: Launch, index: int) -> list[str]:
    return [tensor["dtype"] for _, tensor in launch.tensors() if tensor["memory"] == index]


def _float_type(launch: Launch, index: int) -> str:
    types = _types(launch, index)
    return types[0] if types and all("float" in each for each in types) else ""


def _storage(launch: Launch, index: int, test: Test, folders: Sequence[Path]) -> str:
    memory = launch.memory[index]
    if test.target or not memory.size:
        values = ""
    elif test.archived:
        values = f"saved('input{index}')"
    elif dtype := _float_type(launch, index):
        values = f"random({memory.size}, torch.{dtype})"
    else:
        values = _integers(
            memory, next(iter(_types(launch, index)), ""), find_content(memory.before, folders).read_bytes()
        )
    words = [
        str(memory.size),
        f"misalignment={memory.misalignment}" * bool(memory.misalignment),
        values and f"values={values}",
    ]
    return f"storage({', '.join(filter(None, words))})"


def _integers(memory: Memory, dtype: str, content: bytes) -> str:
    if not any(content):
        return ""
    numbers = array.array(_ARRAY_CODES.get(dtype, "B"))
    if (
        dtype in _ARRAY_CODES
        and len(content) <= _MOST_LISTED * numbers.itemsize
        and not len(content) % numbers.itemsize
    ):
        numbers.frombytes(content)
        return f"torch.tensor({numbers.tolist()}, dtype=torch.{dtype})"
    packed = base64.b85encode(zlib.compress(content))
    if len(packed) <= _MOST_PACKED_BYTES:
        return f"torch.frombuffer(bytearray(zlib.decompress(base64.b85decode({packed!r}))), dtype=torch.uint8)"
    if memory.after:  # an output
        return ""
    raise TooLarge
