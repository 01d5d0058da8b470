"""Run files: reading them with care, and writing them so that a kill or a full disk leaves a whole one."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

import cattrs

from attnbench._errors import InputError
from attnbench._model import migration
from attnbench._model.case import Case, parse_case
from attnbench._model.message import Message, from_record
from attnbench._model.program_case import ProgramCase
from attnbench._model.protocol import plain
from attnbench._model.result import Result, Round
from attnbench._model.run import Run

FORMAT = 1
# A cell takes about 2 kB, so this is some 500,000 cells.
MAX_FILE_BYTES = 1 << 30
# Beyond any error or time, and small enough for arithmetic on it to stay finite.
_LARGEST_NUMBER = 1e100
_SHORTEST_SAMPLE_US = 1e-3

# Beside the text of these fields, "typed" holds what they were made from.
_MESSAGES = ("reason", "notes", "fallback")
_TYPED = "typed"

_T = TypeVar("_T")


def _exactly(kind: type) -> Any:
    def check(value: object, _: type) -> object:
        if type(value) is not kind:
            raise ValueError(f"expected {kind.__name__}, found {json.dumps(value)[:40]}")
        return value

    return check


def _number(value: object, _: type) -> float:
    if type(value) not in (int, float) or not abs(value) < _LARGEST_NUMBER:  # type: ignore[arg-type]
        raise ValueError(f"expected a number, found {json.dumps(value)[:40]}")
    return float(value)  # type: ignore[arg-type]


def _integer(value: object, _: type) -> object:
    _number(value, float)
    return _exactly(int)(value, int)


def _numbers(values: Any, _: type) -> list[float]:
    """Samples are most of a file, so a list of sound floats is taken whole. Any NaN makes the sum fail."""
    if type(values) is list and set(map(type, values)) == {float} and sum(map(abs, values)) < _LARGEST_NUMBER:
        return values
    return [_number(value, float) for value in _exactly(list)(values, list)]


def _case(value: Any, _: type) -> Any:
    if isinstance(value, ProgramCase):
        return value
    try:
        return parse_case(_exactly(str)(value, str))
    except InputError as error:
        raise ValueError(str(error)) from None


def _make_converter() -> cattrs.Converter:
    converter = cattrs.Converter()
    # cattrs would make "None" of a null, and true of any text.
    converter.register_structure_hook(str, lambda value, kind: kind(_exactly(str)(value, str)))  # enums too
    converter.register_structure_hook(Message, lambda value, _: from_record(value))
    converter.register_structure_hook(bool, _exactly(bool))
    converter.register_structure_hook(int, _integer)
    converter.register_structure_hook(float, _number)
    converter.register_structure_hook_func(lambda each: each == list[float], _numbers)
    converter.register_structure_hook(Case, _case)
    fields_of_round = converter.get_structure_hook(Round)

    def sampled_round(value: object, _: type) -> Round:
        taken: Round = fields_of_round(value, Round)
        if min(taken.samples_us, default=0) < _SHORTEST_SAMPLE_US:
            raise ValueError("expected samples_us to hold times above zero")
        if taken.bursts is not None and taken.bursts < 1:
            raise ValueError("expected bursts to be 1 or more")
        return taken

    converter.register_structure_hook(Round, sampled_round)
    return converter


_CONVERTER = _make_converter()


def structure(value: object, kind: type[_T]) -> _T:
    return _CONVERTER.structure(value, kind)


def result_line(result: Result) -> str:
    """Empty fields are left out, and the figures that scripts want are added; reading derives those again."""
    record = plain(result)
    kept = {name: value for name, value in record.items() if value not in (None, "", [], {}) or name == "reason"}
    if result.reason or result.notes:
        kept[_TYPED] = plain({"reason": result.reason, "notes": result.notes}, typed=True)
    if result.fallback:
        kept.setdefault(_TYPED, {})["fallback"] = result.fallback.record()
    if result.time_us:
        kept |= {"time_us": round(result.time_us, 3), "tflops": float(f"{result.tflops:.5g}")}
    return json.dumps(kept, allow_nan=False)


def run_text(run: Run, lines: Iterable[str] | None = None) -> str:
    """One result to a line. `lines` spares a caller who saves often from encoding every result each time."""
    head = {name: plain(getattr(run, name)) for name in run.__dataclass_fields__ if name != "results"}
    head[_TYPED] = plain({"notes": run.notes}, typed=True)
    body = ",\n".join(map(result_line, run.results) if lines is None else lines)
    return json.dumps({"format": FORMAT, **head}, indent=1).removesuffix("\n}") + f',\n "results": [\n{body}\n]}}\n'


def load_run(path: Path) -> Run:
    record = _read_json(path)
    version = record.get("format") if isinstance(record, dict) else None
    if type(version) is not int or version < 1 or "results" not in record:
        raise InputError(f"{path} is not an attnbench run file. `attnbench run --out FILE` writes one.")
    if version > FORMAT:
        raise InputError(f"{path} has format {version}, and this attnbench reads up to {FORMAT}. Upgrade attnbench.")
    try:
        run = run_from(record)
    except cattrs.BaseValidationError as error:
        problem = cattrs.transform_error(error, format_exception=_problem)[0]
        raise InputError(f"{path} is damaged: {problem}. Restore it, or run the suite again.") from None
    _require_distinct_cells(run, path)
    run.environment.name = run.environment.name or path.stem
    return run


def run_from(record: dict[str, Any]) -> Run:
    """`record` is a run file's JSON."""
    results, flags = record["results"], record.get("flags")
    if type(results) is list and type(flags) is dict and (flags.get("command") or flags.get("capture")):
        results = list(map(_with_program_case, results))
    return structure(
        {**_with_messages(record), "results": list(map(_with_messages, results)) if type(results) is list else results},
        Run,
    )


def _with_program_case(record: Any) -> Any:
    is_sound = type(record) is dict and type(record.get("case")) is str and "accuracy" not in record
    return record | {"case": ProgramCase(record["case"])} if is_sound else record


def _with_messages(record: Any) -> Any:
    """Its sentences as messages. They keep their stored words."""
    if type(record) is not dict or not any(map(record.get, _MESSAGES)):
        return record
    typed = record[_TYPED] if type(record.get(_TYPED)) is dict else {}
    return record | {name: _message(record[name], typed.get(name)) for name in _MESSAGES if name in record}


def _message(text: object, typed: Any) -> object:
    if type(text) is list:
        return list(
            map(_message, text, typed if type(typed) is list and len(typed) == len(text) else [None] * len(text))
        )
    if type(text) is not str:
        return text  # to be refused, with its place
    try:
        made = from_record(typed)
    except ValueError:  # the file is older than typed messages, or newer than this one
        return migration.typed(text)
    return Message(text, made.template, made.values)


def _problem(error: BaseException, kind: type | None) -> str:
    return str(error) if type(error) is ValueError else cattrs.v.format_exception(error, kind)


def _read_json(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            if path.stat().st_size > MAX_FILE_BYTES or len(data := file.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
                raise InputError(
                    f"{path} is over {MAX_FILE_BYTES >> 20} MiB, the limit for a run file. Split the suite."
                )
        return json.loads(data)
    except OSError as error:
        raise InputError(f"Cannot read the run file {path}: {error.strerror}.") from None
    except RecursionError:
        raise InputError(f"{path} is not an attnbench run file: it is nested too deeply.") from None
    except ValueError as error:
        raise InputError(f"{path} is cut off, or is not JSON ({error}). Give a file from `attnbench run`.") from None


def _require_distinct_cells(run: Run, path: Path) -> None:
    seen = set()
    for result in run.results:
        cell = (result.backend, result.case.id, result.target)
        if cell in seen:
            raise InputError(f"{path} holds {result.backend} on {result.case} twice. Remove one of the two.")
        seen.add(cell)
