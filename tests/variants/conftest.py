import json
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def examine(python_with_torch):
    """Gives the result of each (function, case id) of a kernel file, by that pair."""

    def results(file, cells):
        argument = json.dumps([[str(file), *cell] for cell in cells])
        return dict(
            zip(cells, json.loads(python_with_torch(Path(__file__).with_name("examine.py"), argument)), strict=True)
        )

    return results
