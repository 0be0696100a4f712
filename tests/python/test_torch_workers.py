"""`headrace.torch.DataLoader` with worker processes."""

import copy
import itertools
import os
import random
import signal
import threading

import numpy as np
import pytest

import headrace
from support import wait_until

torch = pytest.importorskip("torch")

from torch.utils import data  # noqa: E402

from headrace.torch import DataLoader, _tensors  # noqa: E402
from torch_support import assert_equal, counting, epochs, seeded, through_json  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def augmented(count):
    class Augmented(data.Dataset):
        mark = None

        def __len__(self):
            return count

        def __getitem__(self, index):
            noise = torch.rand(300), np.random.rand(), random.random()
            return index, noise, self.mark, torch.ones(2, dtype=torch.bfloat16)

    return Augmented()


def marker():
    def mark(worker_id):
        data.get_worker_info().dataset.mark = worker_id

    return mark


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("dataset", [range(8), headrace.MapDataset.range(8)])
def test_batches_that_wait_pinned_are_not_in_the_state(dataset, workers, monkeypatch):
    monkeypatch.setattr(_tensors, "pinner", lambda: lambda batch: ("pinned", batch.tolist()))
    options = {"num_workers": workers, "persistent_workers": workers > 0}
    loader = DataLoader(dataset, batch_size=2, pin_memory=True, **options)
    assert next(iter(loader)) == ("pinned", [0, 1])
    loader.load_state_dict(loader.state_dict())
    assert list(loader) == [("pinned", [i, i + 1]) for i in (2, 4, 6)]


def test_workers_draw_what_those_of_pytorch_draw_and_resume():
    def make(cls, **more):
        options = {"batch_size": 2, "shuffle": True, "num_workers": 2, "worker_init_fn": marker()}
        return cls(augmented(13), generator=seeded(), **options, **more)

    expected = list(make(data.DataLoader))
    loader = make(DataLoader, persistent_workers=True)
    iterator = iter(loader)
    first = list(itertools.islice(iterator, 3))
    state = through_json(loader.state_dict())
    assert_equal([*first, *iterator], expected)

    second, theirs = list(loader), epochs(make(data.DataLoader, persistent_workers=True))[1]
    assert_equal([batch[0] for batch in second], [batch[0] for batch in theirs])
    assert not torch.equal(second[0][1][0], expected[0][1][0])

    loader.load_state_dict(state)
    assert_equal(epochs(loader), [expected[3:], second])


def test_workers_share_an_iterable_dataset_as_those_of_pytorch_do():
    def make(cls, **more):
        return cls(counting(17), batch_size=2, num_workers=2, generator=seeded(), **more)

    expected, loader = list(make(data.DataLoader)), make(DataLoader, persistent_workers=True)
    states, batches = zip(*((through_json(loader.state_dict()), b) for b in loader), strict=True)
    assert_equal(list(batches), expected)
    for taken, state in enumerate(states, 1):
        loader.load_state_dict(state)
        assert_equal(list(loader), expected[taken:])


def is_gone(pid):
    return not os.path.exists(f"/proc/{pid}")


def test_a_worker_persists_is_replaced_and_ends_with_its_loader():
    def collate(batch):
        return os.getpid(), batch[0], torch.rand(10**6)[:1].item()

    loader = DataLoader(range(60), collate_fn=collate, num_workers=1, persistent_workers=True)
    stale = iter(loader)
    pid, state = next(stale)[0], loader.state_dict()
    expected = [batch[1:] for batch in stale]
    next(stale := iter(loader))
    loader.load_state_dict(state)
    iterator = iter(loader)
    with pytest.raises(ValueError, match="later one"):
        next(stale)
    batches = [next(iterator)]
    assert batches[0][0] == pid
    os.kill(pid, signal.SIGKILL)
    batches += iterator
    assert [batch[1:] for batch in batches] == expected
    successor = next(iter(loader))[0]
    assert successor != pid
    del loader, iterator, stale
    wait_until(lambda: is_gone(successor))


def test_a_timeout():
    def collate(batch):
        threading.Event().wait()

    with pytest.raises(RuntimeError, match=r"timed out after 0\.2 seconds"):
        next(iter(DataLoader(range(3), collate_fn=collate, num_workers=1, timeout=0.2)))


def test_workers_leave_a_headrace_dataset_its_batches_and_state():
    ds = headrace.MapDataset.range(30).filter(lambda i: i % 4).map(lambda i: (i, os.getpid()))
    loader, resumed = (
        DataLoader(ds, batch_size=4, shuffle=True, generator=seeded(), num_workers=workers)
        for workers in (2, 0)
    )
    expected = [batch[0] for batch in copy.deepcopy(resumed)]
    numbers, pids = zip(*itertools.islice(loader, 2), strict=True)
    assert os.getpid() not in torch.cat(pids)
    resumed.load_state_dict(loader.state_dict())
    assert_equal([*numbers, *(batch[0] for batch in resumed)], expected)
