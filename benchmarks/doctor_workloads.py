"""Whether the doctor names a planted bottleneck, and whether its advice keeps its word.

A pipeline is lines of Python here, so that the advice's own line can be pasted among them.
"""

import contextlib
import dataclasses
import io
import pathlib
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

import inputs
from workload import Findings, Study

TOLERANCE = 0.2
RECORDS = 1024
STORE_DELAY_SECONDS = 0.25
BATCH = 16


def count_up(x: int, rng: np.random.Generator) -> int:
    return sum(i * i for i in range(rng.integers(19_000, 21_000))) + x


def ask_a_server(x: int, rng: np.random.Generator) -> int:
    time.sleep(rng.uniform(0.015, 0.025))
    return x


def cheap(x: Any) -> Any:
    return x


class SlowDisk:
    def __len__(self) -> int:
        return RECORDS

    def __getitem__(self, index: int) -> bytes:
        time.sleep(0.02)
        return bytes(1000)


def _photos() -> Iterator[bytes]:
    from PIL import Image

    from headrace import records

    rng = np.random.default_rng(0)
    for number in range(RECORDS):
        if number % 64 == 0:
            image = Image.fromarray(rng.integers(0, 256, (96, 128, 3), np.uint8))
            image.resize((500, 375)).save(jpeg := io.BytesIO(), "JPEG", quality=95)
        yield records.encode_example({"image": jpeg.getvalue(), "label": number})


def _documents() -> Iterator[bytes]:
    from headrace import records

    lengths = np.random.default_rng(0).integers(8, 40, 16 * RECORDS)
    return (records.encode_example({"tokens": np.arange(length)}) for length in lengths)


@contextlib.contextmanager
def _slow_store() -> Iterator[str]:
    script = pathlib.Path(__file__).with_name("slow_store.py")
    command: Any = [sys.executable, script, inputs.FOLDER, str(STORE_DELAY_SECONDS)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        assert server.stdout is not None
        yield f"http://127.0.0.1:{int(server.stdout.readline())}"


@dataclasses.dataclass(frozen=True)
class Plant:
    bottleneck: str
    limit: str
    lines: list[str]


_ORDER = "ds = ds.seed(1).shuffle().repeat()"
_BATCH = f"ds = ds.batch({BATCH})"
_PARSE_IMAGE = 'ds = ds.map(ops.ParseExample({"image": ops.Feature(bytes)}))'
_NUMBERS = "ds = grain.MapDataset.range(10**6)"
PLANTS = {
    "a slow object store": Plant(
        "ArrayRecordDataSource",
        "storage",
        ["ds = grain.MapDataset.source(ArrayRecordDataSource(urls))", _ORDER, _PARSE_IMAGE, _BATCH],
    ),
    "a slow source in Python": Plant(
        "SlowDisk",
        "storage",
        [
            "ds = grain.MapDataset.source(SlowDisk())",
            _ORDER,
            "ds = ds.map(cheap)",
            "ds = ds.to_iter_dataset()",
            _BATCH,
        ],
    ),
    "decoding": Plant(
        "DecodeImage(image)",
        "cpu",
        [
            "ds = grain.MapDataset.source(ArrayRecordDataSource(photos))",
            _PARSE_IMAGE,
            'ds = ds.map(ops.DecodeImage("image"))',
            _ORDER,
            'ds = ds.random_map(ops.RandomCrop("image", 224))',
            _BATCH,
        ],
    ),
    "holding the GIL": Plant(
        "random_map(count_up)",
        "gil",
        [_NUMBERS, _ORDER, "ds = ds.map(cheap).random_map(count_up)", _BATCH],
    ),
    "waiting": Plant(
        "random_map(ask_a_server)",
        "waiting",
        [
            _NUMBERS,
            _ORDER,
            "ds = ds.random_map(ask_a_server).map(cheap)",
            "ds = ds.to_iter_dataset()",
            _BATCH,
        ],
    ),
    "packing": Plant(
        "best_fit",
        "serial",
        [
            "ds = grain.MapDataset.source(ArrayRecordDataSource(documents))",
            _ORDER,
            'ds = ds.map(ops.ParseExample({"tokens": ops.Feature("int64", (None,))}))',
            "ds = ds.to_iter_dataset()",
            'ds = BestFitPackIterDataset(ds, length_struct={"tokens": 256}, num_packing_bins=4096)',
            _BATCH,
        ],
    ),
}


def _build(lines: list[str], files: dict[str, list[str]]) -> Any:
    import headrace

    names = {
        **globals(),
        **files,
        "grain": headrace,
        "ops": headrace.ops,
        "ArrayRecordDataSource": headrace.sources.ArrayRecordDataSource,
        "BestFitPackIterDataset": headrace.experimental.BestFitPackIterDataset,
    }
    exec("\n".join(lines), names)
    return names["ds"]


def _pasted(lines: list[str], advice: Any) -> list[str]:
    """As someone would who does what the advice says."""
    if advice.where == "at the end of the pipeline":
        return [*lines, advice.code]
    where, moves, _ = advice.where.partition(", and move")
    stage = where.split()[-1].strip("`").removeprefix("map(").removesuffix(")")
    (place,) = (number for number, line in enumerate(lines) if stage in line)
    kept = place + advice.where.startswith("right after")
    before = [line for line in lines[:kept] if not moves or line != _ORDER]
    return [*before, advice.code, *([_ORDER] if moves else []), *lines[place + 1 :]]


def _rate(ds: Any, seconds: float, first_epoch: int) -> float:
    """Counted plainly, with none of the doctor's code."""
    iterator = iter(ds)
    for _ in range(1 + first_epoch):
        next(iterator)

    def count(duration: float) -> float:
        start, taken, elapsed = time.perf_counter(), 0, 0.0
        # Like a training loop, it holds each batch until the next has come.
        for _ in iterator:
            taken += 1
            if (elapsed := time.perf_counter() - start) >= duration:
                break
        return taken / elapsed

    count(seconds / 2)
    rate = count(seconds)
    iterator.close()
    return rate


def _study_one(
    name: str, files: dict[str, list[str]], rounds: int, seconds: float
) -> tuple[list[list[str]], list[tuple[str, bool]]]:
    import headrace

    plant, named = PLANTS[name], 0
    before: list[float] = []
    outcomes: dict[str, list[tuple[float, float]]] = {}
    for _ in range(rounds):
        report = headrace.doctor(_build(plant.lines, files))
        named += (report.bottleneck, report.to_json()["limit"]) == (plant.bottleneck, plant.limit)
        before.append(report.rate or 0)
        for advice in report.advice:
            if "HOST" not in advice.code:  # That takes other machines.
                first_epoch = RECORDS // BATCH if ".cache(" in advice.code else 0
                taken = _build(_pasted(plant.lines, advice), files)
                outcome = (advice.rate, _rate(taken, seconds, first_epoch))
                outcomes.setdefault(advice.code.rpartition("ds = ")[2], []).append(outcome)

    verdicts = [(f"{name}: {plant.bottleneck} is named every time", named == rounds)]
    verdicts.append((f"{name}: there is advice", bool(outcomes)))
    start = [name, f"{named} of {rounds}", f"{statistics.median(before):,.0f}"]
    rows = []
    for code, pairs in outcomes.items():
        predicted, measured = map(statistics.median, zip(*pairs, strict=True))
        errors = [one / other - 1 for one, other in pairs]
        error, worst = statistics.median(map(abs, errors)), max(errors, key=abs)
        rates = [f"{predicted:,.0f}", f"{measured:,.0f}", f"{error:.0%}", f"{worst:+.0%}"]
        rows.append([*start, f"`{code}`", *rates])
        verdicts.append((f"{name}: `{code}` is within {TOLERANCE:.0%}", error <= TOLERANCE))
    return rows or [[*start, *[""] * 5]], verdicts


def _study(rounds: int, seconds: float) -> Findings:
    photos = inputs.prepare("doctor-photos", _photos)
    documents = inputs.prepare("doctor-documents", _documents)
    rows, verdicts = [], []
    with _slow_store() as address:
        urls = [f"{address}/{pathlib.Path(path).name}" for path in photos]
        for name in PLANTS:
            files = {"photos": photos, "documents": documents, "urls": urls}
            more_rows, more_verdicts = _study_one(name, files, rounds, seconds)
            rows += more_rows
            verdicts += more_verdicts
    header = ["Planted", "Named", "Batches/s", "Advice", "Predicted", "Measured", "Error", "Worst"]
    return Findings(header, rows, verdicts)


WORKLOADS = {"doctor": Study(_study)}
