"""Checkpoints through the real Orbax, and to and from the real Grain."""

import asyncio
import dataclasses
import itertools
import json
import pathlib
import shutil
import warnings

import grain
import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from etils import epath
from orbax.checkpoint import v1

import headrace
from headrace import experimental
from headrace.checkpoint import CheckpointHandler, CheckpointRestore, CheckpointSave
from support import assert_same, run_script

pytestmark = pytest.mark.filterwarnings("error:The pipeline")

VERSION_1 = pathlib.Path(__file__).parent / "data" / "checkpoint_v1"
DIRECTIONS = {
    "ours": (headrace, headrace),
    "to grain": (headrace, grain),
    "from grain": (grain, headrace),
}
each_direction = pytest.mark.parametrize(("saver", "loader"), DIRECTIONS.values(), ids=DIRECTIONS)


def of_dataset(library=headrace, seed=1, length=50, batch_size=4):
    ds = library.MapDataset.range(length).shuffle(seed).to_iter_dataset()
    return iter(ds.random_map(lambda x, rng: x + rng.random(), seed=9).batch(batch_size))


def of_loader(library=headrace, batch_size=4):
    source = library.sources.RangeDataSource(0, 50, 1)
    return iter(library.load(source, num_epochs=1, shuffle=True, seed=1, batch_size=batch_size))


def of_elastic_map(library=headrace, host=0, hosts=1, batch_size=4):
    shard = library.sharding.ShardOptions(host, hosts)
    ds = library.MapDataset.range(48).shuffle(1)
    return library.experimental.ElasticIterator(ds, batch_size, shard)


def of_elastic_stream(library=headrace, host=0, hosts=1):
    files = [library.MapDataset.range(100 * i, 100 * i + 9).to_iter_dataset() for i in range(6)]
    ds = library.experimental.InterleaveIterDataset(files, cycle_length=6)
    return library.experimental.ElasticIterator(ds, 6, library.sharding.ShardOptions(host, hosts))


def advanced(iterator, steps=3):
    assert len(list(itertools.islice(iterator, steps))) == steps
    return iterator


def save_classic(library, folder, iterator):
    with ocp.CheckpointManager(folder) as manager:
        item = library.checkpoint.CheckpointSave(iterator)
        manager.save(1, args=ocp.args.Composite(data=item, more=ocp.args.JsonSave({"step": 1})))


def restore_classic(library, folder, iterator):
    with ocp.CheckpointManager(folder) as manager:
        item = library.checkpoint.CheckpointRestore(iterator)
        return manager.restore(1, args=ocp.args.Composite(data=item))["data"]


def save_v1(library, folder, iterator):
    v1.save_checkpointables(folder / "1", {"data": iterator})


def restore_v1(library, folder, iterator):
    return v1.load_checkpointables(folder / "1", {"data": iterator})["data"]


APIS = {"classic": (save_classic, restore_classic), "v1": (save_v1, restore_v1)}
each_api = pytest.mark.parametrize(("save", "restore"), APIS.values(), ids=APIS)


@each_api
@each_direction
@pytest.mark.parametrize("make", [of_dataset, of_loader, of_elastic_map, of_elastic_stream])
def test_a_checkpoint_gives_the_exact_rest(make, saver, loader, save, restore, tmp_path):
    iterator = advanced(make(saver))
    save(saver, tmp_path, iterator)
    fresh = make(loader)
    assert restore(loader, tmp_path, fresh) is fresh
    rest = list(iterator)
    assert rest
    assert_same(list(fresh), rest)


@pytest.mark.parametrize("make", [of_dataset, of_loader, of_elastic_map, of_elastic_stream])
def test_the_files_are_those_of_grain_and_a_description(make, tmp_path):
    def files(library):
        (folder := tmp_path / library.__name__).mkdir()
        library.checkpoint.CheckpointHandler().save(folder, advanced(make(library)))
        return {path.name: json.loads(path.read_text()) for path in folder.iterdir()}

    ours = files(headrace)
    assert ours.pop("pipeline_0-of-1.json")["version"] == 1
    assert ours == files(grain)


def test_orbax_records_the_public_name_of_the_handler(tmp_path):
    save_classic(headrace, tmp_path, of_dataset())
    with ocp.CheckpointManager(tmp_path) as manager:
        recorded = manager.metadata(1).item_handlers["data"]
    assert recorded == "headrace.checkpoint.CheckpointHandler"


@each_direction
def test_the_library_that_saved_need_not_be_installed(saver, loader, tmp_path):
    save_classic(saver, tmp_path, advanced(of_dataset(saver)))
    path, name = (
        tmp_path / "1" / "_CHECKPOINT_METADATA",
        saver.checkpoint.CheckpointHandler.typestr(),
    )
    assert name in path.read_text()
    path.write_text(path.read_text().replace(name, "absent.CheckpointHandler"))
    assert_same(list(restore_classic(loader, tmp_path, of_dataset(loader))), list(of_dataset())[3:])


def test_v1_saves_the_state_of_the_moment_of_the_call(tmp_path):
    class Folder:
        async def await_creation(self):
            return epath.Path(tmp_path)

    async def save(iterator):
        writing = await iterator.save(Folder())
        following = next(iterator)
        await writing
        return following

    following = asyncio.run(save(advanced(of_dataset())))
    assert_same(next(CheckpointHandler().restore(tmp_path, of_dataset())), following)


def test_all_three_classes_can_be_subclassed(tmp_path):
    class Handler(CheckpointHandler):
        def restore(self, directory, item=None, args=None):
            return advanced(super().restore(directory, item, args), args.skip)

    @ocp.args.register_with_handler(Handler, for_save=True)
    class Save(CheckpointSave):
        pass

    @ocp.args.register_with_handler(Handler, for_restore=True)
    @dataclasses.dataclass
    class Restore(CheckpointRestore):
        skip: int = 0

    with ocp.CheckpointManager(tmp_path) as manager:
        manager.save(1, args=Save(advanced(of_dataset())))
        manager.wait_until_finished()
        restored = manager.restore(1, args=Restore(of_dataset(), skip=2))
    assert_same(list(restored), list(of_dataset())[5:])
    assert Handler.typestr().endswith("<locals>.Handler")


def test_naming_the_handler_registers_it_and_nothing_sooner_imports_orbax():
    run_script("""
        import sys
        import headrace, headrace.checkpoint
        assert not {"orbax", "jax", "torch"} & set(sys.modules)
        handler = headrace.checkpoint.CheckpointHandler
        from orbax.checkpoint import checkpoint_args
        names = [cls.__name__ for cls in checkpoint_args.get_registered_args_cls(handler)]
        assert names == ["CheckpointSave", "CheckpointRestore"]
        """)


def test_the_handler_needs_neither_orbax_nor_jax(tmp_path):
    run_script(
        """
        import sys
        sys.modules["orbax"] = sys.modules["jax"] = None
        import headrace
        from headrace import checkpoint
        assert not hasattr(checkpoint, "CheckpointSave")
        iterator = iter(headrace.MapDataset.range(5))
        next(iterator)
        checkpoint.CheckpointHandler().save(sys.argv[1], iterator)
        fresh = iter(headrace.MapDataset.range(5))
        assert list(checkpoint.CheckpointHandler().restore(sys.argv[1], fresh)) == [1, 2, 3, 4]
        """,
        tmp_path,
    )


@pytest.fixture
def be_process(monkeypatch):
    def be(index, count):
        monkeypatch.setattr(jax, "process_index", lambda: index)
        monkeypatch.setattr(jax, "process_count", lambda: count)

    return be


@pytest.mark.parametrize(
    ("make", "saver", "loader"),
    [
        *((of_elastic_stream, *pair) for pair in DIRECTIONS.values()),
        (of_elastic_map, headrace, headrace),
        (of_elastic_map, grain, headrace),
    ],
)
@pytest.mark.parametrize(("before", "after"), [(2, 1), (1, 2)])
def test_an_elastic_run_changes_its_hosts(make, saver, loader, before, after, be_process, tmp_path):
    seen = []
    for host in range(before):
        be_process(host, before)
        iterator = make(saver, host, before)
        seen += itertools.islice(iterator, 3)
        saver.checkpoint.CheckpointHandler().save(tmp_path, iterator)
    for host in range(after):
        be_process(host, after)
        seen += loader.checkpoint.CheckpointHandler().restore(tmp_path, make(loader, host, after))
    assert sorted(np.concatenate(seen)) == sorted(np.concatenate(list(make())))


def test_a_missing_shard_state_is_refused(be_process, tmp_path):
    CheckpointHandler().save(tmp_path, advanced(of_elastic_stream()))
    (tmp_path / "shard_state_2.json").unlink()
    be_process(0, 2)
    with pytest.raises(ValueError, match=r"lack or add \[2\]"):
        CheckpointHandler().restore(tmp_path, of_elastic_stream(hosts=2))


@pytest.mark.parametrize("make", [of_dataset, of_loader, of_elastic_map, of_elastic_stream])
def test_a_missing_or_damaged_state_is_refused(make, be_process, tmp_path):
    iterator = advanced(make())
    state = iterator.get_state()
    be_process(0, 2)
    CheckpointHandler().save(tmp_path, make())
    (tmp_path / "process_0-of-2.json").write_text('{"next_ind')
    with pytest.raises(ValueError, match="JSON"):
        CheckpointHandler().restore(tmp_path, iterator)
    be_process(1, 2)
    with pytest.raises(ValueError, match=r"process_1-of-2\.json does not exist\.$"):
        CheckpointHandler().restore(tmp_path, iterator)
    assert iterator.get_state() == state


def test_another_number_of_processes_is_named_as_the_cause(be_process, tmp_path):
    CheckpointHandler().save(tmp_path, of_dataset())
    be_process(0, 2)
    with pytest.raises(ValueError, match="another number of processes"):
        CheckpointHandler().restore(tmp_path, of_dataset())


def test_a_dataset_is_not_taken_for_its_iterator(tmp_path):
    with pytest.raises(TypeError, match=r"iter\(dataset\)"):
        CheckpointHandler().save(tmp_path, headrace.MapDataset.range(3))


@each_api
def test_orbax_passes_the_warning_on(save, restore, tmp_path):
    save(headrace, tmp_path, advanced(of_dataset()))
    with pytest.warns(UserWarning, match="seeds changed"):
        restored = restore(headrace, tmp_path, of_dataset(seed=2))
    assert len(list(restored)) == 10


class Passing(headrace.DatasetIterator):
    def __next__(self):
        return next(self._parent)

    def get_state(self):
        return self._parent.get_state()

    def set_state(self, state):
        self._parent.set_state(state)


def numbers(length=20):
    return headrace.MapDataset.range(length)


def stream(length=20):
    return numbers(length).to_iter_dataset()


def packed(seed):
    ds = stream().map(lambda i: {"x": np.ones(2)})
    return experimental.FirstFitPackIterDataset(
        ds, length_struct={"x": 4}, num_packing_bins=2, seed=seed
    )


def interleaved(datasets):
    return experimental.InterleaveIterDataset(datasets, cycle_length=1)


CHANGES = [
    ("seeds changed (shuffle from 4 to 6)", lambda n: of_dataset(seed=n)),
    ("lengths changed (source from 4 to 6)", lambda n: of_dataset(length=n)),
    ("batch sizes changed (batch from 4 to 6)", lambda n: of_dataset(batch_size=n)),
    ("batch sizes changed (batch from 4 to 6)", lambda n: of_loader(batch_size=n)),
    ("batch sizes changed (elastic from 4 to 6)", lambda n: of_elastic_map(batch_size=n)),
    ("batch sizes changed (batch from 4 to 6)", lambda n: numbers().batch(n)),
    ("lengths changed (slice from 5 to 4)", lambda n: numbers()[::n]),
    ("seeds changed (seed from 4 to 6)", lambda n: numbers().seed(n)),
    ("seeds changed (pack from 4 to 6)", packed),
    ("seeds changed (shuffle from 4 to 6)", lambda n: Passing(of_dataset(seed=n))),
    ("lengths changed (source from 4 to 6)", lambda n: interleaved([stream(), stream(n)])),
    ("lengths changed (source from 4 to 6)", lambda n: interleaved(numbers(n).map(stream))),
    ("lengths changed (source from 4 to 6)", lambda n: headrace.MapDataset.source(numbers(n))),
    (
        "seeds changed (random_map from [1, 4] to [1, 6])",
        lambda n: numbers().random_map(lambda x, rng: x, seed=np.array([1, n])),
    ),
    (
        "seeds changed (window_shuffle from 4 to 6)",
        lambda n: experimental.WindowShuffleIterDataset(stream(), window_size=3, seed=n),
    ),
    (
        "seeds changed (shuffle from 4 to 6)",
        lambda n: experimental.ThreadPrefetchDatasetIterator(of_dataset(seed=n), 2),
    ),
    (
        "windows changed (window_shuffle from 4 to 6)",
        lambda n: experimental.WindowShuffleIterDataset(stream(), window_size=n, seed=1),
    ),
    (
        "windows changed (window_shuffle from 4 to 6)",
        lambda n: experimental.WindowShuffleMapDataset(numbers(), window_size=n, seed=1),
    ),
    (
        "windows changed (block_shuffle from [4, 1] to [6, 3])",
        lambda n: experimental.BlockShuffleMapDataset(
            numbers(), block_size=n, blocks_per_window=n - 3, seed=1
        ),
    ),
    (
        "seeds changed (saved: none; now: shuffle 1)",
        lambda n: numbers() if n == 4 else numbers().shuffle(1),
    ),
]


@pytest.mark.parametrize(("change", "make"), CHANGES)
def test_the_warning_says_what_changed_and_no_more(change, make, tmp_path):
    CheckpointHandler().save(tmp_path, iter(make(4)))
    CheckpointHandler().restore(tmp_path, iter(make(4)))
    with pytest.warns(UserWarning, match="The pipeline") as caught:
        CheckpointHandler().restore(tmp_path, iter(make(6)))
    assert f": {change}. " in str(caught[0].message)


def test_a_new_map_or_more_epochs_restore_quietly(tmp_path):
    CheckpointHandler().save(tmp_path, advanced(iter(numbers().shuffle(1).repeat(2))))
    longer = numbers().shuffle(1).map(str).repeat(3)
    assert list(CheckpointHandler().restore(tmp_path, iter(longer))) == list(longer)[3:]


def test_a_warning_made_an_error_leaves_the_iterator_alone(tmp_path):
    CheckpointHandler().save(tmp_path, advanced(of_dataset()))
    iterator = of_dataset(seed=2)
    with pytest.raises(UserWarning):
        CheckpointHandler().restore(tmp_path, iterator)
    assert iterator.get_state() == of_dataset().get_state()


@pytest.mark.parametrize(
    ("text", "is_damaged"),
    [(None, False), ('{"version": 2}', False), ("{", True), ("[]", True), ('{"version": 1}', True)],
)
def test_no_description_keeps_a_state_from_being_restored(text, is_damaged, tmp_path):
    CheckpointHandler().save(tmp_path, advanced(of_dataset()))
    path = tmp_path / "pipeline_0-of-1.json"
    path.unlink() if text is None else path.write_text(text)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        restored = CheckpointHandler().restore(tmp_path, of_dataset(seed=2))
    assert len(list(restored)) == 10
    assert ["damaged" in str(warning.message) for warning in caught] == [True] * is_damaged


def of_version_1(seed=42, length=100, batch_size=8):
    ds = headrace.MapDataset.mix([numbers(length).seed(seed).shuffle()[1::2], numbers(60)])
    ds = ds.to_iter_dataset().random_map(lambda x, rng: x, seed=7)
    return iter(experimental.WindowShuffleIterDataset(ds, window_size=5, seed=3).batch(batch_size))


def test_a_checkpoint_with_a_description_of_version_1_opens(tmp_path):
    """The files stand for those that users hold: never write them anew."""
    folder = shutil.copytree(VERSION_1, tmp_path / "saved")
    restored = CheckpointHandler().restore(folder, of_version_1())
    assert_same(list(restored), list(of_version_1())[3:])
    everything = r"seed from 42 to 43.*source from 100 to 102.*batch from 8 to 4"
    with pytest.warns(UserWarning, match=everything):
        CheckpointHandler().restore(folder, of_version_1(43, 102, 4))
