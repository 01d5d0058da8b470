"""Makes Triton's interpreter several times faster. Imports Triton and NumPy.

For each operation the interpreter runs the compiler's front end, which checks and promotes types and then calls the
builder, which computes. The front end takes most of the time, and sees only types and constants. So the builder's calls
are recorded when an operation first meets its types, and made again from then on.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from attnbench._triton.hooks import wrap

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "and", "or", "xor", "lshift", "rshift")
_ELEMENTWISE = frozenset({
    *(f"__{side}{name}__" for name in _ARITHMETIC for side in ("", "r")),
    *(f"__{name}__" for name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "invert")),
    "where", "maximum", "minimum",
})  # fmt: skip
# Their results follow from their arguments, and from memory. None calls back into the kernel.
_REPLAYED = _ELEMENTWISE | {
    "__getitem__", "to", "cast", "arange", "full", "load", "store", "dot", "trans", "permute", "reshape", "expand_dims",
    "broadcast_to", "exp", "exp2", "log", "log2", "abs", "sqrt", "fma",
}  # fmt: skip
_WIDENING = ("create_splat", "create_broadcast")
_UFUNCS = {
    **dict.fromkeys(("create_add", "create_fadd"), np.add),
    **dict.fromkeys(("create_sub", "create_fsub"), np.subtract),
    **dict.fromkeys(("create_mul", "create_fmul"), np.multiply),
}
_PLAIN_TYPES = ("int32", "int64", "fp32")
_SIGNATURE = "_attnbench_signature"


class _NotReplayable(Exception):
    pass


@dataclass
class _Step:
    method: str
    call: Callable[..., Any]
    arguments: list[Any]
    keywords: dict[str, Any]
    operands: list[tuple[int, int]]  # the position among the arguments, and the slot that goes there
    result: int  # a slot


@dataclass
class _Trace:
    """Slots hold the builder's values: first the operation's tensors, and then constants and the steps' results."""

    slots: list[Any]
    steps: list[_Step] = field(default_factory=list)
    result: int = 0
    attributes: dict[str, Any] = field(default_factory=dict)  # of the resulting tensor
    complete: bool = True

    def run(self, tensors: list[Any]) -> Any:
        slots = [each.handle for each in tensors] + self.slots
        for step in self.steps:
            arguments = step.arguments.copy()
            for position, slot in step.operands:
                arguments[position] = slots[slot]
            slots[step.result] = step.call(*arguments, **step.keywords)
        tensor = object.__new__(tl.tensor)
        tensor.__dict__ = self.attributes.copy()
        tensor.handle = slots[self.result]
        return tensor


_traces: dict[Any, dict[Hashable, _Trace | None]] = {}  # by operation, and then by its arguments' signatures
_recording: list[_Recorder] = []


def install() -> None:
    wrap(interpreter, "_patch_attr", _patch)


def replayed_operations() -> int:
    return sum(trace is not None for traces in _traces.values() for trace in traces.values())


def _patch(original: Any, owner: Any, name: str, member: Any, /, *rest: Any, **more: Any) -> None:
    """Where the release undoes its patch after a launch, it undoes this with it."""
    original(owner, name, member, *rest, **more)
    if name in _REPLAYED:
        setattr(owner, name, _replaying(name, getattr(owner, name), _traces.setdefault(member, {})))


def _replaying(name: str, operation: Any, traces: dict[Hashable, _Trace | None]) -> Callable[..., Any]:
    builder = interpreter.interpreter_builder

    def call(*args: Any, **kwargs: Any) -> Any:
        if _recording or builder.options.debug:
            return operation(*args, **kwargs)
        tensors: list[Any] = []
        try:
            key = tuple([_signature(each, tensors) for each in args])
            if kwargs:
                key += tuple([(word, _signature(each, tensors)) for word, each in kwargs.items()])
        except _NotReplayable:
            return operation(*args, **kwargs)
        if trace := traces.get(key):
            return trace.run(tensors)
        if key in traces:
            return operation(*args, **kwargs)
        result, traces[key] = _record(name, operation, args, kwargs)
        return result

    return call


def _signature(value: Any, tensors: list[Any] | None) -> Any:
    """All that the front end can see of an argument. Tensors inside a sequence have no slots."""
    kind = type(value)
    if kind is tl.tensor and tensors is not None:
        tensors.append(value)
        return value.__dict__.get(_SIGNATURE) or _type_signature(value.type)
    if kind in (int, bool, str) or value is None:
        return kind, value
    if kind is tl.constexpr:
        return kind, _signature(value.value, None)
    if kind in (float, slice, tl.dtype):  # as text, since 0.0 equals -0.0 and NaN equals nothing
        return kind, repr(value)
    if kind in (tuple, list):
        return kind, *[_signature(each, None) for each in value]
    raise _NotReplayable


def _type_signature(dtype: Any) -> str:
    return f"{dtype} {type(dtype.scalar).__name__} {getattr(dtype.scalar, 'const', '')}"


def _record(name: str, operation: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, _Trace | None]:
    tensors: list[Any] = []

    def apart(value: Any) -> Any:
        """One tensor may be both operands now, and not next time."""
        if type(value) is not tl.tensor:
            return value
        tensors.append(tl.tensor(copy.copy(value.handle), value.type))
        return tensors[-1]

    args, kwargs = tuple(map(apart, args)), {word: apart(each) for word, each in kwargs.items()}
    recorder, builder = _Recorder([each.handle for each in tensors]), interpreter.interpreter_builder
    usual, builder.__class__ = type(builder), _RecordingBuilder
    _recording.append(recorder)
    try:
        result = operation(*args, **kwargs)
    finally:
        _recording.pop()
        builder.__class__ = usual
    if type(result) is not tl.tensor:
        return result, None
    trace = recorder.trace
    trace.result = recorder.slot_of(result.handle)
    trace.attributes = {**vars(result), "handle": None, _SIGNATURE: _type_signature(result.type)}
    if not trace.complete:
        return result, None
    if name in _ELEMENTWISE and (lean := _without_widening(trace)).steps != trace.steps:
        return result, lean if lean.run(tensors).handle.data.shape == result.handle.data.shape else trace
    return result, trace


def _without_widening(trace: _Trace) -> _Trace:
    """NumPy broadcasts operands by itself."""
    lean, narrow = copy.copy(trace), dict[int, int]()
    lean.steps = []
    for step in map(copy.copy, trace.steps):
        step.operands = [(position, narrow.get(slot, slot)) for position, slot in step.operands]
        if step.method in _WIDENING and step.result != trace.result:
            narrow[step.result] = step.operands[0][1]
        else:
            lean.steps.append(step)
    return lean


class _Recorder:
    def __init__(self, handles: list[Any]) -> None:
        self.trace = _Trace([])
        self._values = list(handles)  # by slot
        self._variable = set(range(len(handles)))
        self.inside = False

    def slot_of(self, value: Any) -> int:
        if value is None:  # the result of a store
            return self._new_slot(None, constant=True)
        slot = next((slot for slot, each in enumerate(self._values) if each is value), None)
        self.trace.complete &= slot is not None
        return slot or 0

    def _new_slot(self, value: Any, *, constant: bool) -> int:
        self._values.append(value)
        self.trace.slots.append(value if constant else None)
        if not constant:
            self._variable.add(len(self._values) - 1)
        return len(self._values) - 1

    def call(self, name: str, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self.inside = True
        try:
            result = method(*args, **kwargs)
        finally:
            self.inside = False
        operands = [(position, self.slot_of(each)) for position, each in enumerate(args) if self._is_value(each)]
        self.trace.complete &= not any(map(self._is_value, _nested(args, kwargs)))
        if any(slot in self._variable for _, slot in operands):
            arguments = [None if self._is_value(each) else each for each in args]
            call = _shortcut(name, args, result) or method
            self.trace.steps.append(
                _Step(name, call, arguments, kwargs, operands, self._new_slot(result, constant=False))
            )
        elif isinstance(result, interpreter.TensorHandle):
            self._new_slot(result, constant=True)
        return result

    def _is_value(self, argument: Any) -> bool:
        known = argument is not None and any(each is argument for each in self._values)
        return known or isinstance(argument, interpreter.TensorHandle)


def _shortcut(name: str, args: tuple[Any, ...], result: Any) -> Callable[..., Any] | None:
    """For the commonest steps, on the types in which they are one call of NumPy's."""
    if name not in (*_UFUNCS, "create_int_cast") or args[0].dtype.scalar.name not in _PLAIN_TYPES:
        return None
    if result.data.dtype != (args[0].data.dtype if name in _UFUNCS else np.int64):
        return None
    new, dtype = interpreter.TensorHandle, result.dtype
    if function := _UFUNCS.get(name):
        return lambda a, b: new(function(a.data, b.data), dtype)
    return lambda a, *rest: new(a.data.astype(np.int64), dtype)


def _nested(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[Any]:
    yield from kwargs.values()
    for each in args:
        yield from each if isinstance(each, list | tuple) else ()


class _RecordingBuilder(interpreter.InterpreterBuilder):  # type: ignore[misc]
    def __getattribute__(self, name: str) -> Any:
        found = super().__getattribute__(name)
        if name.startswith(("create_", "get_")) and not _recording[-1].inside:
            return functools.partial(_recording[-1].call, name, found)
        return found
