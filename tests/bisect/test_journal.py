import pytest

from attnbench._bisect.journal import Journal, journals_dir
from attnbench._compare.comparison import Rules
from attnbench._envs.environment import Environment
from attnbench._errors import InputError
from attnbench._model.run import Run
from attnbench._model.toolchain import Fingerprint
from attnbench._suites.kernel_files import read_kernel
from attnbench._suites.selection import Selection
from tests.bisect.world import failing, working

DONE = 3  # the ends and two steps


@pytest.fixture
def again(world, write):
    """After an interruption: bisects again, and gives the bisection with the number of executions that it took."""
    write("helper.py", "BLOCK = 64")
    write("mine.py", "import helper, os\nattention = os.environ.get('MY_TILE')")

    def bisect(**options):
        world.executions.clear()
        return world.bisect("3.2.0", "3.9.0", kernels=(read_kernel("mine.py"),), **options), len(world.executions)

    world.behave = lambda loaded: failing() if loaded.triton >= (3, 4) else working()
    world.interrupt_at = DONE
    with pytest.raises(KeyboardInterrupt):
        bisect()
    return bisect


def test_it_resumes_where_it_stopped_and_forgets_once_it_has_ended(again):
    resumed, rest = again()
    anew, whole = again()
    assert resumed.first_bad == anew.first_bad == "3.4.0"
    assert [step.resumed for step in resumed.steps] == [True, True, False]
    assert whole == rest + DONE
    assert not list(journals_dir().iterdir())


@pytest.mark.parametrize("change", ["kernel", "helper", "variable", "named variable", "timeout", "rules", "fresh"])
def test_no_step_is_reused_after_a_change(again, write, monkeypatch, change):
    changes = {
        "kernel": lambda: write("mine.py", "attention = 2"),
        "helper": lambda: write("helper.py", "BLOCK = 32"),
        "variable": lambda: monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "0"),
        "named variable": lambda: monkeypatch.setenv("MY_TILE", "32"),
    }
    options = {"timeout": {"timeout_s": 5.0}, "rules": {"rules": Rules(threshold=0.5)}, "fresh": {"fresh": True}}
    changes.get(change, lambda: None)()
    bisection, executions = again(**options.get(change, {}))
    assert executions == 1 + len(bisection.steps)


@pytest.mark.parametrize("damage", ["", "[]", '{"mark": "fine"}'])
def test_a_damaged_journal_costs_only_time(again, damage):
    for file in journals_dir().glob("*/*"):
        if file.name not in ("good.json", "bad.json", "loaded"):
            file.write_text(damage)
    bisection, _ = again()
    assert bisection.first_bad == "3.4.0"
    assert not any(step.resumed for step in bisection.steps)


@pytest.mark.parametrize("edited", ["overlay/helper/__init__.py", "site/triton/_C/libtriton.so"])
def test_a_package_that_is_edited_in_place_voids_the_ends(world, write, tmp_path, edited):
    def journal():
        return Journal([Environment("mine", "python", (tmp_path / "overlay",))] * 2, Selection(), 0.02)

    write("overlay/helper/__init__.py", "old"), write("site/triton/_C/libtriton.so", "old")
    journal().begin([Run(Fingerprint(name="mine", triton_path="site/triton"))] * 2)
    assert journal().ends()
    write(edited, "rebuilt")
    assert journal().ends() is None


def test_an_edit_during_the_search_stops_it(world, write):
    def behave(loaded):
        if len(world.executions) == DONE:
            write("mine.py", "attention = 'edited'")
        return failing() if loaded.triton >= (3, 4) else working()

    write("mine.py", "attention = 1")
    world.behave = behave
    with pytest.raises(InputError, match="was edited"):
        world.bisect("3.2.0", "3.9.0", kernels=(read_kernel("mine.py"),))
