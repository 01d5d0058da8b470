import math

from hypothesis import given, settings
from hypothesis import strategies as st

from attnbench._bisect.records import Mark
from attnbench._bisect.search import MOST_SKIPS_IN_A_ROW, narrow

seeded = settings(derandomize=True, deadline=None, database=None)


def search(length, first_bad, skips=(), first=()):
    asked = []

    def test(place):
        asked.append(place)
        return Mark.SKIP if place in skips else Mark.BAD if place >= first_bad else Mark.GOOD

    return narrow(length, test, first), asked


@seeded
@given(st.data(), st.integers(2, 2000))
def test_it_finds_the_boundary_in_logarithmic_steps(data, length):
    first_bad = data.draw(st.integers(1, length - 1))
    bounds, asked = search(length, first_bad)
    assert bounds == (first_bad - 1, first_bad)
    assert len(asked) <= math.ceil(math.log2(length))


@seeded
@given(st.data(), st.integers(3, 40))
def test_with_skips_the_range_holds_the_culprit_and_nothing_that_could_be_tested(data, length):
    inner = st.integers(1, length - 2)
    first_bad, first = data.draw(st.integers(1, length - 1)), data.draw(st.sets(inner))
    skips = data.draw(st.sets(inner, max_size=MOST_SKIPS_IN_A_ROW - 1))
    (good, bad), asked = search(length, first_bad, skips, first)
    assert good < first_bad <= bad
    assert set(range(good + 1, bad)) <= skips
    assert not {good, bad} & skips
    assert len(asked) == len(set(asked))
    assert not {0, length - 1} & set(asked)


@seeded
@given(st.lists(st.sampled_from([Mark.GOOD, Mark.BAD]), max_size=30))
def test_a_history_that_breaks_more_than_once_still_gives_a_true_boundary(inner):
    marks = [Mark.GOOD, *inner, Mark.BAD]
    good, bad = narrow(len(marks), marks.__getitem__)
    assert marks[good : bad + 1] == [Mark.GOOD, Mark.BAD]


def test_it_gives_up_when_nothing_builds():
    bounds, asked = search(1000, 500, skips=range(1000))
    assert (bounds, len(asked)) == ((0, 999), MOST_SKIPS_IN_A_ROW)


def test_it_steps_well_clear_of_a_broken_stretch():
    bounds, asked = search(1000, 900, skips=range(450, 550))
    assert bounds == (899, 900)
    assert sum(450 <= place < 550 for place in asked) == 1


def test_preferred_places_spare_the_others():
    assert set(search(9, 6, first={2, 5, 6})[1]) <= {2, 5, 6}
