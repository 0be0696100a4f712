"""Checks an installed wheel, in an environment that has nothing else."""

import pathlib
import sys
import tempfile

import numpy as np

import headrace
from headrace import ops, records

package = pathlib.Path(headrace.__file__).parent
assert package.is_relative_to(sys.prefix), package
assert (package / "py.typed").exists()

bundled = ("brotli", "highwayhash", "hwy", "isal", "snappy", "uring", "xxhash", "zstd")
for line in pathlib.Path("/proc/self/maps").read_text().splitlines():
    if any(f"/lib{name}" in line for name in bundled):
        assert "headrace.libs" in line, f"The wheel needs a library of the system's: {line}"

with tempfile.TemporaryDirectory() as folder:
    for options in ("zstd:3", "brotli:6", "snappy"):
        with records.ArrayRecordWriter(f"{folder}/data", options) as writer:
            for i in range(100):
                writer.write(records.encode_example({"x": i}))
        ds = headrace.MapDataset.source(headrace.sources.ArrayRecordDataSource(f"{folder}/data"))
        ds = ds.shuffle(1).map(ops.ParseExample({"x": ops.Feature("int64")})).batch(8)
        assert sorted(np.concatenate([batch["x"] for batch in ds])) == list(range(100))
