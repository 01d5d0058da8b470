import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from attnbench._errors import InputError
from attnbench._model.case import ALIGNMENTS, Case, parse_case

lengths = st.integers(1, 40)
options = {
    "causal": st.booleans(),
    "align": st.sampled_from(ALIGNMENTS),
    "window": st.integers(0, 50),
    "dropout": st.sampled_from([0.0, 0.1, 1e-05]),
    "scale": st.sampled_from([0.0, 0.2, 1e-07, 1e22]),
    "strided": st.booleans(),
    "kv_heads": st.sampled_from([0, 1, 2]),
    "chunk": st.sampled_from([0, 0, 1, 3, 7, 50]),
    "softcap": st.sampled_from([0.0, 50.0, 0.5, 1e20]),
    "head_dim_v": st.sampled_from([0, 4, 8, 16]),
    "alibi": st.booleans(),
}
dense = st.builds(
    Case, st.integers(1, 3), st.just(4), lengths, st.just(8), kv_len=lengths, bias=st.booleans(), **options
)


@st.composite
def packed(draw):
    pairs = [(draw(lengths), draw(lengths)), *draw(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9))))]
    q_lens, kv_lens = zip(*pairs, strict=True)
    chosen = {name: draw(strategy) for name, strategy in options.items()}
    return Case(len(pairs), 4, max(q_lens), 8, q_lens=q_lens, kv_lens=kv_lens, **chosen)


quick = settings(max_examples=200, derandomize=True, deadline=None)


@quick
@given(dense | packed())
def test_an_id_reads_back_as_its_case(case):
    assert parse_case(case.id) == case


@quick
@given(dense | packed())
def test_flops_are_counted_from_the_mask(case):
    pairs = keys_read = 0
    for q_len, kv_len in case.lengths:
        read = set()
        for row in range(q_len):
            diagonal = row + (kv_len - q_len if case.align == "bottom_right" else 0)
            seen = [key for key in range(kv_len) if not (case.causal and key > diagonal)]
            seen = [key for key in seen if not case.window or abs(key - diagonal) < case.window]
            seen = [key for key in seen if not case.chunk or key // case.chunk == diagonal // case.chunk]
            read.update(seen)
            assert list(case.key_range(row, q_len, kv_len)) == seen
            pairs += len(seen)
        keys_read += len(read)
    width, queries = case.head_dim + case.v_dim, sum(q_len for q_len, _ in case.lengths)
    assert case.flops == 2 * pairs * case.heads * width
    assert case.bias or case.bytes_moved == 2 * width * (queries * case.heads + keys_read * case.kv_heads)


def test_an_fp8_cache_moves_half_the_bytes_and_absorbed_mla_reads_its_cache_once():
    decode = "16x32x1x128-bf16-fwd-kv=8192-kv_heads=8-page=16"
    rows, cache = 2 * 16 * 32 * 128 * 2, 2 * 16 * 8 * 8192 * 128
    assert [parse_case(decode + more).bytes_moved for more in ("", "-kv_dtype=fp8")] == [rows + 2 * cache, rows + cache]
    mla = parse_case("64x16x1x576-bf16-fwd-kv=8192-kv_heads=1-page=64-head_dim_v=512-mla")
    assert mla.bytes_moved == 2 * 64 * (16 * (576 + 512) + 8192 * 576)
    assert mla.needed_claims == {"paged", "mla"}


def test_a_served_batch_has_one_short_id_and_older_ids_stay():
    served = parse_case("34x8x64x64-bf16-fwd-page=16-q_lens=2x64+32x1-kv_lens=64+64+32x100")
    assert served.id == "34x8x64x64-bf16-fwd-kv=100-page=16-q_lens=64+64+32x1-kv_lens=64+64+32x100"
    assert parse_case("9x1x5x8-fp16-fwd-q_lens=9x5").id == "9x1x5x8-fp16-fwd-q_lens=5+5+5+5+5+5+5+5+5"
    plain = "2x1x1x8-fp16-fwd-kv=9-scale=1.0-page=4-softcap=50"
    assert parse_case("2x1x1x8-fp16-fwd-softcap=50.0-scale=1-page=4-kv_lens=9+9-head_dim_v=8").id == plain


def test_backward_counts_as_two_and_a_half_forwards():
    forward, backward, both = (Case(1, 1, 8, 8, mode=mode).flops for mode in ("fwd", "bwd", "fwd_bwd"))
    assert (backward, both) == (2.5 * forward, 3.5 * forward)


def test_alignment_is_part_of_a_case_only_where_it_matters():
    assert Case(1, 1, 8, 8, causal=True, align="top_left") == Case(1, 1, 8, 8, causal=True)
    assert Case(1, 1, 8, 8, causal=True, kv_len=9, align="top_left").features == {"cross", "top_left"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0x1x1x1-fp16-fwd", "batch is 0"),
        ("1x4x8x8-fp16-fwd-kv_heads=3", "must divide"),
        ("1x4x64x8192-fp16-fwd", "The order is B,H,S,D"),
        ("99999x99999x99999x64-fp16-fwd", "smaller shape"),
        ("1x1x8x8-fp15-fwd", "Did you mean 'fp16'"),
        ("1x1x8x8-fp8-bwd", "no backward"),
        ("1x1x8x8-fp16-fwd-dropout=nan", "dropout is nan"),
        ("2x1x8x8-fp16-fwd-q_lens=8", "give 2 lengths"),
        ("1x1x8x8-fp16-bwd-page=16", "page has no backward"),
        ("1x1x8x8-fp16-fwd-causal-kv=9-top_left-page=16", "aligned bottom right"),
        ("2x1x8x8-fp16-fwd-kv_lens=8+3", "kv_lens needs q_lens or page"),
        ("1x1x8x8-fp16-fwd-kv_dtype=int8", "Write fp8"),
        ("1x1x8x8-fp16-fwd-mla", "needs a head_dim_v below head_dim"),
        ("1x1x8x8-fp16-fwd-softcap=-1", "softcap is -1"),
        ("1x1x8x8-fp16-fwd-q_lens=99999999999x8", "cannot read"),
        ("1x1x8x8-fp16-fwd-casual", "not a case id"),
        ("", "not a case id"),
    ],
)
def test_an_impossible_case_is_refused_with_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_case(text)


class _NumPyFloat(float):
    def __repr__(self):
        return f"np.float64({float(self)})"


def test_computed_numbers_give_an_id_that_a_worker_can_read():
    case = Case(2, 2048 / 128, 64, 16, causal=1, scale=_NumPyFloat(0.25), q_lens=[64.0, 3])
    assert case.id == "2x16x64x16-fp16-fwd-causal-scale=0.25-q_lens=64+3"
    assert Case(1, 2, 64, 16, scale=1).id == parse_case("1x2x64x16-fp16-fwd-scale=1").id


@pytest.mark.parametrize("field", [{"window": 2.5}, {"kv_len": "64"}, {"scale": None}, {"causal": "false"}])
def test_a_value_of_another_kind_is_refused_by_name(field):
    with pytest.raises(InputError, match=f"{next(iter(field))} is .*must be"):
        Case(1, 2, 64, 16, **field)


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ("casual", "unknown field 'casual'. Did you mean 'causal'"),
        ("rotary=50", "unknown field 'rotary'. Choose from: alibi,"),
        ("window=wide", "cannot read 'window=wide'. It looks like window=100"),
        ("window", "cannot read 'window'"),
        ("causal=0", "causal takes no value"),
    ],
)
def test_the_field_at_fault_is_named(field, message):
    with pytest.raises(InputError, match=message):
        parse_case(f"2x4x64x64-fp16-fwd-{field}")
