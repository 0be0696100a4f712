"""The doctor's arithmetic, on given numbers."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace._doctor import machine
from headrace._doctor.model import Cost, Limit, Model, blended, stall
from headrace._doctor.trial import rate_of

READ = Cost("read", cpu=0.001, is_source=True, threads=4)


def python(name, cpu=0.0, wait=0.0, gil=None, **more):
    more = {"threads": 16 if more.get("is_pooled", True) else 1, **more}
    return Cost(name, cpu, cpu if gil is None else gil, wait, runs_python=True, **more)


@pytest.mark.parametrize(
    ("costs", "name", "limit", "seconds"),
    [
        ([READ, Cost("decode", 0.039, threads=4)], "decode", Limit.CPU, 0.01),
        ([READ, python("f", 0.01), Cost("decode", 0.02, threads=4)], "f", Limit.GIL, 0.01),
        ([READ, python("numpy", 0.039, gil=0.001)], "numpy", Limit.CPU, 0.01),
        ([READ, python("ask", wait=0.16)], "ask", Limit.WAITING, 0.01),
        ([python("disk", wait=0.16, is_source=True)], "disk", Limit.STORAGE, 0.01),
        # A long wait that sixteen threads share costs less than a short computation.
        ([python("ask", wait=0.05), python("f", 0.01)], "f", Limit.GIL, 0.01),
        ([python("ask", wait=0.01, is_pooled=False), READ], "ask", Limit.WAITING, 0.01),
        ([READ, Cost("first_fit", 0.01, is_pooled=False)], "first_fit", Limit.SERIAL, 0.01),
        ([python("f", 0.02, processes=2)], "f", Limit.GIL, 0.01),
        ([python("f", 0.04, processes=4)], "f", Limit.CPU, 0.01),
    ],
)
def test_the_busiest_resource_sets_the_pace(costs, name, limit, seconds):
    model = Model(costs, cores=4)
    culprit, found = model.bottleneck()
    assert (culprit.name, found) == (name, limit)
    assert model.step_seconds() == pytest.approx(seconds)


def test_no_work_is_no_bottleneck():
    assert Model([], 4).bottleneck() == (None, Limit.UNKNOWN)
    assert Model([Cost("range", 0.0)], 4).bottleneck() == (None, Limit.UNKNOWN)


def test_cores_help_native_work_until_the_gil_is_the_limit():
    model = Model([Cost("decode", 0.038, threads=2), python("f", 0.002)], 2)
    seconds = [model.with_cores(cores).step_seconds() for cores in (2, 4, 64)]
    assert seconds == pytest.approx([0.02, 0.01, 0.002])


def test_processes_help_python_until_the_cores_run_out():
    model = Model([python("f", 0.012)], 4)
    seconds = [model.with_processes(count).step_seconds() for count in (1, 3, 8)]
    assert seconds == pytest.approx([0.012, 0.004, 0.003])


def test_only_lanes_help_a_stage_that_stays_with_the_consumer():
    model = Model([python("f", 0.012, is_pooled=False, is_movable=False)], 4)
    assert model.with_processes(4).step_seconds() == pytest.approx(0.012)
    assert model.with_workers(8, 0).step_seconds() == pytest.approx(0.012)
    assert model.with_processes(4, as_lanes=True).step_seconds() == pytest.approx(0.003)


def test_threads_help_waiting_and_nothing_else():
    model = Model([python("ask", cpu=0.004, wait=0.316)], 4)
    seconds = [model.with_threads(count).step_seconds() for count in (16, 32, 1000)]
    assert seconds == pytest.approx([0.02, 0.01, 0.004])
    assert model.with_cores(64).step_seconds() == pytest.approx(0.02)


def test_workers_add_their_cores_until_the_network_is_full():
    model = Model([Cost("decode", 0.08, threads=2)], 2)
    seconds = [model.with_workers(count, 12.5e6).step_seconds() for count in (1, 2, 16)]
    assert seconds == pytest.approx([0.04, 0.02, 0.01], 0.01)


def test_no_number_of_workers_makes_receiving_free():
    model = Model([python("f", 100e-6)], 64)
    assert model.with_workers(8, 0).step_seconds() == pytest.approx(25e-6)
    assert model.with_processes(64).step_seconds() == pytest.approx(25e-6)


@pytest.mark.parametrize(
    ("rate", "cached", "inline", "shares"),
    [
        (20, 20, 0, (1, 0, 0)),
        (2, 5, 0, (0.2, 0.2, 0.6)),
        (5, 50, 0, (0.5, 0, 0.5)),
        (5, None, 0, (0.5, 0.5, 0)),
        (5, 4, 0, (0.5, 0.5, 0)),
        (40, 40, 0.025, (0.8, 0.2, 0)),
    ],
)
def test_the_stall_is_split(rate, cached, inline, shares):
    found = stall(0.1, rate, cached, inline)
    assert (found.compute, found.prepare, found.fetch) == pytest.approx(shares)
    assert found.stalls == (shares[0] < 1)


def test_a_cache_that_holds_half_at_most_doubles_the_rate():
    assert blended(1e12, 10, 0.5) == pytest.approx(20)


@given(st.floats(0.1, 10), st.integers(1, 64), st.integers(2, 30), st.integers(0, 63))
def test_bursts_do_not_bend_the_rate(period, burst, bursts, unfinished):
    times = [period * (1 + n // burst) + 1e-6 * (n % burst) for n in range(burst * bursts)]
    marks = [(at, 1 + n) for n, at in enumerate(times)]
    assert rate_of(marks[: len(marks) - unfinished % burst]) == pytest.approx(burst / period)


def test_one_burst_took_all_the_time_before_it():
    assert rate_of([(4.0, 1), (4.001, 8), (4.002, 12), (4.003, 16)]) == pytest.approx(4, 0.01)
    assert rate_of([(2.0, 1)]) == 0.5
    assert rate_of([]) is None


def test_files_are_sampled_only_if_they_are_local(tmp_path):
    paths = [tmp_path / str(number) for number in range(100)]
    for path in paths:
        path.write_bytes(bytes(10))
    assert machine.Files.sample(list(map(str, paths))).total_bytes == 1000
    assert machine.Files.sample(["memory://shard"]) is None
    assert machine.Files.sample([]) is None
