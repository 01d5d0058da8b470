import os
import subprocess
import sys

import pytest

# Prints the module's value, and how often its source was compiled.
CODE = """
import sys
from attnbench._worker import bytecode
bytecode.keep_in("kept")
compiled = []
sys.addaudithook(lambda event, arguments: compiled.append(1) if event == "compile" else None)
import module
print(module.VALUE, len(compiled))
"""


@pytest.fixture
def imported(tmp_path):
    def run(value, *flags):
        (tmp_path / "module.py").write_text(f"VALUE = {value}")
        os.utime(tmp_path / "module.py", (0, 0))
        variables = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
        command = [sys.executable, *flags, "-c", CODE]
        return subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True, check=True).stdout

    return run


def test_source_is_compiled_once_and_an_edit_of_the_same_size_and_time_is_seen(imported):
    assert [imported(value, "-B") for value in (1, 1, 2)] == ["1 1\n", "1 0\n", "2 1\n"]


def test_a_damaged_entry_is_made_again(imported, tmp_path):
    imported(1, "-B")
    [entry] = (tmp_path / "kept").iterdir()
    entry.write_bytes(entry.read_bytes()[:-9])
    assert [imported(1, "-B") for _ in range(2)] == ["1 1\n", "1 0\n"]


def test_nothing_is_kept_where_python_keeps_it(imported, tmp_path):
    assert imported(1) == "1 1\n"
    assert not (tmp_path / "kept").exists()
