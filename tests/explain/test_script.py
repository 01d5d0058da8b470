"""A launch as source: names that clash, and values of every kind."""

import collections
import math
import os
import random
from types import SimpleNamespace

import pytest

from attnbench._explain import script
from attnbench._explain.source import Source
from attnbench._model.launch import ANY_GLOBALS, Function, Launch, Memory, content_name, data_folder


def function(name, body, **names):
    return Function(name, f"def {name}(x):\n    return {body}  # é STEP\n", "k.py", 1, "jit", names=names)


def calls(index):
    return {"kind": "function", "index": index}


def evaluated(launch, value, other=None):
    source = Source(launch, other or launch, {"grid"})
    text = source.value(value)
    scope = {"triton": SimpleNamespace(jit=lambda body: body), "tl": SimpleNamespace(constexpr=lambda each: each)}
    exec("\n".join([*source.imports, *source.definitions]), scope)
    return eval(text, scope)


def test_functions_of_several_modules_keep_their_own_globals():
    helpers = {"kind": "module", "members": {"add": calls(2)}}
    functions = [
        function("kernel", "helpers.add(add(x)) * STEP + grid", add=calls(1), helpers=helpers, STEP=100, grid=7),
        function("add", "len('é') * x + STEP", STEP=1),
        function("add", "x + STEP", STEP={"kind": "constexpr", "value": 10}),
    ]
    assert evaluated(Launch("kernel", "", functions), calls(0))(0) == 1107


def test_what_the_sides_import_from_different_places_is_found_on_either():
    def launch(name):
        return Launch("k", "", [function("k", "root(x)", root={"kind": "import", "module": "math", "name": name})])

    assert evaluated(launch("removed"), calls(0), launch("sqrt"))(9) == 3


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("it's\n", "it's\n"),
        ({"kind": "float", "value": "-inf"}, -math.inf),
        ({"kind": "tuple", "items": [{"kind": "int", "value": 3}], "fields": []}, (3,)),
        ({"kind": "tuple", "items": [1, 2], "fields": ["a", "b"]}, (1, 2)),
        ({"kind": "list", "items": [None], "fields": []}, [None]),
        ({"kind": "enum", "members": {"A": 1, "B": 2}, "name": "B", "integers": True}, 2),
        (
            {
                "kind": "object",
                "class": {"kind": "import", "module": "collections", "name": "Counter"},
                "fields": {"a": 2},
            },
            collections.Counter(a=2),
        ),
    ],
)
def test_values(value, expected):
    assert evaluated(Launch("k", ""), value) == expected


def test_a_class_stays_one_and_any_global_is_allowed_as_in_the_program(monkeypatch):
    monkeypatch.setenv(ANY_GLOBALS, "0")
    made = evaluated(Launch("k", "", any_globals=True), {"kind": "module", "members": {"N": 2}, "is_class": True})
    assert (type(made), made.N, os.environ[ANY_GLOBALS]) == (type, 2, "1")


def with_integers(folder, content):
    data_folder(folder).mkdir()
    (data_folder(folder) / content_name(content)).write_bytes(content)
    tensor = {
        "kind": "tensor",
        "memory": 0,
        "dtype": "int32",
        "shape": [len(content) // 4],
        "strides": [1],
        "offset": 0,
    }
    launch = Launch(
        "k",
        "",
        [function("k", "x")],
        {"x": tensor},
        grid=[1],
        memory=[Memory(len(content), before=content_name(content))],
    )
    return script.write(launch, launch, script.runs(), ["a cause\nraise SystemExit"], [folder])


def test_a_script_holds_its_integers_and_its_heading_stays_a_comment(tmp_path):
    text = with_integers(tmp_path, b"\x01\0\0\0\xff\xff\xff\xff")
    assert "torch.tensor([1, -1], dtype=torch.int32)" in text
    assert "SystemExit" not in compile(text, "script", "exec").co_names


def test_integers_that_do_not_fit_a_script_are_not_made_up(tmp_path):
    with pytest.raises(script.TooLarge):
        with_integers(tmp_path, random.Random(0).randbytes(1 << 19))
