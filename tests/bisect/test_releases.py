import zipfile

import pytest

from attnbench._bisect import bisection, swaps
from attnbench._bisect.releases import Releases
from attnbench._compare.comparison import Rules
from attnbench._envs import overlays, pins
from attnbench._errors import InputError
from attnbench._runner.progress import Progress
from attnbench._suites.selection import Selection
from tests.bisect.world import CASE, failing, working


def wheel(folder, name):
    zipfile.ZipFile(folder / name, "w").close()


def unpacked(package, version):
    (package / "runtime").mkdir(parents=True)
    (package / "runtime" / "jit.py").touch()
    (package / "__init__.py").write_text(f"__version__ = '{version}'\n")


def test_a_folder_is_searched_with_no_index(world, monkeypatch, tmp_path):
    folder, laid = tmp_path / "tritons", []
    unpacked(folder / "old" / "triton", "3.3.1")
    unpacked(folder / "triton-3.6", "3.6.0")
    for name in ("triton-3.5.0-cp312-cp312-any", "triton-3.5.0-cp313-cp313-any", "numpy-3.4.0-py3-none-any"):
        wheel(folder, f"{name}.whl")
    versions = {"old": "3.3.1", "triton-3.6": "3.6.0", "triton-3.5.0-cp312-cp312-any.whl": "3.5.0"}

    def lay(environment, path, report):
        laid.append(path.name)
        return swaps.with_release("triton", versions[path.name], type("Host", (), {"environment": environment}), report)

    monkeypatch.setattr(overlays, "lay_path", lay)
    monkeypatch.delattr(pins, "releases")
    world.behave = lambda loaded: failing() if loaded.triton >= (3, 4) else working()
    found = bisection.bisect("3.2.0", "3.9.0", Selection(cases=(CASE,)), Rules(), Progress(), fresh=True, folder=folder)
    assert (found.last_good, found.first_bad, len(laid)) == ("3.3.1", "3.5.0", 2)
    assert found.verdict.endswith("tritons were searched.")


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["numpy-2.3.5-py3-none-any.whl"], "holds no Triton"),
        (["triton.whl"], "has no wheel's name"),
        (["triton-3.9.0+git1a-py3-none-any.whl", "triton-3.9.0+git2b-py3-none-any.whl"], "their order is not known"),
    ],
)
def test_a_folder_that_cannot_be_searched(tmp_path, names, message):
    for name in names:
        wheel(tmp_path, name)
    with pytest.raises(InputError, match=message):
        Releases(tmp_path)
    with pytest.raises(InputError, match="cannot read"):
        Releases(tmp_path / names[0])
