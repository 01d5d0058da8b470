"""Which cases each backend's kernels take. It needs only the case."""

from __future__ import annotations

from attnbench._kernels.tilings import MAX_DECODE_QUERIES, v_in_k
from attnbench._model.case import Case
from attnbench._model.wording import Reason

_BANDS = ("gqa", "cross", "bottom_right", "top_left", "window", "strided")
_PORTABLE = (*_BANDS, "softcap", "sinks", "alibi", "chunk", "head_dim_v", "mla")
# A descriptor clips at the end of the tensor, not at the end of one packed sequence.
FEATURES = {
    "triton": (*_PORTABLE, "bias", "varlen", "paged", "fp8_kv"),
    "triton_tma": _PORTABLE,
    "gluon": (*_BANDS, "paged", "mla"),
}
# Of K and V. They are DeepSeek's, whose keys fill shared memory.
MLA_WIDTHS = 576, 512
_WIDEST = 256
# TMA needs rows that start on 16 bytes.
_TMA_STEP = 8
# The fewest keys in a wgmma.
_PAGE_STEP = 16


def refusal(family: str, case: Case) -> str:
    """Why a case is beyond the kernels though they take each of its features, or an empty string."""
    wide = v_in_k(family, case) and family != "triton_tma" and case.dtype != "fp32"
    widths = case.head_dim, case.v_dim
    for width, most in zip(widths, MLA_WIDTHS if wide else (_WIDEST, _WIDEST), strict=True):
        if width > most or (family != "triton" and width % _TMA_STEP):
            return Reason.NO_HEAD_DIM(head_dim=width)
    if family != "gluon":
        return ""
    lacking = {
        "prefill with pages or MLA": (case.page or case.mla) and case.seq_len > MAX_DECODE_QUERIES,
        f"pages of {case.page}": case.page % _PAGE_STEP,
        f"MLA of {case.head_dim} and {case.v_dim} columns": case.mla and widths != MLA_WIDTHS,
    }
    return next((Reason.NOT_CLAIMED(features=what) for what, asked in lacking.items() if asked), "")
