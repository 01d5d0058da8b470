"""A launch's functions and values as Python source, in one namespace."""

from __future__ import annotations

import ast
import itertools
import math
import textwrap
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from attnbench._model.launch import ANY_GLOBALS, DECORATORS, Function, Launch, Value

_Origin = tuple[str, str]  # a module, and a name in it

_DECORATED_WITH = {"jit": "triton.jit", "constexpr_function": "triton.constexpr_function"}
_ALWAYS = {
    "torch": {"kind": "import", "module": "torch", "name": ""},
    "triton": {"kind": "import", "module": "triton", "name": ""},
    "tl": {"kind": "import", "module": "triton.language", "name": ""},
}


class Source:
    """`imports` and `definitions` grow with what the values that are asked for need."""

    def __init__(self, launch: Launch, other: Launch, reserved: set[str]) -> None:
        """`other` is the other side's launch, which may take the same things from other places in Triton."""
        self.imports: list[str] = []
        self.definitions: list[str] = []
        self._launch = launch
        theirs = {function.name: function.names for function in other.functions}
        self._elsewhere = dict(x for each in launch.functions for x in _moved(each.names, theirs.get(each.name, {})))
        self._bound: dict[str, object] = dict.fromkeys(reserved, object()) | _ALWAYS
        self._functions: dict[int, str] = {}
        if launch.any_globals:
            self.definitions.append(f"{self._standard('os')}.environ[{ANY_GLOBALS!r}] = '1'")

    def value(self, value: Value) -> str:
        if not isinstance(value, dict):
            return repr(value)
        writers: dict[str, Callable[[], str]] = {
            "tensor": lambda: self._tensor(value),
            "function": lambda: self.function(value["index"]),
            "list": lambda: f"[{', '.join(map(self.value, value['items']))}]",
            "tuple": lambda: self._tuple(value),
            "tuple_type": lambda: self._tuple_type(value),
            "constexpr": lambda: f"tl.constexpr({self.value(value['value'])})",
            "reinterpreted": lambda: f"triton.reinterpret({self.value(value['base'])}, {self.value(value['dtype'])})",
            "pointer_type": lambda: f"tl.pointer_type({self.value(value['element'])})",
            "dtype": lambda: f"tl.dtype({value['name']!r})",
            "int": lambda: str(int(value["value"])),
            "float": lambda: repr(x) if math.isfinite(x := float(value["value"])) else f'float("{x}")',
            "enum": lambda: self._enum(value),
            "object": lambda: f"{self.value(value['class'])}({self._keywords(value['fields'])})",
            "module": lambda: self._module(value),
            "import": lambda: self._import(value),
        }
        return writers[value["kind"]]()

    def function(self, index: int) -> str:
        if index not in self._functions:
            function = self._launch.functions[index]
            self._functions[index] = name = self._name_for(function.name, index)
            self._bound[name] = index
            names = {old: self._global(old, value, function) for old, value in function.names.items()}
            options = ", ".join(f"{option}={value!r}" for option, value in function.options.items())
            module, attribute = DECORATORS[function.decorator]
            decorator = _DECORATED_WITH.get(function.decorator) or f"{self._standard(module)}.{attribute}"
            text = _rewritten(function, name, names).rstrip()
            self.definitions.append(f"@{decorator}{f'({options})' if options else ''}\n{text}")
        return self._functions[index]

    def _global(self, wanted: str, value: Value, user: Function) -> str:
        """Its own name, unless a function of another module means something else by that."""
        if isinstance(value, dict) and value["kind"] == "function":
            return self.function(value["index"])
        if isinstance(value, dict) and value["kind"] == "import":
            return self._import(value, wanted)
        if (name := self._name_for(wanted, value)) not in self._bound:
            self._bound[name] = value
            annotation = ": tl.constexpr" if wanted in user.annotated else ""
            self.definitions.append(f"{name}{annotation} = {self.value(value)}")
        return name

    def _name_for(self, wanted: str, meaning: object) -> str:
        names = (f"{wanted}_{number}" if number > 1 else wanted for number in itertools.count(1))
        return next(name for name in names if repr(self._bound.get(name, meaning)) == repr(meaning))

    def _import(self, value: dict[str, Any], wanted: str = "") -> str:
        module, (first, *rest) = value["module"], value["name"].split(".")
        if module.startswith("triton._C."):  # its parts are attributes, and no modules to import
            path = [*module.split(".")[3:], first, *rest]
            return ".".join([self._standard("triton._C.libtriton"), *filter(None, path)])
        if not wanted and module in ("torch", "triton"):
            return ".".join(filter(None, [module, first, *rest]))
        meaning = value | {"name": first}
        name = self._name_for((not rest and wanted) or first or module.rpartition(".")[2], meaning)
        if name not in self._bound:
            self._bound[name] = meaning
            line = _import_line(module, first, name)
            if (elsewhere := self._elsewhere.get((module, first))) and "." not in elsewhere[1]:
                other = _import_line(*elsewhere, name)
                line = f"try:\n    {line}\nexcept ImportError:\n    {other}"
            self.imports.append(line)
        return ".".join([name, *rest])

    def _standard(self, module: str) -> str:
        return self._import({"kind": "import", "module": module, "name": ""}) if "._C" not in module else module

    def _keywords(self, values: Mapping[str, Value]) -> str:
        return ", ".join(f"{name}={self.value(value)}" for name, value in values.items())

    def _tensor(self, value: dict[str, Any]) -> str:
        index, offset = value["memory"], value["offset"]
        layout = f"torch.{value['dtype']}, {tuple(value['shape'])}, {tuple(value['strides'])}"
        return f"view(storage{index}, {layout}{f', {offset}' if offset else ''})"

    def _tuple(self, value: dict[str, Any]) -> str:
        items = "".join(f"{self.value(item)}, " for item in value["items"]).rstrip()
        return f"{self._tuple_type(value) if value['fields'] else ''}({items})"

    def _tuple_type(self, value: dict[str, Any]) -> str:
        return f"{self._standard('collections')}.namedtuple('Fields', {value['fields']})"

    def _enum(self, value: dict[str, Any]) -> str:
        if (name := self._name_for("Choice", value["members"])) not in self._bound:
            self._bound[name] = value["members"]
            kind = f"{self._standard('enum')}.{'IntEnum' if value['integers'] else 'Enum'}"
            self.definitions.append(f"{name} = {kind}({name!r}, {value['members']})")
        return f"{name}[{value['name']!r}]"

    def _module(self, value: dict[str, Any]) -> str:
        """Triton reads attributes of a true module only."""
        members = self._keywords(value["members"])
        if value.get("is_class"):
            return f"type('Class', (), dict({members}))"
        self._bound[name := self._name_for("module", object())] = object()
        self.definitions.append(
            f"{name} = {self._standard('types')}.ModuleType({name!r})\nvars({name}).update({members})"
        )
        return name


def _moved(ours: Mapping[str, Value], theirs: Mapping[str, Value]) -> Iterator[tuple[_Origin, _Origin]]:
    """The imports that stand under one name on both sides, and differ."""
    for name in ours.keys() & theirs.keys():
        one, other = ours[name], theirs[name]
        if isinstance(one, dict) and isinstance(other, dict) and one != other and one["kind"] == other["kind"]:
            if one["kind"] == "import":
                yield (one["module"], one["name"]), (other["module"], other["name"])
            elif one["kind"] == "module":
                yield from _moved(one["members"], other["members"])


def _import_line(module: str, attribute: str, name: str) -> str:
    if attribute:
        return f"from {module} import {attribute}{f' as {name}' if name != attribute else ''}"
    return f"import {module}{f' as {name}' if name != module else ''}"


def _rewritten(function: Function, name: str, names: Mapping[str, str]) -> str:
    """Under `name`, with its globals under `names`, and with the types that Inductor gave its scalars."""
    source = textwrap.dedent(function.source)
    tree, lines = ast.parse(source), [line.encode() for line in source.split("\n")]
    edits = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and names.get(node.id, node.id) != node.id:
            edits.append((node.lineno, node.col_offset, len(node.id.encode()), names[node.id]))
        elif isinstance(node, ast.arg) and node.arg in function.types and not node.annotation:
            edits.append((node.lineno, node.col_offset, len(node.arg), f"{node.arg}: {function.types[node.arg]!r}"))
    for number, start, length, text in sorted(edits, reverse=True):
        lines[number - 1] = lines[number - 1][:start] + text.encode() + lines[number - 1][start + length :]
    return b"\n".join(lines).decode().replace(f"def {function.name}", f"def {name}", 1)
