"""Which cases the kernels take, and with which tiling."""

import pytest

from attnbench._kernels import support, tilings
from attnbench._model.case import parse_case

MLA = "x576-bf16-fwd-kv=900-kv_heads=1-head_dim_v=512-mla"


@pytest.mark.parametrize(
    ("family", "case", "reason"),
    [
        ("triton", "1x16x200" + MLA, ""),
        ("triton", "1x16x1x320-bf16-fwd-kv_heads=1-head_dim_v=256-mla", ""),
        ("triton", "1x16x1x576-bf16-fwd-kv_heads=1-head_dim_v=128-mla", "no head size 576"),
        ("triton", "1x16x1" + MLA.replace("bf16", "fp32"), "no head size 576"),
        ("triton", "1x1x8x257-bf16-fwd", "no head size 257"),
        ("triton", "1x1x8x64-bf16-fwd-head_dim_v=300", "no head size 300"),
        ("triton_tma", "1x16x1" + MLA, "no head size 576"),
        ("triton_tma", "1x1x8x64-bf16-fwd-head_dim_v=20", "no head size 20"),
        ("gluon", "1x16x16" + MLA, ""),
        ("gluon", "1x16x17" + MLA, "does not claim prefill with pages or MLA"),
        ("gluon", "1x1x17x64-bf16-fwd-page=16", "does not claim prefill with pages or MLA"),
        ("gluon", "1x1x1x64-bf16-fwd-page=8", "does not claim pages of 8"),
        ("gluon", "1x1x1x96-bf16-fwd-head_dim_v=64-mla", "does not claim MLA of 96 and 64 columns"),
    ],
)
def test_limits(family, case, reason):
    assert support.refusal(family, parse_case(case)) == reason


def decode_tiling(family, case):
    return tilings.choose(family, "decode", "sm90", parse_case(case))


def test_a_case_without_an_entry_gets_the_nearest():
    plain, paged, with_many_heads = (
        decode_tiling("triton", f"1x64x1x128-bf16-fwd-kv=900{more}") for more in ("", "-page=16", "-kv_heads=1-page=16")
    )
    assert with_many_heads == paged != plain


@pytest.mark.parametrize("page", [16, 32, 48, 64, 96, 256])
@pytest.mark.parametrize("head", ["x64-bf16-fwd", "x128-bf16-fwd", "x256-bf16-fwd", MLA])
def test_a_block_of_gluon_lies_in_one_page(head, page):
    case = parse_case(f"1x1x1{head}-page={page}")
    for tiling in (decode_tiling("gluon", case.id), *tilings.candidates("gluon", "decode", "sm90", case)):
        assert page % tiling.block_n == 0
        assert tiling.block_n >= 16
        assert tiling.stages >= 2
