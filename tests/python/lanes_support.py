"""A packed mixture in lanes, for this process and for others."""

import functools
import itertools
import json

import numpy as np

import headrace
from headrace import experimental
from headrace.sharding import ShardOptions

LANES = 8
GLOBAL_BATCH = 24


def packed_lane(i, count, seed=0):
    def source(sign, length):
        documents = [{"ids": np.full(1 + n * 7 % 11, sign * (n + 1))} for n in range(length)]
        shuffled = headrace.MapDataset.source(documents).shuffle(seed=seed).repeat()
        return shuffled[i::count].to_iter_dataset()

    mixed = headrace.IterDataset.mix(
        {"web": source(1, 300), "code": source(-1, 70)}, {"web": 3, "code": 1}
    )
    return experimental.FirstFitPackIterDataset(
        mixed, length_struct={"ids": 16}, num_packing_bins=3, seed=i
    )


def packed_batches(host, hosts, make_lane=packed_lane):
    return headrace.lanes(make_lane, LANES, ShardOptions(host, hosts)).batch(GLOBAL_BATCH // hosts)


def take_ids(iterator, steps):
    return [next(iterator)["ids"].tolist() for _ in range(steps)]


def in_turn(sequences):
    gap = object()
    rounds = itertools.zip_longest(*sequences, fillvalue=gap)
    return [x for one_round in rounds for x in one_round if x is not gap]


def through_json(state):
    return json.loads(json.dumps(state))


def states_of(iterators, steps=0):
    for iterator in iterators:
        assert len(list(itertools.islice(iterator, steps))) == steps
    return [through_json(iterator.get_state()) for iterator in iterators]


@functools.cache
def packed_global_batches():
    rows = in_turn(take_ids(iter(packed_lane(i, LANES)), 30) for i in range(LANES))
    return [rows[start : start + GLOBAL_BATCH] for start in range(0, len(rows), GLOBAL_BATCH)]


def joined(batches_by_host):
    return [in_turn(step) for step in zip(*batches_by_host, strict=True)]
