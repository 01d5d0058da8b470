"""The plans of the persistent kernels. Gluon cannot be interpreted, so this is their only check without a GPU."""

import collections

import pytest

from attnbench._kernels import schedule
from attnbench._model.case import parse_case

IDS = [
    "2x3x333x64-fp16-fwd",
    "1x2x700x64-fp16-fwd-causal",
    "1x1x1x64-fp16-fwd",
    "1x2x70x64-fp16-fwd-causal-kv=390",
    "1x2x390x64-fp16-fwd-causal-kv=50",  # rows with no keys
    "1x2x70x64-fp16-fwd-causal-kv=390-top_left",  # keys that no row sees
    "1x1x600x64-fp16-fwd-window=140",
    "2x14x200x64-fp16-fwd-causal-kv_heads=2-window=30",
]
CASES = [parse_case(each) for each in IDS]


def tiles_of(hands):
    assert all(hands)
    tiles = [tile for hand in hands for tile in hand]
    assert all(tile.steps >= 1 and tile.heads >= 1 for tile in tiles)
    return tiles


def seen(case, query):
    return case.key_range(query, case.seq_len, case.kv_len)


@pytest.mark.parametrize("queries", [128, 192])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_each_query_is_in_one_tile_that_reaches_all_its_keys(case, queries):
    owners = collections.Counter()
    for tile in tiles_of(schedule.forward(case, queries, 128, 5, 64)):
        assert tile.first % 64 == 0
        for query in range(max(tile.first, 0), min(tile.first + queries, case.seq_len)):
            owners[tile.batch, tile.head, query] += 1
            assert set(seen(case, query)) <= set(range(tile.start, tile.start + 128 * tile.steps))
    assert (len(owners), set(owners.values())) == (case.batch * case.heads * case.seq_len, {1})


@pytest.mark.parametrize("most_splits", [1, 3])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_each_key_meets_every_query_that_sees_it_once(case, most_splits):
    group = case.heads // case.kv_heads
    splits = min(most_splits, group)
    tiles = tiles_of(schedule.backward(case, 64, 128, 5, splits))
    blocks = -(-case.kv_len // 128)
    visits = collections.Counter()
    for tile in tiles:
        keys = set(range(tile.first, tile.first + 128))
        needed = {query for query in range(case.seq_len) if keys.intersection(seen(case, query))}
        assert needed <= set(range(tile.start, tile.start + 64 * tile.steps))
        assert tile.start + 64 * (tile.steps - 1) < case.seq_len
        for head in range(tile.head, tile.head + tile.heads):
            assert head // group == tile.target // splits
            visits[tile.batch, head, tile.first] += 1
    assert (len(visits), set(visits.values())) == (case.batch * case.heads * blocks, {1})
    written = {(tile.batch, tile.target, tile.first) for tile in tiles}
    assert len(written) == len(tiles) == case.batch * case.kv_heads * splits * blocks


@pytest.mark.parametrize(
    "case", ["8x12x1024x64-fp16-fwd-causal", "2x16x8192x128-bf16-fwd-causal", "1x16x16384x128-bf16-fwd-causal"]
)
def test_causal_work_is_dealt_evenly(case):
    loads = [sum(tile.steps for tile in hand) for hand in schedule.forward(parse_case(case), 128, 128, 132, 64)]
    assert len(loads) == 132
    assert max(loads) < 1.05 * sum(loads) / 132
