import pytest

pytestmark = pytest.mark.integration


@pytest.mark.parametrize("spread", ["batches", "heads", "rows", "decode"])
def test_our_kernels_reach_past_two_billion_elements(scenarios, spread):
    assert scenarios("far_offsets", "pytorch")[spread] is True
