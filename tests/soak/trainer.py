"""Compares streams of the service with local ones until SIGTERM: `trainer.py ADDRESS SEED RANK`."""

import collections
import functools
import itertools
import json
import logging
import pickle
import random
import signal
import sys
import threading
import time

import numpy as np

import headrace
from headrace import experimental

STEPS = 300
TIMEOUT = 90  # Far longer than any fault.


def record(seconds, number):
    time.sleep(seconds)
    rng = np.random.default_rng(number)
    size = 100_000 if number % 17 == 0 else 200
    return {"number": number, "tokens": rng.integers(1, 999, rng.integers(1, size), np.int32)}


def brief(element, rng):
    return {"number": element["number"], "tokens": element["tokens"][: rng.integers(1, 60)]}


def records(seed, count, seconds):
    numbers = headrace.MapDataset.range(seed * count, (seed + 1) * count)
    return numbers.seed(seed).shuffle().map(functools.partial(record, seconds))


def mapped(seed, seconds):
    return records(seed, STEPS, seconds).to_iter_dataset(headrace.ReadOptions(2))


def streamed(seed, seconds):
    ds = records(seed, STEPS * 2, seconds / 2).filter(lambda x: x["number"] % 5)
    ds = ds.to_iter_dataset(headrace.ReadOptions(2)).random_map(brief, seed=seed)
    ds = experimental.WindowShuffleIterDataset(ds, window_size=20, seed=seed)
    return ds.bucket_by_length("tokens", [20, 60], [2, 1], consumers=2)


def interleaved(seed, seconds):
    files = [records(seed + i, STEPS // 6, seconds).to_iter_dataset() for i in range(6)]
    return experimental.InterleaveIterDataset(files, cycle_length=3)


def in_lanes(seed, seconds):
    return mapped(seed, seconds).mp_prefetch(headrace.MultiprocessingOptions(2))


def canonical(element):
    return {key: pickle.dumps(np.asarray(value).tolist()) for key, value in element.items()}


def local_stream(make, seed):
    """The elements, and the state before each and after the last. Local records do not wait."""
    iterator = iter(make(seed, 0))
    elements, states = [], [iterator.get_state()]
    for element in iterator:
        elements.append(canonical(element))
        states.append(iterator.get_state())
    return elements, states


def compare(iterators, stride, expected, rng):
    """With a stride of n, iterator i has every nth element from i on. Otherwise each has all."""
    elements, states = expected
    place = count = 0
    while place + stride <= len(elements):
        for i, iterator in enumerate(iterators):
            if canonical(next(iterator)) != elements[place + i % stride]:
                raise AssertionError(f"Element {place + i % stride} differs")
            if iterator.get_state() != states[place + stride]:
                raise AssertionError(f"The state after element {place + i % stride} differs")
        place, count = place + stride, count + len(iterators)
        if rng.random() < 0.005:
            place = max(0, place - stride * rng.randrange(30))
            for iterator in iterators:
                iterator.set_state(json.loads(json.dumps(states[place])))
    if any(next(iterator, None) is not None for iterator in iterators):
        raise AssertionError("The stream goes on after the local one has ended")
    return count


def compare_in_any_order(iterator, expected):
    def counted(elements):
        return collections.Counter(tuple(sorted(element.items())) for element in elements)

    if counted(map(canonical, iterator)) != counted(expected[0]):
        raise AssertionError("An element is lost, repeated or altered")
    return len(expected[0])


def run(address, name, make, mode, seed, rng):
    expected = local_stream(make, seed)
    distribute = functools.partial(make(seed, 0.02).distribute, address, timeout=TIMEOUT)
    if mode == "relaxed":
        return compare_in_any_order(iter(distribute(relaxed=True)), expected)
    if mode == "coordinated":
        shards = [headrace.sharding.ShardOptions(i, 2) for i in range(2)]
        hosts = [iter(distribute(shard_options=shard, share=name)) for shard in shards]
        return compare(hosts, 2, expected, rng)
    if mode == "shared":  # With the other trainers too, where they are at the same stream.
        return compare([iter(distribute(share="soak")) for _ in range(2)], 1, expected, rng)
    return compare([iter(distribute())], 1, expected, rng)


def main(address, seed, rank):
    logging.basicConfig(format="%(asctime)s %(message)s", level=logging.INFO)
    stopped = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopped.set())
    modes = ["alone", "shared", "coordinated", "relaxed"]
    cases = list(itertools.product([mapped, streamed, interleaved, in_lanes], modes))
    random.Random(seed).shuffle(cases)
    compared, rng = collections.Counter(), random.Random(f"{seed} {rank}")
    for number, (make, mode) in enumerate(itertools.cycle(cases)):
        logging.info("Stream %d: %s, %s", number, make.__name__, mode)
        compared[mode] += run(address, f"{rank} {number}", make, mode, seed + number, rng)
        if stopped.is_set():
            break
    print(json.dumps(compared), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
