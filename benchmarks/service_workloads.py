"""The workloads of the data service: their contestants, what a right answer is, and the targets."""

import collections
import functools
import itertools
import pathlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import image_inputs
import inputs
import service_contestants as contestants
import service_servers
import token_inputs
from service_contestants import BOUNDARIES, HOSTS, ROWS, Shape
from workload import Contestant, Start, Target, Workload

_PHOTOS = "photos.array_record"
_CHECKED_BATCHES = 50
# Within a second of a job's coming each worker starts a new spare process, here on the same cores.
_WARM_UP_SECONDS = 2.5


def _entry(prepare: Callable[..., Start], data: str = "", **options: Any) -> Contestant:
    return Contestant(data, functools.partial(prepare, **options))


def _no_files(_: str) -> list[str]:
    return []


def _transport(shape: Shape, records_in: Callable[[Any], int], note: str) -> Workload:
    def check(batches: Iterator[Any], _: str) -> None:
        expected, seen = service_servers.pixels(shape), set()
        for batch in itertools.islice(batches, _CHECKED_BATCHES):
            seen.add(int(batch["index"]))
            if not np.array_equal(batch["image"], expected):
                raise AssertionError("A batch has changed on its way")
        if len(seen) != _CHECKED_BATCHES:  # The tf.data service keeps no order.
            raise AssertionError("A batch has come twice")

    return Workload(
        {
            "Headrace": _entry(contestants.headrace_transport, shape=shape),
            "tf.data service": _entry(contestants.tf_data_transport, shape=shape),
            "bare TCP": _entry(contestants.bare_tcp, shape=shape),
        },
        [Target("Headrace", "tf.data service", 1.5)],
        records_in,
        check,
        files=_no_files,
        warm_up_seconds=_WARM_UP_SECONDS,
        note=note,
    )


def _check_count(batches: Iterator[Any], _: str) -> None:
    numbers = np.concatenate(list(itertools.islice(batches, _CHECKED_BATCHES)))
    if not np.array_equal(numbers, np.arange(_CHECKED_BATCHES * contestants.WAITING_BATCH)):
        raise AssertionError("The numbers are not in order")


def _sharing(is_augmented: bool, counts: tuple[int, ...]) -> Workload:
    def check(steps: Iterator[Any], data: str) -> None:
        local = contestants.photographs(image_inputs.prepare(data), is_augmented)
        for expected, step in zip(local[:4], itertools.islice(steps, 4), strict=True):
            if not all(np.array_equal(b[key], expected[key]) for b in step for key in expected):
                raise AssertionError("A job's stream is not the local one")

    entry = functools.partial(_entry, contestants.sharing, _PHOTOS, is_augmented=is_augmented)
    return Workload(
        {
            "1 job": entry(jobs=1, share="sweep"),
            **{f"{jobs} jobs": entry(jobs=jobs, share="sweep") for jobs in counts},
            "1 job, unshared": entry(jobs=1, share=None),
        },
        [Target("4 jobs", "1 job", 0.91)],
        lambda step: len(step[0]["label"]),
        check,
        files=image_inputs.prepare,
        clock=service_servers.cpu_seconds,
        warm_up_seconds=_WARM_UP_SECONDS,
        note="Images that reach every job, per second of the service's CPU. "
        "0.91x the rate is 1.1x the CPU.",
    )


def _whole_documents() -> list[np.ndarray]:
    """Each file is one, so the lengths are real. They are cut at the last boundary."""
    import sentencepiece

    texts = [path.read_text("utf-8") for path in sorted(token_inputs._SOURCES.rglob("*.txt"))]
    if not texts:
        raise SystemExit("This workload needs Debian's package linux-doc-6.1")
    processor = sentencepiece.SentencePieceProcessor(model_file=token_inputs.sentencepiece_model())
    return [np.array(row[: BOUNDARIES[-1]], np.int64) for row in processor.encode(texts) if row]


def _document_files(_: str) -> list[str]:
    from headrace import records

    return inputs.prepare(
        f"whole-documents-{pathlib.Path(token_inputs.sentencepiece_model()).stem}.array_record",
        lambda: (records.encode_example({"tokens": row}) for row in _whole_documents()),
    )


def _check_buckets(steps: Iterator[Any], data: str) -> None:
    documents = collections.Counter(row.tobytes() for row in _whole_documents())
    seen: collections.Counter[bytes] = collections.Counter()
    for step in itertools.islice(steps, _CHECKED_BATCHES):  # Well within the first epoch.
        if data == "coordinated" and len({batch["tokens"].shape for batch in step}) != 1:
            raise AssertionError("The hosts of a step have different buckets")
        seen.update(row[row >= 0].tobytes() for batch in step for row in batch["tokens"])
    if not seen <= documents or seen.total() != _CHECKED_BATCHES * HOSTS * ROWS:
        raise AssertionError("The rows are not distinct documents")


WORKLOADS = {
    "service": _transport(
        (64, 224, 224, 3), lambda batch: 64 * 224 * 224 * 3, "Bytes, in batches of 9.6 MB."
    ),
    "service-small": _transport((32, 28, 28), lambda batch: 1, "Batches of 25 kB."),
    "service-scale": Workload(
        {
            "1 worker": _entry(contestants.waiting, workers=1),
            "8 workers": _entry(contestants.waiting, workers=8),
        },
        [Target("8 workers", "1 worker", 7)],
        len,
        _check_count,
        files=_no_files,
        note=f"Each record waits {contestants.WAIT_SECONDS * 1000:g} ms, and computes nothing.",
    ),
    "service-trainer": Workload(
        {
            "1 worker": _entry(contestants.training, workers=1),
            "8 workers": _entry(contestants.training, workers=8),
            "never waiting": _entry(contestants.training, workers=0),
        },
        [Target("8 workers", "never waiting", 0.95)],
        len,
        _check_count,
        files=_no_files,
        note=f"A simulated trainer sleeps {contestants.STEP_SECONDS * 1000:g} ms a step. "
        "A rate over that of `never waiting` is how busy it is.",
    ),
    "service-sharing": _sharing(is_augmented=False, counts=(2, 3, 4)),
    "service-sharing-augmented": _sharing(is_augmented=True, counts=(4,)),
    "service-coordinated": Workload(
        {
            "coordinated": _entry(contestants.bucketed, "coordinated", is_coordinated=True),
            "each host alone": _entry(contestants.bucketed, "alone", is_coordinated=False),
        },
        [Target("coordinated", "each host alone", 1)],
        lambda step: HOSTS * ROWS,
        _check_buckets,
        files=_document_files,
        clock=contestants.simulated_seconds,
        note=f"Documents per simulated second: {HOSTS} hosts take {ROWS} each, and a step costs "
        f"{contestants.SECONDS_PER_TOKEN * 1e6:g} µs for each padded token of its largest batch.",
    ),
}
