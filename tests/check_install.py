"""Checks an installed wheel, in an environment that has nothing else."""

import base64
import importlib
import pathlib
import subprocess
import sys
import tempfile

import numpy as np

import headrace
from headrace import ops, records

package = pathlib.Path(headrace.__file__).parent
assert package.is_relative_to(sys.prefix), package
assert (package / "py.typed").exists()

bundled = "brotli highwayhash hwy isal jpeg png simdjson snappy uring utf8proc webp xxhash zstd"
for line in pathlib.Path("/proc/self/maps").read_text().splitlines():
    if any(f"/lib{name}" in line for name in bundled.split()):
        assert "headrace.libs" in line, f"The wheel needs a library of the system's: {line}"

with tempfile.TemporaryDirectory() as folder:
    for options in ("zstd:3", "brotli:6", "snappy"):
        with records.ArrayRecordWriter(f"{folder}/data", options) as writer:
            for i in range(100):
                writer.write(records.encode_example({"x": i}))
        ds = headrace.MapDataset.source(headrace.sources.ArrayRecordDataSource(f"{folder}/data"))
        ds = ds.shuffle(1).map(ops.ParseExample({"x": ops.Feature("int64")})).batch(8)
        assert sorted(np.concatenate([batch["x"] for batch in ds])) == list(range(100))

    pipeline = pathlib.Path(folder, "pipeline.yaml")
    pipeline.write_text("source:\n  CsvDataSource: table.csv\nstages:\n  - batch: 2\n")
    pathlib.Path(folder, "table.csv").write_text("x\n1\n3\n")
    table = headrace.load_pipeline(pipeline)
    assert table.cache().snapshot(f"{folder}/kept")[0]["x"].tolist() == [1, 3]
    command = pathlib.Path(sys.prefix, "bin", "headrace")
    for arguments in (
        ["doctor", pipeline, "--seconds=0.5", f"--html={folder}/page.html"],
        ["run", sys.executable, "-c", "import grain.python, array_record.python"],
    ):
        subprocess.run([command, *arguments], check=True, stdout=subprocess.DEVNULL)

for module in ("experimental", "multiprocessing", "python", "service"):
    importlib.import_module(f"headrace.{module}")

png = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAIAAAACCAIAAAD91JpzAAAAFklEQVR42mPk"
    "EpFjYGBgYmBgYGBgAAAC5gBAXnlobAAAAABJRU5ErkJggg=="
)
assert ops.Resize(None, 1)(ops.DecodeImage(None)(png)).tolist() == [[[10, 20, 30]]]
