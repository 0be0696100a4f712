"""Self-tuning: untuned runs beside a grid of settings, and what Headrace takes while it idles."""

import contextlib
import dataclasses
import functools
import hashlib
import itertools
import os
import pathlib
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import psutil

import contestants
import image_contestants
import image_inputs
import inputs
import remote_workloads
import service_servers
from workload import Findings, Start, Study

LEAST_SHARE_OF_BEST = 0.9
FINALISTS = 3
BATCHES_FOR_A_SECOND = 40  # A slower pipeline is measured for longer.
BATCH = 32
QUICK_BATCHES, WAITING_BATCHES = 2000, 50
BATCHES_BETWEEN_EVICTIONS = 100

SLOWER_BY = 10
SHORTEST_STEP_SECONDS = 0.02
TOPPING_UP_SECONDS = 1.5  # Workers fill their queues once more, about a second into a pause.
MOST_EXTRA_CORES = 0.05
MOST_CORES_AT_REST = 0.005

Setting = dict[str, int]  # The arguments of `_tuning.pinned`; empty for an untuned run.


def _raw_records() -> Any:
    import headrace

    source = headrace.sources.ArrayRecordDataSource(inputs.prepare("raw.array_record"))
    return contestants._shuffled(headrace, source)


def _small() -> Start:
    return contestants.headrace_small(inputs.prepare("examples.array_record"))


def _images() -> Start:
    paths = image_inputs.prepare("photos.array_record")
    return image_contestants.headrace(paths, image_contestants.Recipe(training=True))


def _function() -> Start:
    ds = _raw_records().map(contestants.to_image).batch(BATCH)
    return lambda: iter(ds)


def _wait_for_some(first: int, index: int, record: bytes) -> np.ndarray:
    if index // BATCH % (QUICK_BATCHES + WAITING_BATCHES) >= first:
        time.sleep(0.005)
    return contestants.to_image(record)


def _waiting(first_batch: int = 0) -> Start:
    ds = _raw_records().map_with_index(functools.partial(_wait_for_some, first_batch))
    return lambda: iter(ds.to_iter_dataset().batch(BATCH))


def _remote() -> Start:
    return remote_workloads._shuffled("http", remote_workloads._files("few"))


def _cold() -> Start:
    paths = inputs.prepare("examples-x10.tfrecord")
    start = contestants.headrace_small(paths)

    def evicting(batches: Iterator[Any]) -> Iterator[Any]:
        while True:
            for path in paths:
                with open(path, "rb") as file:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            yield from itertools.islice(batches, BATCHES_BETWEEN_EVICTIONS)

    return lambda: evicting(start())


@dataclasses.dataclass(frozen=True)
class _Pipeline:
    prepare: Callable[[], Start]
    grid: dict[str, tuple[int, ...]]  # A block counts batches, unless batching comes later.
    cycle: int = 1  # It is measured over whole multiples of this many batches.
    stretch: int = 1  # Its runs take this many times longer, to outlast what was fetched ahead.

    def settings(self) -> list[Setting]:
        points = itertools.product(*self.grid.values())
        return [dict(zip(self.grid, point, strict=True)) for point in points]


_PIPELINES = {
    "small records": _Pipeline(_small, {"block": (1, 2, 8, 32), "tasks_ahead": (2, 8, 32)}),
    "images": _Pipeline(_images, {"block": (1, 2), "tasks_ahead": (2, 4, 8)}),
    "a Python function": _Pipeline(
        _function, {"block": (4, 32, 128), "tasks_ahead": (3, 12), "threads": (1, 4)}
    ),
    "a function that waits": _Pipeline(
        _waiting, {"block": (1, 8), "tasks_ahead": (20, 60), "threads": (4, 16)}
    ),
    "remote records": _Pipeline(
        _remote, {"block": (1, 4), "tasks_ahead": (8,), "reads_ahead": (64, 256, 1024)}, stretch=3
    ),
    "cold local records": _Pipeline(
        _cold, {"block": (1, 8), "tasks_ahead": (8,), "reads_ahead": (1, 512, 4096)}
    ),
    "a function that waits at times": _Pipeline(
        functools.partial(_waiting, QUICK_BATCHES),
        {"block": (8, 30), "threads": (8, 16)},
        cycle=QUICK_BATCHES + WAITING_BATCHES,
    ),
}


@contextlib.contextmanager
def _opened(start: Start, setting: Setting) -> Iterator[Iterator[Any]]:
    from headrace import _tuning

    with _tuning.pinned(**setting) if setting else contextlib.nullcontext():
        batches: Any = start()
    with contextlib.closing(batches):
        yield batches


def _rate_of(batches: Iterator[Any], seconds: float, cycle: int) -> float:
    """Batches a second, after a warm-up."""
    warm_until = time.perf_counter() + (seconds / 4 if cycle == 1 else 0)
    while time.perf_counter() < warm_until:
        next(batches)
    times = [time.perf_counter()]
    fewest = BATCHES_FOR_A_SECOND * seconds
    while (len(times) - 1) % cycle or len(times) <= fewest or times[-1] - times[0] < seconds:
        next(batches)
        times.append(time.perf_counter())
    if cycle > 1:
        return (len(times) - 1) / (times[-1] - times[0])
    # Batches come in clumps, so a line through all arrivals says more than the first and the last.
    return float(1 / np.polyfit(np.arange(len(times)), np.subtract(times, times[0]), 1)[0])


def _digest(batch: Any) -> bytes:
    array = batch["image"] if isinstance(batch, dict) else batch
    return hashlib.md5(b"".join(array) if array.dtype == object else array.tobytes()).digest()


def _best_of(
    settings: list[Setting], measure: Callable[[Setting], float], deadline: float
) -> Setting:
    """Measures all, then the better third again, and so on while there is time."""
    field: list[tuple[Setting, list[float]]] = [(setting, []) for setting in settings]
    while True:
        for setting, rates in field:
            rates.append(measure(setting))
        field.sort(key=lambda entry: -statistics.median(entry[1]))
        if time.perf_counter() > deadline:
            return field[0][0]
        del field[max(FINALISTS, len(field) // 3) :]


def _compare(pipeline: _Pipeline, rounds: int, seconds: float) -> tuple[Setting, np.ndarray]:
    """The best setting, and pairs of the untuned rate and that setting's."""
    start = pipeline.prepare()
    digests = set()

    def measure(setting: Setting, duration: float = seconds / 8) -> float:
        with _opened(start, setting) as batches:
            digests.add(_digest(next(itertools.islice(batches, 2, None))))
            if len(digests) > 1:
                raise AssertionError(f"The stream differs with {setting}")
            return _rate_of(batches, duration * pipeline.stretch, pipeline.cycle)

    best = _best_of(pipeline.settings(), measure, time.perf_counter() + 1.1 * rounds * seconds)
    # The winner was partly lucky, so it is measured afresh. Neighbours in time see the same
    # machine, and they take turns to go first.
    pairs: list[list[float]] = []
    deadline = time.perf_counter() + 2.3 * rounds * seconds
    while len(pairs) < rounds or time.perf_counter() < deadline:
        order = -1 if len(pairs) % 2 else 1
        pairs.append([measure(setting, seconds / 4) for setting in [{}, best][::order]][::order])
    return best, np.array(pairs)


def _tuning_study(rounds: int, seconds: float) -> Findings:
    rows, verdicts = [], []
    for name, pipeline in _PIPELINES.items():
        setting, pairs = _compare(pipeline, rounds, seconds)
        low, ratio, high = np.percentile(pairs[:, 0] / pairs[:, 1], [25, 50, 75])
        rates = [f"{rate:,.1f}" for rate in np.median(pairs, axis=0)]
        spread = f"{low:.2f} to {high:.2f}, of {len(pairs)}"
        described = ", ".join(f"{key}={value}" for key, value in setting.items())
        rows.append([name, *rates, f"{ratio:.2f}", spread, described])
        claim = f"{name}: untuned has {LEAST_SHARE_OF_BEST} of the best setting's rate"
        verdicts.append((claim, bool(ratio >= LEAST_SHARE_OF_BEST)))
    header = ["Pipeline", "Untuned, batches/s", "Best of the grid", "Median ratio"]
    return Findings([*header, "Middle half of the pairs", "Best setting"], rows, verdicts)


def _usage(with_workers: bool) -> np.ndarray:
    """The clock, and the CPU seconds and turns on a core of all living threads."""
    own = psutil.Process()
    total = np.array([time.perf_counter(), 0, 0])
    for process in [own, *(own.children(recursive=True) if with_workers else [])]:
        for file in pathlib.Path(f"/proc/{process.pid}/task").glob("*/schedstat"):
            with contextlib.suppress(OSError):  # It has just ended.
                nanoseconds, _, turns = map(int, file.read_text().split())
                total[1:] += nanoseconds / 1e9, turns
    return total


def _idling_of(start: Start, rounds: int, seconds: float, with_workers: bool) -> list[float]:
    """In one long run, since batches are made many at a time."""
    with _opened(start, {}) as batches:

        def train(step: float, duration: float) -> tuple[int, np.ndarray]:
            steps, before = 0, _usage(with_workers)
            while time.perf_counter() - before[0] < duration:
                next(batches)
                steps += 1
                if step:
                    time.sleep(step)
            return steps, _usage(with_workers) - before

        next(batches)
        train(0, seconds / 4)
        steps, (elapsed, cpu, _) = train(0, seconds / 2)
        cost, step = cpu / steps, max(SHORTEST_STEP_SECONDS, SLOWER_BY * elapsed / steps)
        train(step, seconds * (2 if with_workers else 0.5))  # The queues fill.
        steps, (elapsed, cpu, turns) = train(step, rounds * seconds)
        time.sleep(TOPPING_UP_SECONDS)
        before, own_before = _usage(with_workers), time.thread_time()
        time.sleep(seconds / 2)
        rest, rest_cpu, rest_turns = _usage(with_workers) - before
        rest_cpu -= time.thread_time() - own_before  # Asking takes time too.
    own = cost * steps / elapsed
    return [
        step,
        own,
        cpu / elapsed - own,
        turns / steps,
        max(0, rest_cpu) / rest,
        rest_turns / rest,
    ]


def _in_workers(place: Callable[[Any], Any]) -> Start:
    ds = place(_raw_records().map(contestants.to_image).batch(256))
    return lambda: iter(ds)


def _idling_study(rounds: int, seconds: float) -> Findings:
    import headrace

    lanes = headrace.MultiprocessingOptions(2)
    here = {"small records": _small, "images": _images, "a Python function": _function}
    elsewhere = {
        "`distribute(processes=2)`": lambda ds: ds.distribute(processes=2),
        "`mp_prefetch`, 2 workers": lambda ds: ds.to_iter_dataset().mp_prefetch(lanes),
        "the service, with its servers": lambda ds: ds.distribute(service_servers.start_headrace()),
    }
    preparers = here | {
        name: functools.partial(_in_workers, place) for name, place in elsewhere.items()
    }
    rows, verdicts = [], []
    for name, prepare in preparers.items():
        measured = _idling_of(prepare(), rounds, seconds, name in elsewhere)
        step, own, extra, turns, at_rest, turns_at_rest = map(float, measured)
        figures = (
            f"{step * 1e3:.0f} {own:.3f} {extra:.3f} {turns:.1f} {at_rest:.4f} {turns_at_rest:.0f}"
        )
        rows.append([name, *figures.split()])
        verdicts += [
            (
                f"{name}: under {MOST_EXTRA_CORES} cores beyond the batches",
                extra < MOST_EXTRA_CORES,
            ),
            (f"{name}: under {MOST_CORES_AT_REST} cores in a pause", at_rest < MOST_CORES_AT_REST),
        ]
    header = ["Pipeline", "Step, ms", "Cores for the batches", "Cores beyond", "Wake-ups a step"]
    return Findings([*header, "Cores in a pause", "Wake-ups/s in a pause"], rows, verdicts)


WORKLOADS = {"tuning": Study(_tuning_study), "idling": Study(_idling_study)}
