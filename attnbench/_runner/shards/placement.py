"""Which card each cell of a spread run was on."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

from attnbench._model.run import Card, Run
from attnbench._runner.resuming import Key


def card_of(run: Run) -> Card:
    """For a run made on one device."""
    return Card(run.environment.device, run.environment.device_id, run.environment.driver)


def owners(runs: Sequence[Run]) -> dict[Key, Card]:
    found = {(result.backend, result.case.id): card_of(run) for run in runs for result in run.results}
    for card in (card for run in runs for card in run.cards):
        bare = replace(card, cells={})
        listed = ((backend, case) for backend, cases in card.cells.items() for case in cases)
        found |= {key: bare for key in listed if key in found}
    return found


def stamp(run: Run, owned: Mapping[Key, Card]) -> None:
    """Two runs get one `device_id` only if every cell met the same card in both, which is what a diff relies on."""
    cards: dict[str, Card] = {}
    for (backend, case), card in sorted(owned.items()):
        cards.setdefault(card.device_id, replace(card, cells={})).cells.setdefault(backend, []).append(case)
    run.cards = [cards[name] for name in sorted(cards)]
    if not cards:
        return
    layout = hashlib.sha256(json.dumps([(card.device_id, card.cells) for card in run.cards]).encode()).hexdigest()
    run.environment.device_id = run.cards[0].device_id if len(cards) == 1 else layout[:12]
    run.environment.driver = " and ".join(sorted({card.driver for card in run.cards}))
