import pytest

from attnbench._model.launch import Memory
from attnbench._model.program_case import with_decisions
from attnbench._runner.programs.matching import matched, on_inputs_of, with_scalars_of
from attnbench._runner.programs.observations import Seen
from tests.programs.launches import launch, tensor


def is_one_cell(old, new):
    rows = matched([{(each.kernel, each.case): Seen(each) for each in side} for side in (old, new)])
    assert next(iter(rows)) == (old[0].kernel, old[0].case)
    return all(all(row) for row in rows.values())


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({"constants": {"BM": 64, "FAST": True}}, {"constants": {"BM": 128, "FAST": False}}, True),  # autotuned
        ({"constants": {"BM": 64}}, {"constants": {"BM": 128}, "settings": "other"}, True),
        ({"kernel": "triton_poi_fused_add"}, {"kernel": "triton_poi_fused_add_view"}, True),
        ({"kernel": "triton_tem_fused"}, {"kernel": "triton_tem_fused_flex", "settings": "other"}, True),
        ({"kernel": "triton_poi_fused_add"}, {"kernel": "triton_poi_fused_exp", "settings": "other"}, False),
        ({"constants": {"CAUSAL": True}}, {"constants": {"CAUSAL": False}, "settings": "other"}, False),
        ({}, {"tensors": "longer"}, False),
        ({}, {"kernel": "another"}, False),
    ],
)
def test_launches_are_matched_by_what_they_are(old, new, expected):
    assert is_one_cell([launch(**old)], [launch(**new)]) is expected


def test_a_heuristic_that_decides_otherwise_makes_no_other_cell():
    old, new = (launch(constants={"HAS_BIAS": switch}) for switch in (True, False))
    old.case, new.case = with_decisions(old.case, "aaaa"), with_decisions(new.case, "bbbb")
    assert is_one_cell([old], [new])


def test_another_tests_launch_takes_the_sources_scalars_if_it_can():
    source, own = launch(), launch(body="1", arguments={"x": tensor(0), "out": tensor(1), "n": 3}, grid=[3])
    assert with_scalars_of(source, own) == launch(body="1")
    own.arguments["bias"] = 0.5
    assert with_scalars_of(source, own) is None
    assert with_scalars_of(source, launch(arguments={"x": tensor(0, shape=(2,))})) == source


def test_no_partner_is_guessed_among_several():
    assert not is_one_cell([launch(settings="a"), launch(settings="b")], [launch(settings="c")])
    assert is_one_cell([launch(settings="a"), launch(settings="b")], [launch(settings="c"), launch(settings="a")])


def test_the_same_launch_takes_the_sources_scalars_too():
    source, own = launch(), launch(data="b", arguments={"x": tensor(0), "out": tensor(1), "n": 3})
    assert on_inputs_of(source, own, edited=False).launch == source
    edited = on_inputs_of(source, own, edited=True).launch
    assert (edited.arguments["n"], edited.inputs) == (3, source.inputs)


def test_another_pick_keeps_its_config_and_grid():
    moved = on_inputs_of(launch(), launch(data="b", constants={"BM": 2}, grid=[2]), edited=False).launch
    assert (moved.constants, moved.grid, moved.inputs) == ({"BM": 2}, [2], ["a-x", "a-0"])


def test_tensors_follow_their_names_when_parameters_move_or_are_added():
    memory = [Memory(16, before="b-0", after="b-out"), Memory(16, before="b-x"), Memory(16, before="b-bias")]
    own = launch(body="1", arguments={"out": tensor(0), "x": tensor(1), "bias": tensor(2)}, memory=memory)
    moved = on_inputs_of(launch(), own, edited=True)
    assert moved.launch.inputs == ["a-0", "a-x", "b-bias"]
    assert moved.translated(["", "a-out"], ["mine", "", "also mine"]) == ["a-out", "", "also mine"]


def test_an_output_of_another_layout_cannot_be_compared():
    own = launch(body="1", arguments={"x": tensor(0), "out": tensor(1, shape=(2,))})
    assert on_inputs_of(launch(), own, edited=True) is None
