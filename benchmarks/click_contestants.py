"""Prepares a click log in a process of its own: `click_contestants.py NAME time|check FILE...`."""

import hashlib
import importlib
import json
import sys
import time
from collections.abc import Iterator

import numpy as np

COUNTS = [f"I{number}" for number in range(1, 14)]
CATEGORIES = [f"C{number}" for number in range(1, 27)]
MODULUS = 1_000_000
BATCH_SIZE = 8192

Batch = dict[str, np.ndarray]


def with_headrace(paths: list[str]) -> Iterator[Batch]:
    import headrace
    from headrace import ops

    source = headrace.sources.CsvDataSource(paths, names=["label", *COUNTS, *CATEGORIES])
    rows: headrace.MapDataset[Batch] = (
        headrace.MapDataset.source(source)
        .map(ops.FillMissing(COUNTS, 0))
        .map(ops.Clip(COUNTS, min=0))
        .map(ops.Log1p(COUNTS))
        .map(ops.HexToInt(CATEGORIES))
        .map(ops.FillMissing(CATEGORIES, 0))
        .map(ops.Modulus(CATEGORIES, MODULUS))
    )
    yield from (
        rows.map(ops.Vocabulary(CATEGORIES).fit(rows))
        .map(ops.Stack(COUNTS, to="dense"))
        .map(ops.Stack(CATEGORIES, to="sparse"))
        .batch(BATCH_SIZE)
    )


def with_polars(paths: list[str]) -> Iterator[Batch]:
    import polars as pl

    schema = dict.fromkeys(["label", *COUNTS], pl.Int64()) | dict.fromkeys(CATEGORIES, pl.String())
    table = (
        pl.scan_csv(paths, separator="\t", has_header=False, schema=schema, quote_char=None)
        .select(
            "label",
            pl.col(COUNTS).fill_null(0).clip(0).log1p().cast(pl.Float32),
            (pl.col(CATEGORIES).str.to_integer(base=16).fill_null(0) % MODULUS).cast(pl.Int32),
        )
        .collect()
        .rechunk()
    )

    def ids(name: str) -> pl.Expr:
        entries = pl.col(name).unique(maintain_order=True)
        return pl.col(name).replace_strict(
            entries, pl.int_range(1, entries.len() + 1, dtype=pl.Int32)
        )

    table = table.with_columns(map(ids, CATEGORIES))
    for rows in table.iter_slices(BATCH_SIZE):
        yield {
            "dense": rows.select(COUNTS).to_numpy(order="c"),
            "label": rows["label"].to_numpy(),
            "sparse": rows.select(CATEGORIES).to_numpy(order="c"),
        }


CONTESTANTS = {"Headrace": with_headrace, "Polars": with_polars}


def main(name: str, task: str, paths: list[str]) -> dict[str, float | str]:
    importlib.import_module(name.lower())
    digest, rows, first_batch = hashlib.sha256(), 0, 0.0
    began, cpu_before = time.perf_counter(), time.process_time()
    for batch in CONTESTANTS[name](paths):
        first_batch = first_batch or time.perf_counter() - began
        rows += len(batch["label"])
        if task == "check":
            for key, array in sorted(batch.items()):
                digest.update(f"{key} {array.dtype} {array.shape}".encode() + array.tobytes())
    seconds = time.perf_counter() - began
    with open("/proc/self/status") as status:
        peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    return {
        "rows": rows,
        "rate": rows / seconds,
        "cpu_seconds": time.process_time() - cpu_before,
        "first_batch": first_batch,
        "megabytes": peak / 1024,
        "digest": digest.hexdigest(),
    }


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], sys.argv[2], sys.argv[3:])))
