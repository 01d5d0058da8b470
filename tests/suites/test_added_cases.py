import pytest

from attnbench._backends._user import DECLARABLE
from attnbench._suites.kernel_files import declared_by, read_kernel
from attnbench._suites.selection import Selection

KERNEL = "\ndef attention(q, k, v, *, causal, scale): ...\n"


def added(write, source, **selection):
    return Selection(kernels=(read_kernel(str(write("k.py", source + KERNEL))),), **selection).added_cases("k")


@pytest.mark.parametrize(
    ("source", "declared"),
    [
        ("", set()),
        ("SUPPORTS = {'gqa', 'window'}", {"gqa", "window"}),
        ("SUPPORTS: tuple = ('gqa',)", {"gqa"}),
        ("SUPPORTS = ('gqa')", {"gqa"}),
        ("SUPPORTS = set('gqa window'.split())", set(DECLARABLE)),
        ("SUPPORTS = {'gqa'}\nSUPPORTS.add('window')", set(DECLARABLE)),
        ("from elsewhere import SUPPORTS", set(DECLARABLE)),
    ],
)
def test_what_a_file_may_declare(write, source, declared):
    assert declared_by(read_kernel(str(write("k.py", source + KERNEL))).files[0]) == declared


@pytest.mark.parametrize(("source", "declared"), [("SUPPORTS = {'gqa'}", {"gqa"}), ("", {"window"})])
def test_its_own_declaration_hides_a_neighbours(write, source, declared):
    write("other.py", "SUPPORTS = {'window'}")
    assert declared_by(read_kernel(str(write("k.py", f"from other import *\n{source}{KERNEL}"))).files[0]) == declared


def test_every_feature_gets_a_case(write):
    cases = added(write, f"SUPPORTS = {set(DECLARABLE)}")
    assert {word for case in cases for word in (*case.features, case.dtype)} >= set(DECLARABLE)


def test_a_kernel_gets_the_forgotten_sizes_and_nothing_that_it_does_not_declare(write):
    cases = added(write, "SUPPORTS = {'gqa', 'window'}")
    assert {word for case in cases for word in case.features} == {"gqa", "window"}
    assert any(case.head_dim == 96 for case in cases)
    assert any(case.heads // case.kv_heads > 16 for case in cases)
    assert any(0 < case.window < 32 for case in cases)


@pytest.mark.parametrize("beside", [set(), {"gqa"}])
@pytest.mark.parametrize("feature", sorted(set(DECLARABLE) - {"top_left", "dropout", "fp8", "paged"}))
def test_a_kernel_that_takes_only_causal_paged_cases_gets_each_feature(write, feature, beside):
    cases = added(write, f"SUPPORTS = { ({'paged', feature} | beside) }")
    wanted = {feature} if feature == "chunk" else {feature, *beside}
    assert any(case.page and case.causal and wanted <= case.features for case in cases)


def test_a_paged_kernel_gets_several_queries_only_packed_and_no_feature_that_it_does_not_declare(write):
    cases = [case for case in added(write, "SUPPORTS = {'paged', 'sinks'}") if case.page]
    assert {(case.seq_len > 1, case.needed_claims - {"paged"}) for case in cases} == {
        (packed, frozenset(["varlen"] * packed + ["sinks"] * sinks))
        for packed in (False, True)
        for sinks in (False, True)
    }


def test_a_paged_kernel_gets_pages_below_and_above_a_usual_block(write):
    assert {case.page for case in added(write, "SUPPORTS = {'paged'}")} == {0, 1, 16, 128}


def test_a_paged_kernel_that_names_the_alignment_gets_a_speculative_decode(write):
    cases = added(write, "SUPPORTS = {'paged', 'bottom_right'}")
    assert [case.seq_len for case in cases if case.page and not case.varlen and case.seq_len > 1] == [4]


def test_sinks_and_alibi_each_meet_grouped_heads_and_not_each_other(write):
    cases = [case for case in added(write, "SUPPORTS = {'paged', 'gqa', 'sinks', 'alibi'}") if case.page]
    grouped = {(case.sinks, case.alibi) for case in cases if case.varlen and "gqa" in case.features}
    assert grouped == {(True, False), (False, True)}


def test_only_the_default_suite_has_them_and_the_flags_apply(write):
    assert added(write, "", suite="smoke") == added(write, "", shapes=((1, 1, 64, 64),)) == []
    assert [case.id for case in added(write, "", modes=("fwd",), dtypes=("bf16",))] == ["1x2x256x96-bf16-fwd-causal"]
