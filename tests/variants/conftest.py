import json
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def examine(python_with_torch):
    """Gives the result of each (file, function, case id), by those three. One process does them all."""

    def results(cells):
        argument = json.dumps([[str(file), *rest] for file, *rest in cells])
        return dict(
            zip(cells, json.loads(python_with_torch(Path(__file__).with_name("examine.py"), argument)), strict=True)
        )

    return results
