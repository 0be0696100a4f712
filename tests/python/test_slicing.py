"""Users' classes in a pipeline that is cut into lanes: each element comes out once."""

import copy

import pytest

import headrace
from headrace import experimental
from headrace._context import Lane
from headrace._slicing import LaneIterDataset


def numbers(*bounds):
    return headrace.MapDataset.range(*bounds).to_iter_dataset()


class Pairs(headrace.IterDataset):
    def __iter__(self):
        return iter(experimental.ZipIterDataset(self.parents))


class Sums(headrace.MapDataset):
    def __len__(self):
        return len(self.parents[0])

    def __getitem__(self, index):
        return sum(parent[index] for parent in self.parents)


class Negated(experimental.LimitIterDataset):
    def __init__(self, parent):
        super().__init__(parent, 100)
        self.source = parent

    def __iter__(self):
        return iter(self.source.map(lambda n: -n))


class Files(experimental.InterleaveIterDataset):
    def set_slice(self, sl, sequential_slice=False):
        self._datasets[:] = self._datasets[sl]


PIPELINES = {
    "one parent twice": lambda ds: Pairs([ds, ds]),
    "a shared ancestor": lambda ds: Pairs([ds.map(str), ds.map(float)]),
    "a shared class of the user's": lambda ds: experimental.ZipIterDataset(2 * [Pairs([ds])]),
    "a shared MapDataset": lambda ds: Sums([ds.parents[0]] * 2).to_iter_dataset(),
    "a parent by another name": Negated,
    "a shared parent by another name": lambda ds: Pairs([Negated(ds), Negated(ds)]),
    "a cut in place": lambda ds: Files([numbers(n, n + 2) for n in (0, 2, 4)], cycle_length=2),
}


@pytest.mark.parametrize("is_in_worker", [False, True])
@pytest.mark.parametrize("sequential", [False, True])
@pytest.mark.parametrize("name", PIPELINES)
def test_the_lanes_hold_each_element_once(name, sequential, is_in_worker):
    ds = PIPELINES[name](numbers(8))
    whole = list(ds)
    found = []
    for index in range(2):
        own = copy.deepcopy(ds) if is_in_worker else ds
        found += LaneIterDataset(own, Lane(index, 2), sequential, is_owned=is_in_worker)
    assert sorted(found) == sorted(whole)
    assert list(ds) == whole
