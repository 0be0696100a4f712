"""What the tests of worker processes share."""

import contextlib
import os
import signal
import threading
from unittest import mock

import numpy as np
import psutil

import headrace
import pipelines
from headrace import experimental, ops
from headrace._workers import _channel, _process, _worker
from pipelines import digest, through_json
from support import assert_same, block_size


class WorkerThread(_channel.Channel):
    """The real worker behind the real channel, without the wait for a process to start."""

    def __init__(self, heritage, variables):
        ours, theirs = _channel.socket_pair()
        super().__init__(ours, reuses_memory=False)
        self._theirs_end = _channel.Channel(theirs, reuses_memory=True)
        self._thread = threading.Thread(target=_worker.Worker(self._theirs_end).serve, daemon=True)
        self._thread.start()

    def is_alive(self):
        return self._thread.is_alive()

    def stopped_seconds(self):
        return 0

    def finish(self, patience):
        self.hang_up()
        self._thread.join()
        self.close()
        self._theirs_end.close()
        return "left"


def workers_on_threads():
    return mock.patch.object(_process, "WorkerProcess", WorkerThread)


def lanes(ds, count=2, **arguments):
    return ds.mp_prefetch(headrace.MultiprocessingOptions(count), **arguments)


def spread(ds, count=2):
    return ds.distribute(processes=count)


def watch_workers():
    """A function that lists the workers which have started since, and are still there."""
    earlier = set(workers_of(None))
    return lambda: [worker for worker in workers_of(None) if worker not in earlier]


def workers_of(parent):
    found = []
    for child in psutil.Process(parent).children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            if "headrace._workers" in " ".join(child.cmdline()):
                found.append(child)
    return found


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def die_once(marker):
    with contextlib.suppress(FileExistsError):
        marker.touch(exist_ok=False)
        die()


def outcomes(iterator, limit=10_000):
    """Each element or error's type, with the state after it; then the last state."""
    seen = []
    for _ in range(limit):
        try:
            outcome = next(iterator)
        except StopIteration:
            break
        except Exception as error:
            outcome = type(error)
        seen.append((outcome, iterator.get_state()))
    return seen, iterator.get_state()


def assert_as_local(ds, elsewhere, slots=0, limit=40):
    with workers_on_threads():
        local = iter(ds)
        first, expected = local.get_state(), outcomes(local, limit)
        with block_size(slots):
            iterator = iter(elsewhere)
            assert iterator.get_state() == first
            assert_same(outcomes(iterator, limit), expected)
            for _, state in expected[0][::-7]:
                for each in (iterator, local):
                    each.set_state(through_json(state))
                assert_same(outcomes(iterator, 3), outcomes(local, 3))
            iterator.close()


def numbers(*bounds):
    return headrace.MapDataset.range(*bounds).map(lambda x: x)


def rarely(x):
    return digest(x) % 13 == 0


def fail_rarely(x):
    return 1 // 0 if rarely((x,)) else digest(x)


class Counting(headrace.DatasetIterator):
    def __init__(self, start, stop):
        super().__init__()
        self._next, self._stop = start, stop

    def __next__(self):
        if self._next == self._stop:
            raise StopIteration
        self._next += 1
        return self._next - 1

    def get_state(self):
        return {"next": self._next}

    def set_state(self, state):
        self._next = state["next"]


class File(headrace.IterDataset):
    def __init__(self, number):
        super().__init__()
        self._number = number

    def __iter__(self):
        return Counting(100 * self._number, 100 * self._number + 3 * (self._number % 4))


def interleave(inputs):
    return experimental.InterleaveIterDataset(inputs, cycle_length=2)


OTHER_STREAMS = [
    lambda: headrace.IterDataset.mix([numbers(30), File(3), numbers(9).to_iter_dataset()]),
    lambda: headrace.IterDataset.mix({"b": File(2), "a": numbers(9).to_iter_dataset().batch(2)}),
    lambda: interleave([File(1), numbers(7)]),
    lambda: interleave(headrace.MapDataset.range(7).map(File)).batch(2),
    lambda: interleave(headrace.MapDataset.range(6).map(numbers)),
    lambda: experimental.RepeatIterDataset(numbers(7).to_iter_dataset().batch(2), 3),
    lambda: experimental.WindowShuffleIterDataset(numbers(20), window_size=6, seed=1),
    lambda: experimental.ZipIterDataset([File(2), numbers(6).to_iter_dataset()]),
    lambda: numbers(9).to_iter_dataset().flat_map(range).batch(4),
    lambda: experimental.FirstFitPackIterDataset(
        numbers(30).map(lambda x: {"a": np.full(1 + x % 5, x)}),
        length_struct={"a": 8},
        num_packing_bins=3,
    ),
    lambda: numbers(30).map(np.int32).to_iter_dataset().batch(4).map(ops.Cast(None, "float32")),
    lambda: experimental.multithread_prefetch(
        numbers(20).to_iter_dataset().random_map(pipelines.draw, seed=1), 3, 1
    ),
    lambda: headrace.MapDataset.mix(
        [numbers(60).map(fail_rarely).skip_errors(max_fraction=f) for f in (0.001, 0.003)]
    ).shuffle(3),
]
