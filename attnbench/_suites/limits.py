"""How large a suite may be. The largest named suite has 120 cases."""

from __future__ import annotations

from attnbench._errors import InputError

# At a second for each cell, one backend would need more than a day for these.
MAX_CASES = 100_000
# Room for that many rows of a CSV file.
MAX_SUITE_BYTES = 8 << 20


def require_few_enough(count: int, source: str) -> None:
    if count > MAX_CASES:
        shown = f"{count:,}" if count < 10**18 else "too many"
        raise InputError(f"{source} gives {shown} cases, and the limit is {MAX_CASES:,}. Split it, or shorten an axis.")
