from __future__ import annotations

import json
import os
import subprocess
from pathlib import Path

from attnbench._envs.environment import Environment
from attnbench._envs.resolve import resolve
from tests.envs.depot import PYTHON


def built(text: str | Path, **options: object) -> Environment:
    return resolve(str(text), report=lambda line: None, **options)


def spec(*packages: str, name: str = "env", more: str = "") -> Path:
    path = Path(f"{name}.toml")
    path.write_text(f'format = 1\npython = "{PYTHON}"\npackages = {json.dumps(packages)}\n{more}\n')
    return path


def evaluate(environment: Environment, expression: str) -> object:
    """The expression's value inside the environment, where `load` imports and `metadata` is importlib's."""
    code = f"from importlib import import_module as load, metadata; import json; print(json.dumps({expression}))"
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, environment.overlays))}
    return json.loads(subprocess.check_output([environment.python, "-c", code], env=variables, cwd="/"))


def versions(environment: Environment, *modules: str) -> object:
    return evaluate(environment, f"[load(name).__version__ for name in {modules!r}]")
