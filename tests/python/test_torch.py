"""`headrace.torch.DataLoader` against PyTorch's own."""

import collections
import copy
import itertools
import json
import pathlib
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace
from headrace import ops, records
from support import block_size, run_script, write_array_record

torch = pytest.importorskip("torch")

from torch.utils import data  # noqa: E402

from headrace.torch import DataLoader, _epoch  # noqa: E402
from torch_support import assert_equal, counting, epochs, seeded, through_json  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

Pair = collections.namedtuple("Pair", "left right")


def samples(count):
    return [
        {"z": np.full(2, i, np.uint8), "a": (i / 2, str(i)), "m": Pair(torch.tensor(i), i % 2 == 0)}
        for i in range(count)
    ]


ORDERS = {
    "plain": lambda n: {},
    "global seed": lambda n: {"shuffle": True},
    "generator": lambda n: {"shuffle": True, "generator": seeded()},
    "list": lambda n: {"sampler": [-1, 0, 0, n // 2]},
    "weighted": lambda n: {"sampler": data.WeightedRandomSampler([1] * n, 7, generator=seeded())},
    "subset": lambda n: {"sampler": data.SubsetRandomSampler(range(0, n, 2))},
}


@st.composite
def loaders(draw):
    """Functions that make an equal loader of a given class each time, and of a given dataset."""
    count = draw(st.integers(1, 12))
    order = ORDERS[draw(st.sampled_from(sorted(ORDERS)))]
    size = draw(st.sampled_from([None, 1, 3, 5]))
    options = {"batch_size": size, "drop_last": size is not None and draw(st.booleans())}
    options["collate_fn"] = draw(st.sampled_from([None, repr]))
    has_batch_sampler, is_ours = draw(st.booleans()), draw(st.booleans())
    elements = draw(st.sampled_from([samples(count), range(count)]))

    def make(cls):
        torch.manual_seed(1)
        ds = headrace.MapDataset.source(elements) if is_ours and cls is DataLoader else elements
        if has_batch_sampler and size:
            sampler = data.RandomSampler(elements, generator=seeded())
            return cls(ds, batch_sampler=data.BatchSampler(sampler, size, False))
        return cls(ds, **options, **order(count))

    return make


@given(loaders(), st.sampled_from([0, 1, 3, 64]))
def test_the_batches_are_those_of_pytorch(make, slots):
    expected = epochs(make(data.DataLoader), 3)
    with block_size(slots):
        assert_equal(epochs(make(DataLoader), 3), expected)
    assert len(make(DataLoader)) == len(expected[0])


@given(loaders())
def test_every_state_gives_the_exact_rest(make):
    loader, marks, batches = make(DataLoader), [], []

    def mark():
        marks.append((len(batches), through_json(loader.state_dict()), torch.get_rng_state()))

    for _ in range(2):
        mark()
        for batch in loader:
            batches.append(batch)
            mark()
    for taken, state, global_state in marks:
        resumed, untouched = make(DataLoader), copy.deepcopy(state)
        torch.set_rng_state(global_state)
        resumed.load_state_dict(state)
        assert resumed.state_dict() == untouched
        rest = []
        while resumed.epoch < 2:
            rest += resumed
        assert_equal(rest, batches[taken:])
        assert state == untouched


def test_resuming_neither_needs_nor_moves_the_global_generator():
    loader = DataLoader(range(40), batch_size=4, shuffle=True)
    iterator = iter(loader)
    next(iterator)
    resumed = DataLoader(range(40), batch_size=4, shuffle=True)
    resumed.load_state_dict(iterator.state_dict())
    before = torch.manual_seed(99).get_state()
    assert_equal(list(resumed), list(iterator))
    assert_equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("drop_last", [False, True])
def test_an_iterable_dataset_is_replayed_up_to_its_place(drop_last):
    def make(cls):
        return cls(counting(11), batch_size=3, drop_last=drop_last)

    random.seed(0)
    expected = list(make(data.DataLoader))
    assert len(make(DataLoader)) == len(expected)
    for taken in range(len(expected) + 1):
        random.seed(0)
        loader, resumed = make(DataLoader), make(DataLoader)
        first = list(itertools.islice(loader, taken))
        resumed.load_state_dict(through_json(loader.state_dict()))
        assert_equal([*first, *resumed], expected)


def test_an_iterable_dataset_with_a_state_is_not_replayed():
    class Resumable(data.IterableDataset):
        def __init__(self):
            self.start, self.read = 0, []

        def __iter__(self):
            numbers, self.start = range(self.start, 10), 0
            for number in numbers:
                self.read.append(number)
                yield number

        def state_dict(self):
            return {"start": self.read[-1] + 1}

        def load_state_dict(self, state):
            self.start = state["start"]

    loader, resumed = (DataLoader(Resumable(), batch_size=4) for _ in range(2))
    next(iter(loader))
    resumed.load_state_dict(loader.state_dict())
    assert torch.cat(list(resumed)).tolist() == resumed.dataset.read == list(range(4, 10))


@pytest.mark.parametrize("dataset", [range(100), headrace.MapDataset.range(100)])
def test_an_endless_sampler(dataset, monkeypatch):
    class Endless:
        def __iter__(self):
            while True:
                yield np.random.randint(100)

    monkeypatch.setattr(_epoch, "STRETCH_INDICES", 6)
    loader, resumed = (DataLoader(dataset, batch_size=2, sampler=Endless()) for _ in range(2))
    iterator = iter(loader)
    for _ in range(10):
        next(iterator)
        np.random.rand()
    resumed.load_state_dict(loader.state_dict())
    assert_equal(*(list(itertools.islice(each, 10)) for each in (resumed, iterator)))


def test_a_state_of_version_1_restores():
    saved = pathlib.Path(__file__).with_name("data") / "torch_loader_v1.json"
    loader = DataLoader(range(10), batch_size=2, shuffle=True, generator=seeded(0))
    loader.load_state_dict(json.loads(saved.read_text()))
    unbroken = data.DataLoader(range(10), batch_size=2, shuffle=True, generator=seeded(5))
    assert_equal(list(loader), list(unbroken)[1:])


def test_a_sampler_that_gives_other_indices_is_refused():
    def make():
        return DataLoader(range(20), sampler=data.DistributedSampler(range(20), 2, 0))

    loader, resumed = make(), make()
    list(loader)
    loader.sampler.set_epoch(loader.epoch)
    next(iterator := iter(loader))
    resumed.load_state_dict(loader.state_dict())
    with pytest.raises(ValueError, match="set_epoch"):
        iter(resumed)
    resumed.sampler.set_epoch(resumed.epoch)
    assert_equal(list(resumed), list(iterator))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda state: state.pop("epoch"), "expects a dict"),
        (lambda state: state.update(version=2), "version 2"),
        (lambda state: state.update(epoch=-1), "must be a count"),
        (lambda state: state.update(generators=[]), "1 generators"),
        (lambda state: state.update(generators=["AAAA"]), "damaged"),
        (lambda state: state["layout"].update(length=11), "length is 11"),
        (lambda state: state["layout"].update(batch_size=3), "batch_size is 3"),
        (lambda state: state["progress"].update(random={}), "damaged"),
        (lambda state: state["progress"].update(place={"batches": 9}), "after batch 9"),
        (lambda state: state["progress"].update(place={"next_index": 1}), "expects a dict"),
    ],
)
def test_a_foreign_state_is_refused(spoil, cause):
    loader = DataLoader(range(10), batch_size=2, generator=seeded())
    next(iter(loader))
    spoil(state := loader.state_dict())
    with pytest.raises(ValueError, match=cause):
        loader.load_state_dict(state)
        iter(loader)


@pytest.mark.parametrize("error", [KeyError, StopIteration])
def test_an_error_uses_up_its_batch(error):
    def collate(batch):
        if batch == [1]:
            raise error
        return batch

    iterator = iter(DataLoader(range(3), collate_fn=collate))
    assert next(iterator) == [0]
    with pytest.raises(KeyError if error is KeyError else RuntimeError):
        next(iterator)
    assert list(iterator) == [[2]]


@pytest.fixture
def parsed(tmp_path):
    def example(i):
        fields = {"pixels": bytes([i]) * 4096, "label": i, "name": b"n" + b"\0" * (i == 7)}
        return records.encode_example(fields)

    path = write_array_record(tmp_path / "records", map(example, range(10)))
    features = {"pixels": ops.Feature(bytes), "name": ops.Feature(bytes)}
    return (
        headrace.MapDataset.source(headrace.sources.ArrayRecordDataSource(path))
        .map(ops.ParseExample(features | {"label": ops.Feature("int64")}))
        .map(ops.DecodeRaw("pixels", "uint8"))
    )


def test_native_batches_are_collated_as_by_pytorch_and_not_copied(parsed):
    expected = list(data.DataLoader(list(parsed), batch_size=4))
    for ds in (parsed, parsed.to_iter_dataset()):
        batches = list(DataLoader(ds, batch_size=4, num_workers=2))
        assert_equal(batches, expected)
        # PyTorch can resize the memory that it has allocated, but not what it has borrowed.
        assert not batches[0]["pixels"].untyped_storage().resizable()


def test_a_batched_dataset_lends_its_arrays(parsed):
    addresses = []
    ds = parsed.batch(4).to_iter_dataset()
    ds = ds.map(lambda batch: addresses.append(batch["pixels"].ctypes.data) or batch)
    assert [batch["pixels"].data_ptr() for batch in DataLoader(ds, batch_size=None)] == addresses
    assert len(addresses) == 3


def test_bfloat16_becomes_that_of_pytorch(parsed):
    pytest.importorskip("ml_dtypes")
    batch = next(iter(DataLoader(parsed.map(ops.Cast("label", "bfloat16")), batch_size=3)))
    assert_equal(batch["label"], torch.arange(3, dtype=torch.bfloat16))


@pytest.mark.parametrize("options", [{"batch_size": 10}, {"batch_sampler": [range(10)]}])
def test_each_epoch_of_the_loader_is_an_epoch_of_the_dataset(options):
    ds = headrace.MapDataset.range(10).seed(1).shuffle().random_map(lambda i, r: i + r.random())
    loader = DataLoader(ds, **options)
    assert torch.cat([batch for _ in range(3) for batch in loader]).tolist() == list(ds.repeat(3))


def test_a_filter_leaves_batches_full():
    ds = headrace.MapDataset.range(20).filter(lambda i: i % 3)
    batches = list(DataLoader(ds, batch_size=4, shuffle=True))
    assert list(map(len, batches)) == [4, 4, 4, 1]
    assert sorted(torch.cat(batches).tolist()) == list(ds)


def test_an_endless_dataset_and_a_stream_resume():
    endless = headrace.MapDataset.range(10).shuffle(1).repeat()
    for ds in (endless, endless.to_iter_dataset()):
        loader, resumed = (DataLoader(ds, batch_size=4) for _ in range(2))
        assert len(list(itertools.islice(loader, 3))) == 3
        resumed.load_state_dict(through_json(loader.state_dict()))
        assert next(iter(resumed)).tolist() == list(endless[12:16])


NUMBERS = headrace.MapDataset.range(5)


@pytest.mark.parametrize(
    ("dataset", "options", "error", "cause"),
    [
        (NUMBERS.repeat(), {"shuffle": True}, ValueError, "endless"),
        (NUMBERS.to_iter_dataset(), {"shuffle": True}, ValueError, "shuffle"),
        (NUMBERS.filter(bool), {"batch_sampler": [[0]]}, ValueError, "drops no elements"),
        (NUMBERS, {"sampler": [5]}, IndexError, "has length 5"),
        (NUMBERS, {"batch_sampler": [[0, -6]]}, IndexError, "has length 5"),
        (NUMBERS, {"sampler": [0.5]}, TypeError, "integers"),
        (NUMBERS, {"batch_size": 0}, ValueError, "positive"),
    ],
)
def test_what_cannot_work_is_refused(dataset, options, error, cause):
    with pytest.raises(error, match=cause):
        list(DataLoader(dataset, **options))


@pytest.mark.parametrize("dataset", [range(4), headrace.MapDataset.range(4)])
def test_pin_memory(dataset):
    loader = DataLoader(dataset, batch_size=2, pin_memory=True)
    if torch.cuda.is_available():
        assert [batch.is_pinned() for batch in loader] == [True, True]
    else:
        with pytest.warns(UserWarning, match="no GPU"):
            assert torch.cat(list(loader)).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("imports", ["import torch, headrace", "import headrace, torch"])
def test_either_library_may_be_imported_first(imports):
    result = run_script(f"""
        {imports}
        from headrace.torch import DataLoader
        iterator = iter(DataLoader(headrace.MapDataset.range(6).repeat(), batch_size=3))
        print(next(iterator).float() @ torch.ones(3))
        """)
    assert (result.stdout, result.stderr) == ("tensor(3.)\n", "")
