"""Click logs in the style of Criteo's, from the file's first byte to the last batch."""

import json
import os
import pathlib
import statistics
import subprocess
import sys
import tempfile
from typing import Any

import numpy as np

import inputs
from workload import Findings, Study

ROWS = 1_000_000
_ROWS_AT_ONCE = 50_000
_INDEX_BYTES_PER_ROW = 8

# As in real logs, a few columns hold the ids of users and items, and most have few categories.
_CARDINALITIES = [
    *[40_000_000] * 3,
    *[25_000_000, 3_000_000, 600_000, 400_000, 40_000, 20_000, 17_000, 13_000, 12_000, 7_000],
    *[7_000, 2_200, 1_500, 1_000, 150, 100, 60, 36, 14, 10, 4, 4, 3],
]


def _decimal(numbers: np.ndarray) -> np.ndarray:
    """Each number's characters, with NUL for those that it does not need."""
    powers = 10 ** np.arange(6, -1, -1, dtype=np.int32)
    leading = np.abs(numbers).astype(np.int32)[:, None] // powers
    digits = np.where((leading > 0) | (powers == 1), leading % 10 + ord("0"), 0)
    return np.column_stack([np.where(numbers < 0, ord("-"), 0), digits]).astype(np.uint8)


def _categories(rng: np.random.Generator, column: int) -> np.ndarray:
    """Zipf's law with an exponent of 1, and each rank scrambled into eight hexadecimal digits."""
    ranks = ((_CARDINALITIES[column] + 1) ** rng.random(_ROWS_AT_ONCE)).astype(np.uint32)
    hashed = (ranks + np.uint32(column << 27)) * np.uint32(0x9E3779B1)
    hashed = (hashed ^ hashed >> 15) * np.uint32(0x85EBCA6B)
    return np.frombuffer(hashed.tobytes().hex().encode(), np.uint8).reshape(-1, 8)


def _lines(rng: np.random.Generator) -> bytes:
    def with_gaps(cells: np.ndarray, share: float) -> np.ndarray:
        return np.asarray(cells * (rng.random((_ROWS_AT_ONCE, 1)) >= share))

    cells = [_decimal((rng.random(_ROWS_AT_ONCE) < 0.03).astype(np.int32))]
    for column in range(13):
        counts = rng.lognormal(column % 5 * 1.5, 1.5, _ROWS_AT_ONCE).clip(0, 9e6).astype(np.int32)
        cells.append(with_gaps(_decimal(counts - (column == 7)), column % 4 * 0.12))
    for column in range(26):
        cells.append(with_gaps(_categories(rng, column), (0.04, 0, 0, 0.3, 0)[column % 5]))
    tab = np.full((_ROWS_AT_ONCE, 1), ord("\t"), np.uint8)
    text = np.hstack([part for cell in cells for part in (cell, tab)])
    text[:, -1] = ord("\n")
    return text.tobytes().replace(b"\0", b"")


def log_file() -> pathlib.Path:
    path = inputs.FOLDER / "clicks.tsv"
    if not path.exists():
        print("Writing clicks", flush=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        rng, partial = np.random.default_rng(0), path.with_suffix(".partial")
        with partial.open("wb") as file:
            file.writelines(_lines(rng) for _ in range(ROWS // _ROWS_AT_ONCE))
        partial.rename(path)
    return path


def _run(name: str, task: str, copies: int = 1) -> dict[str, Any]:
    """With an empty cache folder, so that the index has to be built."""
    script = pathlib.Path(__file__).with_name("click_contestants.py")
    log = log_file()
    with tempfile.TemporaryDirectory(dir=log.parent) as folder:
        paths = [pathlib.Path(folder, f"day_{day}.tsv") for day in range(copies)]
        for path in paths:
            path.hardlink_to(log)
        output = subprocess.check_output(
            [sys.executable, script, name, task, *paths],
            env=os.environ | {"HEADRACE_CACHE_DIR": f"{folder}/cache"},
        )
    result = dict(json.loads(output))
    if result["rows"] != ROWS * copies:
        raise AssertionError(f"{name} gave {result['rows']} rows")
    return result


def _row(name: str, result: dict[str, Any]) -> list[str]:
    first_batch = f"{result['first_batch'] * 1000:,.0f} ms"
    return [name, f"{result['rate']:,.0f}", first_batch, f"{result['megabytes']:,.0f} MiB"]


_HEADER = ["", "per second", "first batch", "peak memory"]


def _race(rounds: int, seconds: float) -> Findings:
    names = ("Headrace", "Polars")
    if len({_run(name, "check")["digest"] for name in names}) != 1:
        raise AssertionError("Headrace's batches are not those of Polars")
    runs = [{name: _run(name, "time") for name in names} for _ in range(rounds)]
    keys = ("rate", "first_batch", "megabytes")
    ours, theirs = (
        {key: statistics.median(run[name][key] for run in runs) for key in keys} for name in names
    )
    speed, memory = ours["rate"] / theirs["rate"], ours["megabytes"] / theirs["megabytes"]
    verdicts = [
        (f"Headrace is {speed:.2f}x Polars (target 2x)", speed >= 2),
        (f"in {memory:.0%} of its memory (target: under half)", memory < 0.5),
    ]
    return Findings(_HEADER, [_row("Headrace", ours), _row("Polars", theirs)], verdicts, speed)


def _scaling(rounds: int, seconds: float) -> Findings:
    """The same file ten times over, which keeps the vocabularies as they are."""
    once, tenfold = _run("Headrace", "time"), _run("Headrace", "time", copies=10)
    growth = tenfold["megabytes"] - once["megabytes"]
    allowed = 9 * ROWS * _INDEX_BYTES_PER_ROW / 2**20 + 0.1 * once["megabytes"]
    claim = f"memory grows by {growth:.0f} MiB (at most {allowed:.0f}: the index, and a tenth)"
    rows = [_row(f"{result['rows']:,} rows", result) for result in (once, tenfold)]
    return Findings(_HEADER, rows, [(claim, growth <= allowed)])


WORKLOADS = {"clicks": Study(_race), "clicks-scaling": Study(_scaling)}
