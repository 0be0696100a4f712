"""A packed mixture in lanes, for this process and for others."""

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
