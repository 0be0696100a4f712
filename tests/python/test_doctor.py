"""The doctor on real pipelines. Each bottleneck is so large that load cannot change the verdict."""

import collections
import gc
import io
import json
import random
import sqlite3
import sys
import threading
import time

import numpy as np
import pytest
from PIL import Image

import headrace as grain
from headrace import _watching, experimental, ops
from headrace._cli import main
from headrace._doctor import examination, graph, samples, trial
from headrace._doctor.profile import Profile, source_names
from headrace._doctor.report import Report
from headrace._doctor.roles import roles_in
from support import write_array_record


def spin(x):
    return x + 0 * sum(range(200_000))


def wait(x):
    time.sleep(0.1)
    return x


def cheap(x):
    return x


class SlowSource:
    def __len__(self):
        return 100_000

    def __getitem__(self, index):
        return wait(index)


class SlowReader(grain.IterDataset):
    def __iter__(self):
        return map(wait, range(10**9))


class Wait(grain.transforms.Map):
    def map(self, x):
        return wait(x)


def numbers(count=10**6):
    return grain.MapDataset.range(count)


def profile_of(ds, seconds=0.3):
    """The doctor's first run, with all the time that a busy machine needs."""
    ds = graph.opened(examination.dataset_of(ds)[0])
    roles = list(roles_in(ds, 64))
    with _watching.closely():
        return Profile(trial.measure(lambda: ds, seconds, 60, source_names(roles)), roles, 64)


def examined(ds, step_time=None):
    """With all the time that a busy machine needs, though its runs are short."""
    found = examination._Examination(ds, step_time, 0.5)
    found._measure = lambda build, *_: trial.measure(
        lambda: graph.isolated(build()), 0.1, 60, source_names(found._roles)
    )
    found._end += 600
    return found.findings() | {"storage": None}


def packed():
    documents = numbers(1000).map(lambda n: {"x": np.arange(1 + n % 7)}).repeat()
    return experimental.BestFitPackIterDataset(
        documents.map(spin_on).to_iter_dataset(), length_struct={"x": 16}, num_packing_bins=2
    )


def spin_on(element):
    spin(0)
    return element


def loader():
    sampler = grain.samplers.IndexSampler(1000, grain.sharding.NoSharding(), True, None, 1)
    return grain.DataLoader(data_source=range(1000), sampler=sampler, operations=[Wait()])


def interleaved():
    files = numbers(100).map(lambda _: numbers().to_iter_dataset().map(wait))
    return experimental.InterleaveIterDataset(files, cycle_length=2)


PLANTED = {
    "gil": (lambda: numbers().map(cheap).map(spin).batch(2), "map(spin)", "gil"),
    "waiting": (lambda: numbers().map(wait).map(cheap), "map(wait)", "waiting"),
    "source": (lambda: grain.MapDataset.source(SlowSource()).map(cheap), "SlowSource", "storage"),
    "iterator": (lambda: SlowReader().map(cheap), "SlowReader", "storage"),
    "mixture": (
        lambda: grain.MapDataset.mix([numbers().map(cheap), numbers().map(spin)]),
        "map(spin)",
        "gil",
    ),
    "packer": (packed, "map(spin_on)", "gil"),
    "interleave": (interleaved, "map(wait)", "waiting"),
    "loader": (loader, "map(Wait)", "waiting"),
    "distribute": (lambda: numbers().map(spin).distribute(processes=1), "map(spin)", "gil"),
    "mp_prefetch": (
        lambda: numbers().to_iter_dataset().map(wait).mp_prefetch(grain.MultiprocessingOptions(2)),
        "map(wait)",
        "waiting",
    ),
}


@pytest.mark.parametrize("plant", PLANTED)
def test_a_planted_bottleneck_is_named(plant):
    build, name, limit = PLANTED[plant]
    culprit, found = profile_of(build()).model.bottleneck()
    assert (culprit.name, found) == (name, limit)
    assert name in graph.opened(examination.dataset_of(build())[0]).explain()


def test_two_lambdas_on_one_line_are_told_apart():
    ds = numbers().map(lambda x: x).map(lambda x: spin(x))
    first, second = (line.split("  ")[0] for line in ds.explain().splitlines()[1:3])
    assert first != second
    assert second.startswith("map(<lambda at test_doctor.py:")
    assert profile_of(ds).model.bottleneck()[0].name == second


@pytest.fixture
def photos(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (300, 300, 3), np.uint8)
    Image.fromarray(pixels).save(jpeg := io.BytesIO(), "JPEG")
    write_array_record(path := tmp_path / "photos", [jpeg.getvalue()] * 16)
    return grain.MapDataset.source(grain.sources.ArrayRecordDataSource(path))


def take(advice, ds):
    names = {"ds": ds}
    exec(advice.code, names)
    return names["ds"]


def test_decoding_is_named_and_nothing_is_written(photos, tmp_path):
    decoded = photos.map(ops.DecodeImage(None))
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    report = Report(examined(decoded.shuffle(0).repeat().map(ops.CenterCrop(None, 8))))
    found = report.to_json()

    assert report.bottleneck.startswith("DecodeImage")
    assert sum(stage["share"] for stage in found["stages"]) == pytest.approx(1)
    assert found["stages"][1]["bytes_per_element"] == pytest.approx(300 * 300 * 3, 0.2)
    assert {row["resource"] for row in found["predictions"]} >= {"cores", "workers"}
    assert json.loads(json.dumps(found, allow_nan=False)) == found
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_a_cache_is_advised_after_the_last_operator_that_is_not_random(photos):
    decoded = photos.map(ops.DecodeImage(None))
    report = Report(examined(decoded.random_map(ops.RandomFlip(None), seed=0).repeat()))
    advice = report.advice[0]
    assert (advice.where, advice.caveat) == ("right after DecodeImage", None)
    np.testing.assert_array_equal(take(advice, decoded)[3], decoded[3])
    assert advice.code in str(report)


def test_a_shuffle_before_the_costly_stage_is_to_be_moved():
    advice = examined(numbers(1000).shuffle(0).repeat(3).map(wait))["advice"]
    (cache,) = [each for each in advice if "cache" in each["code"]]
    assert cache["where"] == "right after map(wait), and move `shuffle` and `repeat` after it"
    assert "seeds" in cache["caveat"]
    assert samples._records_in(numbers(1000).shuffle(0).repeat(3).map(wait)) == 1000


def test_no_cache_is_advised_before_the_bottleneck_because_a_run_was_lucky(monkeypatch):
    pauses, cached = [0.1], samples.cached

    def cached_on_a_quicker_machine(*arguments):
        pauses.append(0.01)
        return cached(*arguments)

    monkeypatch.setattr(samples, "cached", cached_on_a_quicker_machine)
    ds = numbers(1000).map(cheap).random_map(lambda x, _: time.sleep(pauses[-1]) or x, seed=0)
    found = examined(ds.repeat())
    assert len(pauses) == 2
    assert not any("cache" in each["code"] for each in found["advice"])


def test_no_cache_is_advised_for_elements_that_it_cannot_keep():
    found = examined(numbers(1000).map(lambda x: Image.new("L", (1, 1), wait(0))))
    assert not any("cache" in each["code"] for each in found["advice"])
    assert any("cannot keep" in note for note in found["notes"])


class Passing(grain.IterDataset):
    def __init__(self, parent):
        super().__init__(parent)
        self.source = parent

    def __iter__(self):
        return iter(self.source)


@pytest.mark.parametrize("is_hidden", [False, True])
def test_the_users_cache_is_neither_filled_nor_emptied(photos, is_hidden):
    cached = photos.map(len).cache()
    first = cached[0]
    ds = cached.shuffle(0).repeat().to_iter_dataset()
    found = examined(Passing(ds) if is_hidden else ds)
    assert "Later epochs make" in found["summary"][-1]
    assert not any("cache" in each["code"] for each in found["advice"])

    elements = iter(cached)
    assert list(elements) == [first] * 16
    (stage,) = [stage for stage in elements.stats().stages if stage.name == "cache"]
    assert stage.counts["hits"] == {"": 1}


def test_no_folder_is_made_for_the_users_cache(tmp_path):
    grain.doctor(numbers(50).map(cheap).cache(directory=tmp_path / "c"), seconds=0.3, storage=True)
    assert not list(tmp_path.iterdir())


def test_a_shared_job_is_not_joined_from_within_a_users_dataset():
    ds = Passing(numbers().to_iter_dataset().distribute("127.0.0.1:1", share="job"))
    assert graph.joins_others(ds.source)
    assert not graph.joins_others(graph.isolated(ds).source)


def test_stages_that_run_ahead_count_only_for_what_is_taken():
    def usage(name, elements, cpu):
        stage = trial.Stage(name, 0, name.startswith("map("), False, True, 1)
        return stage, collections.Counter(copies=1, elements=elements, cpu_seconds=cpu)

    stages = dict([usage("DecodeImage", 400, 1.2), usage("map(f)", 100, 0.7)])
    run = trial.Run(10, True, 0.1, 100, 0, stages, 0.0, frozenset())
    decode, function = Profile(run, list(roles_in(numbers(), 2)), 2).rows()
    assert (decode["elements"], decode["cpu_seconds"]) == pytest.approx((10, 0.03))
    assert function["share"] == pytest.approx(0.7)


def test_a_slow_source_stalls_the_trainer_in_fetching():
    ds = grain.MapDataset.source(SlowSource())
    report = Report(examined(ds, step_time=0.001))
    stall = report.to_json()["stall"]
    assert stall["stalls"]
    assert stall["fetch"] > 0.5
    assert stall["compute"] + stall["prepare"] + stall["fetch"] == pytest.approx(1)
    assert "num_threads" in report.advice[0].code
    assert list(take(report.advice[0], ds[:5])) == [0, 1, 2, 3, 4]


def test_a_trainer_that_does_not_stall_gets_no_advice():
    report = grain.doctor(numbers().map(spin), step_time=1000, seconds=2)
    assert not report.to_json()["stall"]["stalls"]
    assert "will not stall" in str(report)
    assert report.advice == []


def test_a_quick_pipeline_on_the_trainers_thread_stalls_it():
    ds = numbers().to_iter_dataset().map(wait)
    report = grain.doctor(ds, step_time=0.5, seconds=2)
    assert report.to_json()["stall"]["prepare"] > 0.1
    (advice,) = report.advice
    assert next(iter(take(advice, ds))) == 0
    assert profile_of(take(advice, ds)).inline_seconds() == 0


@pytest.mark.parametrize(
    ("build", "code", "caveat"),
    [
        (lambda: numbers().map(spin), "ds = ds.distribute(processes=", "pure"),
        (lambda: packed().map(wait), "ds.mp_prefetch(", "changes the order"),
        (loader, "worker_count=", "changes the order"),
        (PLANTED["distribute"][0], "processes=", "pure"),
    ],
)
def test_advice_says_what_it_needs_or_changes(build, code, caveat):
    ds, kind = examination.dataset_of(build())
    profile = profile_of(ds)
    roles = list(roles_in(ds, 64))
    case = examination.Case(ds, kind, roles, profile, 1, 2, *profile.model.bottleneck())
    (remedy,) = case.remedies()
    assert code in remedy.advice.code
    assert caveat in remedy.advice.caveat
    assert "worker processes" in remedy.apply(ds).explain()


def test_a_first_call_that_never_ends_is_named():
    over = threading.Event()

    def load_model(x):
        return over.wait()

    try:
        report = grain.doctor(numbers().to_iter_dataset().map(load_model), step_time=1, seconds=1)
    finally:
        over.set()
    assert (report.rate, report.bottleneck, report.advice) == (None, "map(load_model)", [])
    assert "No element came" in str(report)


def test_a_slow_first_call_is_not_taken_for_the_bottleneck():
    def warm_up(x):
        if x == 0:
            time.sleep(0.5)
        return x

    ds = numbers().to_iter_dataset().map(warm_up).map(spin)
    assert profile_of(ds).model.bottleneck()[0].name == "map(spin)"


def test_a_tiny_dataset_is_begun_again_and_an_empty_one_is_not():
    run = trial.measure(lambda: numbers(3).map(cheap), 0.05, 60)
    assert run.passes > 0
    assert run.elements > 3
    report = grain.doctor(numbers(0))
    assert (report.rate, report.bottleneck) == (None, None)
    assert "empty" in str(report)


def test_the_users_state_is_left_as_it_was():
    seen = set()

    def is_new(x):
        random.random(), np.random.random()
        return x not in seen and not seen.add(x)

    ds = numbers(50).to_iter_dataset().filter(is_new)
    states = random.getstate(), np.random.get_state()[1:3]
    assert grain.doctor(ds, seconds=1).rate > 0
    np.testing.assert_equal((random.getstate(), np.random.get_state()[1:3]), states)
    assert list(ds) == list(range(50))


def test_an_object_that_deletes_its_file_is_not_copied(tmp_path):
    class Scratch:
        def __call__(self, x):
            return x

        def __del__(self):
            path.unlink(missing_ok=True)

    (path := tmp_path / "scratch").touch()
    ds = numbers(3).map(Scratch())
    assert list(graph.isolated(ds)) == [0, 1, 2]
    gc.collect()
    assert path.exists()


def test_code_that_needs_the_callers_thread_gets_it():
    connection = sqlite3.connect(":memory:")

    def query(x):
        return connection.execute("select ?", (x,)).fetchone()

    assert grain.doctor(numbers().to_iter_dataset().map(query), seconds=1).rate > 0
    connection.close()


def test_the_pipelines_own_error_is_raised():
    with pytest.raises(ZeroDivisionError):
        grain.doctor(numbers().map(lambda x: 1 // (x - 5)))


@pytest.mark.parametrize("step_time", [0, -1, float("nan"), float("inf"), "1", True])
def test_a_bad_step_time_is_refused(step_time):
    with pytest.raises((ValueError, TypeError), match="step_time"):
        grain.doctor(numbers(), step_time=step_time)


def test_what_is_no_dataset_is_refused():
    with pytest.raises(TypeError, match="not a list"):
        grain.doctor([1, 2])


SCRIPT = """
import time
import headrace as grain

def chatter(x):
    print("hello")
    time.sleep(0.05)
    return x

train = grain.MapDataset.range(1000).map(chatter)
"""


@pytest.fixture
def script(tmp_path, monkeypatch):
    for name in ("path", "argv"):
        monkeypatch.setattr(sys, name, list(getattr(sys, name)))
    (path := tmp_path / "doctors_patient.py").write_text(SCRIPT)
    return path


def test_the_command_writes_json_a_page_and_a_trace(script, tmp_path, capfd):
    page, trace = tmp_path / "page.html", tmp_path / "trace.json"
    options = ["--json", "--storage", "--step-time", "100", "--seconds", "1.5"]
    assert main(["doctor", f"{script}:train", *options, f"--html={page}", f"--trace={trace}"]) == 0
    found = json.loads(capfd.readouterr().out)
    assert (found["version"], found["bottleneck"]) == (1, "map(chatter)")
    assert "cuts" in found["storage"]
    assert "map(chatter)" in page.read_text()
    assert "map(chatter)" in trace.read_text()


def test_the_command_refuses_bad_arguments_at_once(script, capfd):
    assert main(["doctor", f"{script}:trian", "--json"]) == 2
    assert "trian" in json.loads(capfd.readouterr().out)["error"]
    for option in ("--step-time=-1", f"--html={script}/no/page.html"):
        with pytest.raises(SystemExit):
            main(["doctor", str(script), option])
