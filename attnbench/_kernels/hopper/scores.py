"""What a consumer does to a block of scores. It relies on how wgmma deals a row to four threads.

Of every eight columns a thread holds two, side by side.
"""

from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.language import constexpr, tensor

from attnbench._kernels.hopper.primitives import any_above, pack, pin
from attnbench._kernels.softmax import LOG2_E

# How far a row's logits may rise above its peak, in base 2, before the peak follows. The weights then still fit fp16.
_HEADROOM = gl.constexpr(12.0)
_LARGEST_WEIGHT = gl.constexpr(2**_HEADROOM.value)


class Band(NamedTuple):
    """Row r sees the columns from r + low to r + high."""

    low: Any
    high: Any
    rows: Any
    columns: Any


@gluon.jit
def _bits_before(column: tensor, lane: tensor) -> tensor:
    """One bit for each of a thread's columns, set for those before `column`."""
    distance = gl.minimum(gl.maximum(column[:, None] - lane, 0), 128)
    count = (distance >> 3) * 2 + gl.minimum(distance & 7, 2)
    return ~(gl.to_tensor(-1).to(gl.int64) << count.to(gl.int64)).to(gl.int32)


@gluon.jit
def hide(scores: tensor, band: Band, rows: tensor, start: tensor) -> tensor:
    """Masks up to 128 columns from `start`. Testing bits takes half the instructions of comparing columns."""
    gl.static_assert(scores.shape[1] <= 128)
    columns = gl.arange(0, scores.shape[1], gl.SliceLayout(0, scores.type.layout))[None, :]
    stop = gl.where(rows < band.rows, gl.minimum(rows + band.high + 1, band.columns), 0)
    seen = _bits_before(stop - start, columns & 6) & ~_bits_before(rows + band.low - start, columns & 6)
    return gl.where(seen & (1 << ((columns >> 3) * 2 + (columns & 1))) != 0, scores, float("-inf"))


@gluon.jit
def on_edge(band: Band, first: tensor, last: tensor, start: tensor, stop: tensor) -> tensor:
    """Whether one of these rows does not see one of these columns."""
    return (start < last + band.low) | (stop > gl.minimum(first + band.high + 1, band.columns))


@gluon.jit
def hide_at_edges(scores: tensor, band: Band, first: tensor, start: tensor, ABSENT_ROWS: constexpr) -> tensor:
    """For consecutive rows from `first`. ABSENT_ROWS says that those past the last must be masked too."""
    last = first + scores.shape[0] - 1
    masked = on_edge(band, first, last, start, start + scores.shape[1])
    if ABSENT_ROWS:
        masked |= last >= band.rows
    if masked:
        rows = pin(first) + gl.arange(0, scores.shape[0], gl.SliceLayout(1, scores.type.layout))
        scores = hide(scores, band, rows, start)
    return scores


@gluon.jit
def thread_sums(weights: tensor) -> tensor:
    """Four sums for each row, so that its threads need not exchange them until the end."""
    return gl.sum(gl.sum(weights.reshape([weights.shape[0], weights.shape[1] // 8, 4, 2]), 1), 2)


@gluon.jit
def by_row(values: tensor, like: tensor) -> tensor:
    """One value for each row, ready to be broadcast over `like`."""
    return gl.convert_layout(values, gl.SliceLayout(1, like.type.layout), assert_trivial=True)[:, None]


@gluon.jit
def row_maxima(scores: tensor) -> tensor:
    """In four chains for each row, since every maximum of one chain would wait for the one before."""
    chains = gl.max(scores.reshape([scores.shape[0], scores.shape[1] // 16, 2, 4, 2]), 1)
    maxima = gl.max(gl.max(gl.max(chains, 3), 1), 1)
    return gl.convert_layout(maxima, gl.SliceLayout(1, scores.type.layout), assert_trivial=True)


@gluon.jit
def absorb(scores: tensor, maxima: tensor, peak: tensor, totals: tensor, scale: tensor) -> tuple[tensor, ...]:
    """The weights of one block, the factor by which what came before decays, and the new peak and `thread_sums`."""
    scale_2 = scale * LOG2_E
    new_peak = gl.maximum(peak, maxima * scale_2)
    decay = gl.exp2(peak - new_peak)
    weights = gl.exp2(gl.fma(scores, scale_2, -new_peak[:, None]))
    return weights, decay, new_peak, totals * by_row(decay, totals) + thread_sums(weights)


@gluon.jit
def weigh(scores: tensor, peak: tensor, scale: tensor, DTYPE: constexpr) -> tuple[tensor, ...]:
    """The packed weights of one block and their `thread_sums`, against a peak that its scores may be above."""
    weights = gl.exp2(gl.fma(scores, scale * LOG2_E, -peak[:, None]))
    return pack(weights, DTYPE), thread_sums(weights)


@gluon.jit
def too_heavy(sums: tensor) -> tensor:
    """Whether one of this warp's rows may need a higher peak."""
    return any_above(sums, gl.full_like(sums, _LARGEST_WEIGHT))


@gluon.jit
def raise_peak(scores: tensor, peak: tensor, scale: tensor) -> tuple[tensor, ...]:
    """The new peak, and by what factor all before decays. Only rows that need it change: none depends on another."""
    maxima = row_maxima(scores) * (scale * LOG2_E)
    new_peak = gl.where(maxima > peak + _HEADROOM, maxima, peak)
    return new_peak, gl.exp2(peak - new_peak)


@gluon.jit
def conclude(peak: tensor, totals: tensor) -> tuple[tensor, ...]:
    """The factor that normalises a row's output, and its natural log-sum-exp: 0 and -inf if it saw no key."""
    total = gl.convert_layout(gl.sum(totals, 1), peak.type.layout, assert_trivial=True)
    # Right to 22 bits, since a total is about 1 or more. Triton's own take dozens of instructions.
    log = gl.inline_asm_elementwise("lg2.approx.ftz.f32 $0, $1;", "=r,r", [total], gl.float32, True, 1)
    inverse = gl.inline_asm_elementwise("rcp.approx.ftz.f32 $0, $1;", "=r,r", [total], gl.float32, True, 1)
    return gl.where(total == 0.0, 0.0, inverse), (peak + log) * (1.0 / LOG2_E)
