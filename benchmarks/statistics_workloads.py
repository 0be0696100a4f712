"""What the statistics cost on `small`: one pipeline, with its meters on and off by turns."""

import itertools
import math
import statistics
import time
from collections.abc import Iterator
from typing import Any

import contestants
import inputs
import record_workloads
from workload import Findings, Study

_MOST_COST = 0.02

# Turns this short see the same machine, however its speed drifts; yet each lasts far longer than
# the read-ahead that it inherits from the turn before.
_BATCHES_OF_A_TURN = 200


def _turn(batches: Iterator[Any], metered: bool) -> tuple[float, float]:
    """The CPU time and wall time of one record."""
    from headrace import _native

    _native.set_metering(_native.Metering.ON if metered else _native.Metering.OFF)
    try:
        for _ in itertools.islice(batches, _BATCHES_OF_A_TURN // 5):
            pass
        cpu, wall = time.process_time(), time.perf_counter()
        records = sum(len(b["label"]) for b in itertools.islice(batches, _BATCHES_OF_A_TURN))
        return (time.process_time() - cpu) / records, (time.perf_counter() - wall) / records
    finally:
        _native.set_metering(_native.Metering.ON)


def _median_and_range(values: list[float]) -> tuple[float, float, float]:
    """With the order statistics that hold the true median 95 times in 100."""
    ranked = sorted(values)
    outside = max(0, int(len(ranked) / 2 - 0.98 * math.sqrt(len(ranked))) - 1)
    return statistics.median(ranked), ranked[outside], ranked[-1 - outside]


def _metered_share(batches: Any, metered: bool) -> float:
    """The share of a turn's batches that the last stage counts."""
    before = batches.stats().stages[-1].elements
    _turn(batches, metered)
    return float(batches.stats().stages[-1].elements - before) / _BATCHES_OF_A_TURN


def _run(rounds: int, seconds: float) -> Findings:
    data = "examples.array_record"
    start = contestants.headrace_small(inputs.prepare(data))
    record_workloads.WORKLOADS["small"].check(start(), data)
    batches = start()
    is_switched = _metered_share(batches, False) < 0.25 and _metered_share(batches, True) >= 1
    pairs: list[dict[bool, tuple[float, float]]] = []
    deadline = time.perf_counter() + 5 * rounds * seconds
    while time.perf_counter() < deadline:
        order = (True, False) if len(pairs) % 2 else (False, True)
        pairs.append({metered: _turn(batches, metered) for metered in order})
    rows, costs = [], []
    for place, clock in enumerate(("CPU time", "wall time")):
        cost, low, high = _median_and_range([p[True][place] / p[False][place] - 1 for p in pairs])
        each = [statistics.median(p[on][place] for p in pairs) for on in (False, True)]
        times = [f"{1e9 * value:,.0f} ns" for value in each]
        rows.append([clock, *times, f"{cost:+.2%}", f"{low:+.2%} to {high:+.2%}", str(len(pairs))])
        costs.append(cost)
    return Findings(
        ["for a record", "meters off", "meters on", "median cost", "95% range", "pairs of turns"],
        rows,
        [
            ("the meters stand still while they are off", is_switched),
            (f"statistics cost under {_MOST_COST:.0%} of the CPU time", costs[0] < _MOST_COST),
        ],
    )


WORKLOADS = {"statistics": Study(_run)}
