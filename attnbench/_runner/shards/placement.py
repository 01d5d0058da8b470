"""Which GPU each cell of a sharded run was on."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

from attnbench._model.run import Run, ShardDevice
from attnbench._runner.resuming import Key


def device_of(run: Run) -> ShardDevice:
    """For a run made on one device."""
    return ShardDevice(run.environment.device, run.environment.device_id, run.environment.driver)


def owners(runs: Sequence[Run]) -> dict[Key, ShardDevice]:
    found = {(result.backend, result.case.id): device_of(run) for run in runs for result in run.results}
    for device in (device for run in runs for device in run.cards):
        bare = replace(device, cells={})
        listed = ((backend, case) for backend, cases in device.cells.items() for case in cases)
        found |= {key: bare for key in listed if key in found}
    return found


def stamp(run: Run, owned: Mapping[Key, ShardDevice]) -> None:
    """Two runs get one `device_id` only if every cell met the same GPU in both, which is what a diff relies on."""
    devices: dict[str, ShardDevice] = {}
    for (backend, case), device in sorted(owned.items()):
        devices.setdefault(device.device_id, replace(device, cells={})).cells.setdefault(backend, []).append(case)
    run.cards = [devices[name] for name in sorted(devices)]
    if not devices:
        return
    layout = hashlib.sha256(json.dumps([(device.device_id, device.cells) for device in run.cards]).encode()).hexdigest()
    run.environment.device_id = run.cards[0].device_id if len(devices) == 1 else layout[:12]
    run.environment.driver = " and ".join(sorted({device.driver for device in run.cards}))
