from pathlib import Path

from importlinter.cli import lint_imports


def test_imports_between_packages_run_one_way():
    """The layers are in pyproject.toml."""
    assert lint_imports(config_filename=str(Path(__file__).parents[1] / "pyproject.toml"), no_cache=True) == 0
