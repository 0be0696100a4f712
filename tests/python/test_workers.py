"""`mp_prefetch`: Grain's order and states, and what crosses between the processes."""

import collections
import itertools
import logging
import os
import pickle
import subprocess
import sys
import textwrap
import threading

import grain
import jax  # noqa: F401 (what Grain does depends on whether it is there)
import numpy as np
import psutil
import pytest
from hypothesis import given, reject
from hypothesis import strategies as st

import headrace
import pipelines
from headrace import experimental
from headrace.multiprocessing import SharedMemoryArray
from pipelines import build, through_json, trace
from support import assert_same, block_size, run_script, wait_until
from worker_support import lanes, outcomes, spread, watch_workers, workers_on_threads


def numbers(count):
    return headrace.MapDataset.range(count).map(lambda x: x)


def test_against_grains_own_processes():
    def job(lib):
        def record(x, rng):
            return {"z": rng.integers(99), "a": [np.full(3, x, np.int16), {"y": 1.5, "b": b"x"}]}

        ds = lib.MapDataset.range(23).seed(5).shuffle().filter(lambda x: x % 5).to_iter_dataset()
        ds = ds.random_map(record).batch(2).map(lambda batch: {"later": 1, "batch": batch})
        return ds.mp_prefetch(lib.MultiprocessingOptions(num_workers=2))

    theirs, ours = iter(job(grain)), iter(job(headrace))
    assert ours.get_state() == theirs.get_state()
    steps, _ = expected = trace(theirs)
    theirs.close()
    assert_same(trace(ours), expected)
    for taken in (7, 1, len(steps)):
        ours.set_state(steps[taken - 1][1])
        assert_same(trace(ours)[0], steps[taken:])


@given(pipelines.iter_recipes, st.integers(1, 3), st.booleans(), st.sampled_from([0, 1, 3, 64]))
def test_processes_and_threads_make_the_same_lanes(recipe, count, sequential, slots):
    """Those on threads are compared with Grain's elsewhere."""
    try:
        ds = build(headrace, recipe).map(pipelines.digest)
        expected = trace(iter(experimental.multithread_prefetch(ds, count, 1, sequential)))
    except (ValueError, OverflowError, IndexError):
        reject()
    with workers_on_threads(), block_size(slots):
        iterator = iter(lanes(ds, count, sequential_slice=sequential))
        assert_same(trace(iterator), expected)
        steps = expected[0]
        for taken in range(len(steps), 0, -4):
            iterator.set_state(steps[taken - 1][1])
            rest = steps[taken : taken + 3]
            assert_same(trace(iterator, len(rest))[0], rest)
        iterator.close()


def test_no_process_starts_without_need():
    workers = watch_workers()
    ds = numbers(6).to_iter_dataset()
    assert lanes(ds, 0) is ds
    native = iter(lanes(headrace.MapDataset.range(6).to_iter_dataset().batch(2)))
    assert [list(batch) for batch in native] == [[0, 2], [1, 3], [4], [5]]
    unused = iter(lanes(ds))
    assert "map(<lambda at test_workers.py:" in lanes(ds).explain()
    unused.close()
    assert unused.get_state()["iterators_in_use_states"] == [{"next_index": 0}] * 2
    assert workers() == []


@pytest.mark.parametrize(
    ("misuse", "error"),
    [
        (lambda ds: lanes(ds, -1), ValueError),
        (lambda ds: lanes(ds, 1.5), TypeError),
        (lambda ds: lanes(ds, worker_init_fn=3), TypeError),
        (lambda ds: ds.mp_prefetch(headrace.MultiprocessingOptions(1, 0)), ValueError),
        (lambda ds: spread(ds, 0), ValueError),
        (lambda ds: lanes(ds.seed(1)).random_map(pipelines.draw), ValueError),
    ],
)
def test_misuse(misuse, error):
    with pytest.raises(error):
        misuse(numbers(3))


def test_a_later_cut_takes_whole_lanes():
    def job(lib):
        ds = lib.MapDataset.range(20).map(lambda x: x).to_iter_dataset(lib.ReadOptions(0, 0))
        if lib is grain:  # Its threads have the order of its processes.
            ds = lib.experimental.multithread_prefetch(ds.batch(2), 3, 1)
        else:
            ds = lanes(ds.batch(2), 3)
        return [list(batch) for batch in lib.experimental.multithread_prefetch(ds, 2, 1)]

    with workers_on_threads():
        assert job(headrace) == job(grain)


def test_workers_may_have_workers():
    assert list(lanes(lanes(numbers(9)).map(lambda x: -x), 1)) == [-x for x in range(9)]


def test_what_a_worker_is_given():
    class Source:
        def __len__(self):
            return 4

        def __getitem__(self, index):
            names = ["CUDA_VISIBLE_DEVICES", "JAX_PLATFORMS", "HEADRACE_THREADS", "HEADRACE_MEMORY"]
            return self.lane, [os.environ[name] for name in names], os.getpid()

        def __getstate__(self):
            return True

        def __setstate__(self, _):
            self.lane = os.environ["LANE"]

    def initialise(index, count):
        os.environ["LANE"] = f"{index} of {count}"

    ds = lanes(headrace.MapDataset.source(Source()), worker_init_fn=initialise)
    ds = experimental.RepeatIterDataset(ds, 3).with_resources(threads=2, memory=2**20)
    names, variables, processes = zip(*ds, strict=True)
    assert names == ("0 of 2", "1 of 2") * 6
    assert variables[0] == ["", "cpu", "1", str(2**18)]
    assert len(set(processes) - {os.getpid()}) == 2


def test_states_that_do_not_fit_are_refused():
    with workers_on_threads():
        iterator = iter(lanes(numbers(10)))
        first = iterator.get_state()
        assert [next(iterator) for _ in range(3)] == [0, 1, 2]
        for lane, error in (({"other": 1}, ValueError), ({"next_index": 6}, IndexError)):
            state = {**first, "iterators_in_use_states": [{"next_index": 0}, lane]}
            before = through_json(state)
            with pytest.raises(error):
                iterator.set_state(state)
            assert state == before
        with pytest.raises(ValueError, match="3 workers"):
            iterator.set_state(iter(lanes(numbers(10), 3)).get_state())
        assert list(iterator) == list(range(3, 10))


def test_the_first_state_is_known_after_a_restore():
    with workers_on_threads():
        ds = headrace.IterDataset.mix({"a": lanes(numbers(6))})
        used, fresh = iter(ds), iter(ds)
        next(used)
        fresh.set_state(used.get_state())
        fresh.set_state({"parents": {}, "index": 0, "stop": False})
        assert list(fresh) == list(range(6))


def odd_values():
    return [
        np.arange(12).reshape(3, 4).T[::2],
        np.frombuffer(b"read only", np.uint8),
        np.array(3.5),
        np.zeros((0, 3), np.float32),
        np.array([b"a", b"bcd"]),
        np.array(["é", "bc"]),
        np.array([{"a": 1}, None], object),
        np.array(["2020-01-02"], "datetime64[D]"),
        np.arange(3, dtype=">i4"),
        np.ones(2, [("x", "f4"), ("y", "i1")]),
        np.arange(300_000, dtype=np.float32),
        np.float16(2),
        b"\0" * 100_000,
        collections.OrderedDict(z=1, a=None),
        pipelines.Pair(np.ones(2, bool), [1, "x"]),
        {1: "keys that", "cannot": "be sorted"},
    ]


@pytest.mark.parametrize("run", [lanes, spread])
def test_values_arrive_intact_writable_and_aligned(run):
    ds = headrace.MapDataset.range(len(odd_values())).map(lambda i: odd_values()[i])
    with workers_on_threads():
        values = list(run(ds))
    assert_same(values, odd_values())
    for array in (value for value in values if isinstance(value, np.ndarray)):
        assert array.flags.writeable
        assert array.dtype.hasobject or array.size == 0 or array.ctypes.data % 64 == 0


def test_an_element_is_taken_as_it_was_made():
    scratch = np.zeros(4)

    def reuse(x):
        scratch[:] = x
        return {"inputs": scratch, "targets": scratch}

    with workers_on_threads():
        elements = list(lanes(numbers(50).to_iter_dataset().map(reuse), 1))
    for element in elements:
        element["targets"][:] = -1
    assert [element["inputs"][0] for element in elements] == list(range(50))


def shared_segments():
    with open("/proc/self/maps") as maps:
        return {line.split()[4] for line in maps if "memfd:headrace" in line}


def test_large_arrays_are_lent_and_their_memory_reused():
    ds = headrace.MapDataset.range(150).map(lambda x: (np.full(2**18, x), np.array([x])))
    descriptors, of_earlier_tests = psutil.Process().num_fds(), shared_segments()
    iterator = iter(lanes(ds.to_iter_dataset(headrace.ReadOptions(0, 0)), 1))
    kept, labels, segments = [], [], set()
    for x, (array, label) in enumerate(iterator):
        assert array[0] == array[-1] == x
        labels.append(label)
        kept += [array[5:].reshape(-1, 1)] * (x % 30 == 0)
        segments |= shared_segments() - of_earlier_tests
    assert 5 < len(segments) < 50
    iterator.close()
    assert psutil.Process().num_fds() <= descriptors
    assert [set(np.unique(array)) for array in kept] == [{x} for x in range(0, 150, 30)]
    del kept, array
    next(iter(numbers(1)))  # The engine lets go of Python's objects when it is next called.
    assert shared_segments() <= of_earlier_tests
    assert np.concatenate(labels).tolist() == list(range(150))


@pytest.mark.parametrize("run", [lanes, spread])
def test_reading_ahead_is_bounded_by_the_budget(run, tmp_path):
    def make(x):
        (tmp_path / str(x)).touch()
        return np.zeros(2**20, np.uint8)

    ds = headrace.MapDataset.range(1000).map(make).to_iter_dataset(headrace.ReadOptions(0, 0))
    with workers_on_threads():
        iterator = iter(run(ds).with_resources(memory="16MiB"))
        iterator.start_prefetch()
        wait_until(lambda: len(os.listdir(tmp_path)) >= 4)
        for taken in range(1, 60):
            next(iterator)
            assert len(os.listdir(tmp_path)) <= taken + 16
        iterator.close()


def test_a_slow_element_holds_back_none_before_it(tmp_path):
    def wait_at_five(x):
        wait_until(lambda: x != 5 or (tmp_path / "go").exists())
        return x

    with workers_on_threads():
        iterator = iter(lanes(numbers(8).to_iter_dataset().map(wait_at_five), 1))
        assert list(itertools.islice(iterator, 5)) == [0, 1, 2, 3, 4]
        (tmp_path / "go").touch()
        assert list(iterator) == [5, 6, 7]


def test_several_threads_share_an_iterator():
    with workers_on_threads():
        iterator, taken = iter(lanes(numbers(3000))), []
        threads = [threading.Thread(target=taken.extend, args=[iterator]) for _ in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert sorted(taken) == list(range(3000))


def test_warnings_and_counters_reach_the_parent(caplog):
    ds = headrace.MapDataset.range(1200).map(lambda x: 1 // (x - 7)).skip_errors()
    iterator = iter(lanes(ds.filter(lambda x: x == 1), 1))
    with caplog.at_level(logging.WARNING, "headrace"):
        assert list(iterator) == [1]
    assert "ZeroDivisionError" in caplog.text
    assert "filter_warn_threshold_ratio" in caplog.text
    stages = {stage.name.partition("(")[0]: stage for stage in iterator.stats().stages}
    assert (stages["map"].elements, stages["skip_errors"].skips) == (1199, 1)


def test_errors_use_up_their_place_as_on_threads():
    ds = numbers(12).map(lambda x: 1 // (x % 5)).to_iter_dataset().batch(2).map(list)
    with workers_on_threads():
        actual = outcomes(iter(lanes(ds)))
    assert actual == outcomes(iter(experimental.multithread_prefetch(ds, 2, 1)))
    assert ZeroDivisionError in [outcome for outcome, _ in actual[0]]


def run_file(folder, code, *arguments):
    (folder / "train.py").write_text(textwrap.dedent(code))
    command = [sys.executable, folder / "train.py", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_a_script_written_for_grain(tmp_path):
    (tmp_path / "settings.py").write_text("scale = 1")
    code = """
        import dataclasses
        from absl import app, flags
        import headrace as grain, settings

        settings.scale = 10
        FLAGS = flags.FLAGS
        flags.DEFINE_integer("offset", 0, "")
        calls = []

        @dataclasses.dataclass
        class Row:
            value: int

            def log(self):
                calls.append(self.value)

        def main(_):
            ds = grain.MapDataset.range(3).map(lambda x: Row(x * settings.scale + FLAGS.offset))
            for row in ds.mp_prefetch(grain.MultiprocessingOptions(1)):
                assert type(row) is Row
                row.log()
            print(calls)

        if __name__ == "__main__":
            app.run(main)
    """
    assert run_file(tmp_path, code, "--offset=3") == "[3, 13, 23]\n"


@pytest.mark.parametrize("ending", ["", "if __name__ == '__main__': pass"])
def test_a_script_that_iterates_outside_any_guard(tmp_path, ending):
    code = f"""
        import headrace
        print(list(headrace.MapDataset.range(3).map(lambda x: -x).distribute(processes=1)))
        {ending}
    """
    assert run_file(tmp_path, code) == "[0, -1, -2]\n"


def test_shared_memory_arrays():
    array = SharedMemoryArray((2, 3), np.int32)
    array[:] = 7
    path = f"/dev/shm/{array.metadata.name}"
    for other in (
        SharedMemoryArray.from_metadata(array.metadata),
        pickle.loads(pickle.dumps(array)),
    ):
        other += 1
    assert array.tolist() == [[9] * 3] * 2
    assert type(array + 1) is np.ndarray
    assert array.copy().shm is None
    assert pickle.loads(pickle.dumps(array[1, 1:])).tolist() == [9, 9]
    with pytest.raises(ValueError):
        _ = array[1].metadata
    row = np.asarray(array[1])
    array.unlink_on_del()
    del array
    assert os.path.exists(path)
    assert row.tolist() == [9] * 3
    del row
    assert not os.path.exists(path)


def test_named_memory_outlives_the_workers_that_read_it():
    result = run_script("""
        import os, headrace
        from headrace.multiprocessing import SharedMemoryArray

        table = SharedMemoryArray((3,), int)
        table[:] = 4, 5, 6

        def make(i):
            made = SharedMemoryArray((1,), int)
            made[:] = table[i]
            return made.metadata.name, made if i else made.metadata

        ds = headrace.MapDataset.range(3).map(make)
        for _ in range(2):
            names, arrays = zip(*ds.distribute(processes=1))
        assert not any(os.path.exists("/dev/shm/" + name) for name in names)
        print([int(array[0]) for array in arrays])
        table.metadata.close_and_unlink_shm()
    """)
    assert (result.stdout, result.stderr) == ("[4, 5, 6]\n", "")
