"""Caches that several processes share: on disk, and across workers."""

import contextlib
import functools
import itertools
import os
import pathlib
import shutil
import subprocess

import numpy as np
import pytest

import headrace
from cache_support import counts_of, element, run
from headrace import MapDataset, _native
from headrace.service import Worker
from pipelines import through_json
from service_support import Cluster, secret, service  # noqa: F401 (a fixture)
from support import assert_same, run_script, script_command, write_array_record
from worker_support import workers_on_threads

JOB = """
    import sys, headrace
    from cache_support import counts_of, element
    ds = headrace.MapDataset.range(300).map(element).cache(directory=sys.argv[1], limit=40_000)
    iterator = iter(ds.shuffle(int(sys.argv[2])))
    assert sorted(int(each["x"][7]) for each in iterator) == list(range(300))
"""
TESTS = os.path.dirname(__file__)


def files_in(folder):
    return sorted(folder.glob("*.headrace-cache"))


def test_jobs_share_one_file_under_one_limit(tmp_path):
    environment = {**os.environ, "PYTHONPATH": TESTS}
    jobs = [subprocess.Popen(script_command(JOB, tmp_path, n), env=environment) for n in range(2)]
    assert [job.wait() for job in jobs] == [0, 0]
    ds = MapDataset.range(300).map(element).cache(directory=tmp_path, limit=40_000)
    assert counts_of(run(ds))["hits"] > 100
    (file,) = files_in(tmp_path)
    assert file.stat().st_size <= 40_000


@pytest.mark.parametrize("seed", range(6))
def test_damage_is_noticed_and_mended(seed, tmp_path):
    plain = MapDataset.range(30).map(element)
    ds = plain.cache(directory=tmp_path)
    run(ds)
    (file,) = files_in(tmp_path)
    content, rng = bytearray(file.read_bytes()), np.random.default_rng(seed)
    for place in rng.integers(len(content), size=20):
        content[place] ^= 1 + int(rng.integers(255))
    file.write_bytes(content[: rng.integers(len(content))] if seed % 2 else content)
    assert_same(list(ds), list(plain))

    assert counts_of(run(ds)) == {"hits": 30, "misses": 0}


def test_changed_files_and_values_give_new_results(tmp_path):
    def read(records, suffix):
        path = write_array_record(tmp_path / "records", records)
        ds = MapDataset.source(headrace.sources.ArrayRecordDataSource(path))
        return list(ds.map(lambda x: x + suffix).cache(directory=tmp_path / "cache"))

    assert read([b"a"], b"1") == [b"a1"]
    assert read([b"bb"], b"1") == [b"bb1"]
    for suffix in "12":
        ds = MapDataset.range(1).map(lambda x, suffix=suffix: suffix)
        for each in (ds, MapDataset.source([ds]).map(lambda inner: inner[0])):
            assert list(each.cache(directory=tmp_path / "cache")) == [suffix]


def test_files_that_look_alike_or_were_replaced_are_told_apart(tmp_path):
    def read(source):
        return list(MapDataset.source(source).cache(directory=tmp_path / "cache"))

    for name in "ab":
        (image := tmp_path / name / "cat" / "1.png").parent.mkdir(parents=True)
        image.write_text(name)
        os.utime(image, (0, 0))
        folder = headrace.sources.ImageFolderDataSource(tmp_path / name)
        assert_same(read(folder), list(MapDataset.source(folder)))

    path = write_array_record(tmp_path / "records", [b"old"])
    opened = headrace.sources.ArrayRecordDataSource(path)
    assert opened[0] == b"old"
    os.replace(write_array_record(tmp_path / "next", [b"newer"]), path)
    assert read(opened) == [b"old"]
    assert read(headrace.sources.ArrayRecordDataSource(path)) == [b"newer"]


def scaled(x, factor):
    return x * factor


class Scaler:
    def __init__(self, factor):
        functools.update_wrapper(self, scaled)
        self.factor = factor

    def __call__(self, x):
        return self.__wrapped__(x, self.factor)

    @functools.wraps(__call__)
    def decorated(self, x):
        return self(x)


@pytest.mark.parametrize(
    "wrap",
    [
        Scaler,
        lambda factor: Scaler(factor).decorated,
        lambda factor: functools.wraps(scaled)(functools.partial(scaled, factor=factor)),
        lambda factor: functools.cache(lambda x: x * factor),
    ],
)
def test_a_wrapper_counts_with_its_own_state(wrap, tmp_path):
    for factor in (2, 3, 3):
        assert MapDataset.range(2).map(wrap(factor)).cache(directory=tmp_path)[1] == factor
    assert len(files_in(tmp_path)) == 2


def test_changed_code_in_another_module_gives_new_results(tmp_path):
    (package := tmp_path / "package").mkdir()  # Without `__init__.py`.
    (package / "outer.py").write_text(
        "import package.early\n"
        "def early(x): return package.early.scaled(x)\n"
        "def late(x): import package.late; return package.late.scaled(x)\n"
        "def relative(x): from . import relative; return relative.scaled(x)\n"
    )
    job = """
        import sys, headrace, package.outer as outer
        for make in (outer.early, outer.late, outer.relative):
            for _ in range(2):
                print(headrace.MapDataset.range(3).map(make).cache(directory=sys.argv[1])[1])
    """
    for factor in ("2", "30", "30"):
        for name in ("early", "late", "relative"):
            (package / f"{name}.py").write_text(f"def scaled(x): return x * {factor}")
        assert run_script(job, tmp_path, PYTHONPATH=str(tmp_path)).stdout.split() == [factor] * 6
    assert len(files_in(tmp_path)) == 6


def test_only_idle_files_of_our_own_make_room(tmp_path):
    def cached(start):
        return MapDataset.range(start, start + 50).cache(directory=tmp_path, limit=3000)

    foreign = tmp_path / "notes.headrace-cache"
    foreign.write_text("The user's own. " * 1000)
    first = cached(0)
    assert first[0] == 0
    assert counts_of(run(cached(50)))["not kept"] == 50
    del first
    assert "not kept" not in counts_of(run(cached(50)))
    assert len(files_in(tmp_path)) == 2
    assert foreign.exists()


def test_a_limit_below_the_index_is_reported(tmp_path, caplog):
    assert MapDataset.range(1000).cache(directory=tmp_path, limit=30_000)[7] == 7
    assert "index of 1,000 records takes 32,000 bytes" in caplog.text


def test_a_disk_that_takes_no_more_only_stops_the_caching(tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (15_000, 15_000))"
    job = f"\n    {limit}{JOB}    assert 0 < counts_of(iterator)['not kept'] < 300"
    run_script(job, tmp_path, 0, PYTHONPATH=TESTS)


def test_a_file_of_format_1_is_read(tmp_path):
    shutil.copy(pathlib.Path(TESTS, "data", "v1.headrace-cache"), tmp_path)
    (tmp_path / "v1.headrace-cache").chmod(0o600)
    store = _native.disk_store(3, None, os.fsencode(tmp_path), "v1")
    plan = _native.cache(_native.range_source(0, 0, 3), store, "")
    assert [plan.get(i, _native.Resources(None, None)) for i in range(3)] == [10, 11, 12]


def risky(x):
    return None if x % 7 == 3 else {"x": np.full(2, 1 / (x - 5))}


PIPELINES = {
    "plain": lambda cache: cache(MapDataset.range(20).map(element)).shuffle(0).repeat(3),
    "map batch": lambda cache: PIPELINES["plain"](cache).batch(7),
    "iter batch": lambda cache: PIPELINES["plain"](cache).to_iter_dataset().map(dict).batch(7),
    "unrouted": lambda cache: PIPELINES["plain"](cache).batch(7).map(dict),
    "gaps": lambda cache: (
        cache(MapDataset.range(20).map(risky).skip_errors(max_fraction=1)).shuffle(0).repeat(2)
    ),
    "mix": lambda cache: MapDataset.mix([PIPELINES["plain"](cache), MapDataset.range(30)]),
}


@pytest.mark.parametrize("is_remote", [False, True])
@pytest.mark.parametrize("name", PIPELINES)
def test_workers_give_the_same_stream_and_states(name, is_remote):
    plain = iter(PIPELINES[name](lambda ds: ds))
    expected = [(each, plain.get_state()) for each in plain]
    ds = PIPELINES[name](lambda ds: ds.cache(limit=1500))
    with service(2) if is_remote else workers_on_threads() as address:
        spread = ds.distribute(address) if is_remote else ds.distribute(processes=3)
        with contextlib.closing(iter(spread)) as iterator:
            assert_same([(each, iterator.get_state()) for each in iterator], expected)
            for (_, state), (following, _) in list(itertools.pairwise(expected))[::3]:
                iterator.set_state(through_json(state))
                assert_same(next(iterator), following)


def misses_in_late_epochs(iterator, records):
    """In three epochs, from when both workers have been seen."""
    makers = set()
    while len(makers) < 2:
        makers.add(next(iterator)["maker"])

    def collect(epochs):
        return {(e["label"], e["stamp"]) for e in itertools.islice(iterator, epochs * records)}

    collect(30)  # What was planned before that.
    return len(collect(3)) - records


def stamped(x):
    return {"label": x, "maker": np.int64(os.getpid()), "stamp": os.urandom(8), "x": np.zeros(100)}


def test_the_caches_of_processes_add_up():
    ds = MapDataset.range(200).map(stamped).cache(limit=110 * 930).shuffle(0).repeat()
    with contextlib.closing(iter(ds.distribute(processes=2))) as iterator:
        assert misses_in_late_epochs(iterator, 200) == 0


def test_workers_may_die_join_and_leave():
    plain = MapDataset.range(300).map(element)
    expected = iter(plain.shuffle(0).repeat().batch(50))
    ds = plain.cache(limit=20_000).shuffle(0).repeat().batch(50)
    with Cluster(2) as cluster, contextlib.closing(iter(ds.distribute(cluster.address))) as batches:

        def compare():
            for _ in range(20):
                assert_same(next(batches), next(expected))

        compare()
        cluster.workers[0].kill()
        compare()
        with Worker(cluster.address, processes=1) as joined:
            compare()
            joined.drain()
        compare()


def test_an_element_that_kills_workers_fails_alone():
    ds = MapDataset.range(6).map(lambda x: os._exit(3) if x == 2 else x).cache()
    with contextlib.closing(iter(ds.distribute(processes=1))) as iterator:
        assert [next(iterator), next(iterator)] == [0, 1]
        with pytest.raises(RuntimeError, match="killed 3 worker"):
            next(iterator)
        assert list(iterator) == [3, 4, 5]
