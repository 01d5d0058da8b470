"""tritonbench's JSON: one flat object, whose keys spell the shape, the backend and the metric."""

from __future__ import annotations

import json
import re
from pathlib import Path

from attnbench._errors import InputError
from attnbench._report.foreign import tritonbench
from attnbench._report.foreign.records import Imported

_OPENING = re.compile(r'\s*\{\s*"tritonbench_')
_KEY = re.compile(r"tritonbench_(?P<name>[^\[]*)\[x_(?P<shape>[^-]*)-(?P<backend>[^\]]*)\]_(?P<metric>.*)", re.DOTALL)
_OPERATOR = "flash_attention"
_MODE = re.compile(r"_(fwd_bwd|fwd|bwd)(_no_grad)?$")


def recognises(text: str) -> bool:
    return bool(_OPENING.match(text))


def read(path: Path, text: str) -> Imported:
    try:
        pairs = json.loads(text, object_pairs_hook=tuple)  # as pairs, so that a repeated key is seen
    except RecursionError:
        raise InputError(f"{path} is not a tritonbench result file: it is nested too deeply.") from None
    except ValueError as error:
        raise InputError(f"{path} is cut off, or is not JSON ({error}). Copy the whole file again.") from None
    entries = []
    for key, value in pairs:
        match = _KEY.fullmatch(key)
        if match and match["shape"] not in ("average", "hashes"):
            entries.append(_entry(match, value, f"{path}, key {key[:200]!r}"))
    return tritonbench.assemble(path, entries)


def _entry(key: re.Match[str], value: object, place: str) -> tritonbench.Entry:
    if _OPERATOR not in key["name"]:
        raise InputError(f"{place} is of another operator. Give results of tritonbench's {_OPERATOR}.")
    mode = _MODE.search(key["name"])
    shape = tritonbench.parse_shape(key["shape"], place, mode[1] if mode else "")
    # tritonbench splits a column's name at its first dash, so `cudnn-91900` has its tail in the metric.
    backend, metric = tritonbench.split_column(f"{key['backend']}-{key['metric']}")
    if isinstance(value, (list, tuple)):
        if metric in tritonbench.METRICS:
            raise InputError(f"{place} holds a list or an object. Give the file as tritonbench wrote it.")
        value = None
    return tritonbench.Entry(shape, backend, metric, "" if value is None else str(value), place)
