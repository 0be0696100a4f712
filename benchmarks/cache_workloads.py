"""What a cache saves, on one host and across the service's workers."""

import collections
import contextlib
import itertools
import os
import secrets
import statistics
import tempfile
import time
from typing import Any
from unittest import mock

import numpy as np

import headrace
from headrace.service import Dispatcher, Worker
from workload import Findings, Study

RECORDS = 2000
VALUES = 4096
RECORD_BYTES = 4 * VALUES + 100  # With its label, its layout and its place in the index.
BATCH = 50


def _records() -> headrace.MapDataset[Any]:
    def prepare(number: int) -> dict[str, Any]:
        values = np.random.default_rng(number).standard_normal(4 * VALUES)
        return {"x": np.sort(values)[::4].astype(np.float32), "label": number}

    return headrace.MapDataset.range(RECORDS).map(prepare)


def _counts(iterator: Any) -> np.ndarray:
    (stage,) = [stage for stage in iterator.stats().stages if stage.name == "cache"]
    return np.array([stage.counts[quantity][""] for quantity in ("hits", "misses")])


def _read(iterator: Any, epochs: int = 1) -> float:
    """Records a second."""
    began = time.perf_counter()
    batches = itertools.islice(iterator, epochs * RECORDS // BATCH)
    labels = np.concatenate([batch["label"] for batch in batches])
    seconds = time.perf_counter() - began
    assert (np.bincount(labels, minlength=RECORDS) == epochs).all()
    return len(labels) / seconds


def _lru_hit_rate(size: int, seeds: range) -> float:
    """After a first epoch that fills it."""
    held: collections.OrderedDict[int, None] = collections.OrderedDict()
    hits = 0
    for seed in seeds:
        for record in headrace.MapDataset.range(RECORDS).shuffle(seed):
            hits += record in held
            held[record] = None
            held.move_to_end(record)
            if len(held) > size:
                held.popitem(last=False)
    return hits / (RECORDS * (len(seeds) - 1))


def _one_host(rounds: int, seconds: float) -> Findings:
    rows, verdicts = [], []
    for on_disk, share in itertools.product((False, True), (0.25, 0.5, 0.75, 1.0)):
        with tempfile.TemporaryDirectory() as folder:
            limit = int(share * RECORDS * RECORD_BYTES)
            ds = _records().cache(limit=limit, directory=folder if on_disk else None)
            epochs: list[Any] = [ds.shuffle(seed).batch(BATCH) for seed in range(1 + rounds)]
            rates, counts = [], []
            for epoch in epochs:
                rates.append(_read(iterator := iter(epoch)))
                counts.append(_counts(iterator))
        hit_rate = np.mean([hits for hits, _ in counts[1:]]) / RECORDS
        lru = _lru_hit_rate(round(share * RECORDS), range(1 + rounds))
        place = "disk" if on_disk else "memory"
        figures = [f"{hit_rate:.1%}", f"{lru:.1%}", f"{rates[0]:,.0f}"]
        rows.append([place, f"{share:.0%}", *figures, f"{statistics.median(rates[1:]):,.0f}"])
        claim = f"{place}: the hit rate is within 2 points of the {share:.0%} that fit"
        verdicts.append((claim, bool(abs(hit_rate - share) < 0.02)))
    header = ["kept in", "fits", "hit rate", "LRU's", "cold records/s", "warm records/s"]
    return Findings(header, rows, verdicts)


def _service(rounds: int, seconds: float) -> Findings:
    rows, verdicts = [], []
    for workers in (1, 2, 4):
        with contextlib.ExitStack() as stack:
            stack.enter_context(mock.patch.dict(os.environ, HEADRACE_TOKEN=secrets.token_urlsafe()))
            address = stack.enter_context(Dispatcher()).address
            for _ in range(workers):
                stack.enter_context(Worker(address, processes=1))
            ds = _records().cache(limit=RECORDS * RECORD_BYTES // workers)
            served = ds.shuffle(0).repeat().batch(BATCH).distribute(address)
            iterator = stack.enter_context(contextlib.closing(iter(served)))
            cold = _read(iterator)
            _read(iterator, 4)
            before = _counts(iterator)
            warm = _read(iterator, 2 * rounds)
            hits, misses = _counts(iterator) - before
        hit_rate = hits / (hits + misses)
        figures = [f"{hit_rate:.1%}", f"{cold:,.0f}", f"{warm:,.0f}"]
        rows.append([str(workers), f"{1 / workers:.0%}", *figures])
        verdicts.append((f"{workers} x 1/{workers}: over 95% are hits", bool(hit_rate > 0.95)))
    header = ["workers", "each fits", "hit rate", "cold records/s", "warm records/s"]
    return Findings(header, rows, verdicts)


WORKLOADS = {"cache": Study(_one_host), "cache-service": Study(_service)}
