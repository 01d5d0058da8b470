import pytest

from attnbench._envs.pins import releases
from attnbench._errors import InputError


def test_only_final_releases_with_a_wheel_for_our_python():
    assert [str(version) for version in releases("triton")] == ["3.1.0", "3.3.0", "3.3.1", "3.4.0"]


def test_an_unknown_package_is_bad_input():
    with pytest.raises(InputError, match="absent"):
        releases("absent")
