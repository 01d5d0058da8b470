"""What works with neither torch nor Triton."""

import functools
import gc
import importlib.util
from types import SimpleNamespace

import pytest

from attnbench._errors import InputError
from attnbench._model.toolchain import Platform
from attnbench._model.wording import Reason
from attnbench._triton import configs, limits, modes, sources
from attnbench._triton.inspection import artifact, assembler, identity, recorder


def test_a_hook_is_named_only_where_it_tells_configs_apart():
    def labels(*hooks):
        return configs.labels([SimpleNamespace(pre_hook=each) for each in hooks], lambda _: "B=1")

    def filling(value):
        return lambda given: given.fill_(value)

    assert labels(*[lambda given: given for _ in "ab"]) == ["B=1"] * 2
    assert labels(functools.partial(print, 1), functools.partial(print, 1)) == ["B=1"] * 2
    assert labels(print, None, print) == ["B=1, pre_hook=print", "B=1, pre_hook=None", "B=1, pre_hook=print"]
    assert labels(functools.partial(print, 1), functools.partial(print, 2))[1] == "B=1, pre_hook=print #2"
    assert labels(filling(0), filling(1)) == ["B=1, pre_hook=<lambda>", "B=1, pre_hook=<lambda> #2"]


def test_targets():
    assert modes.platform_of("sm120") == Platform("cuda", "sm120")
    assert modes.platform_of("gfx950") == Platform("rocm", "gfx950")
    with pytest.raises(InputError, match="Did you mean 'sm90'"):
        modes.platform_of("sm_90")


@pytest.mark.skipif(bool(importlib.util.find_spec("triton")), reason="Triton is installed here")
def test_without_triton():
    identity.preload()
    assert identity.describe("sm90") == dict.fromkeys(identity.KEYS, "")
    refusal = modes.target_refusal("sm90")
    assert (refusal.template, refusal.values) == (Reason.NOT_INSTALLED, {"package": "triton"})
    with recorder.recording() as recording:
        pass
    assert (recording.launches, recording.evidence()) == (0, [])


def test_the_hash_follows_contents_and_not_places(tmp_path, write):
    for copy, text in (("a", "one"), ("b", "one"), ("c", "two")):
        write(f"{copy}/language/core.py", "the same")
        write(f"{copy}/_C/libtriton.so", "native")
        (tmp_path / copy / "backend").symlink_to(write(f"{copy}-backend/compiler.py", text).parent)
    a, b, c = (identity._code_hash(tmp_path / copy) for copy in "abc")
    assert a == b != c
    write("b/_C/libtriton.so", "Native")
    assert identity._code_hash(tmp_path / "b") != a


def test_the_commit_is_read_from_the_distribution(tmp_path, write):
    write("pytorch_triton-3.9.0.dist-info/METADATA", "Name: pytorch-triton\nVersion: 3.9.0+git1a2b3c4d\n")
    write("pytorch_triton-3.9.0.dist-info/RECORD", "triton/__init__.py,,\n")
    assert identity._commit(write("triton/__init__.py", "").parent) == "1a2b3c4d"


def test_the_assemblers_log():
    log = """ptxas info    : (C7510) Potential Performance Loss: wgmma is serialized due to calls in the function 'fwd'
        96 bytes stack frame, 84 bytes spill stores, 100 bytes spill loads
        ptxas info    : Used 255 registers, used 1 barriers"""
    assert (assembler.registers(log), assembler.spill_bytes(log)) == (255, 84)
    assert assembler.notes(log) == ["wgmma is serialized due to calls"]


def test_only_loads_that_a_loop_waits_for_count_as_blocking():
    ttgir = """
    %q = tt.load %a : tensor<128x64x!tt.ptr<f16>, #blocked>
    %r = scf.for %i = %c0 to %n step %c1 {
      %k = tt.load %b : tensor<64x64x!tt.ptr<f16>, #blocked>
      %row = tt.load %c : tensor<64x!tt.ptr<f32>, #blocked>
      ttng.init_barrier %for_matrix, 1 : !ttg.memdesc<1xi64>
      ttng.init_barrier %for_tma, 1 : !ttg.memdesc<1xi64>
      ttng.barrier_expect %for_tma, 8192, %true : !ttg.memdesc<1xi64>
      ttng.barrier_expect %pipelined, 8192, %true : !ttg.memdesc<1xi64>
    }
    %z = tt.load %a : tensor<128x64x!tt.ptr<f16>, #blocked>"""
    assert artifact.count_instructions({"ttgir": ttgir, "ptx": " "})["blocking_load"] == 2


def test_an_attribute_that_a_fake_lacks_is_a_limit_even_if_another_error_quotes_it():
    def error_of(owner, rewrap=None):
        try:
            try:
                return owner.uuid
            except AttributeError as error:
                if rewrap:
                    raise RuntimeError(rewrap(error)) from None
                raise
        except (AttributeError, RuntimeError) as error:
            return error

    assert "'uuid'" in limits.limit_of(error_of(limits.PartialFake()))
    assert "'uuid'" in limits.limit_of(error_of(limits.PartialFake(), repr))
    assert limits.limit_of(error_of(limits.PartialFake(), lambda error: "the kernel's own fault")) == ""
    assert limits.limit_of(error_of(object())) == ""


def test_an_error_is_placed_in_a_function_that_the_fork_server_imported():
    class JITFunction:
        src, fn = "def helper(): ...", sources.running_places

    function, error = JITFunction(), ValueError()
    error.src = function.src
    gc.freeze()
    assert [file for file, _ in sources.compiled_places(error)] == [sources.__file__]
