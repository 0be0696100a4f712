"""`headrace.beam` on Beam's portable runner, with worker processes."""

import os
import pathlib
import sys

import pytest

from convert_support import read
from headrace import records
from support import run_script

# Beam needs an older protobuf than the other tests, so `./dev` installs it apart.
BEAM_FOLDER = pathlib.Path(sys.prefix, "beam")

SCRIPT = """
    import os, sys
    import apache_beam as beam
    import headrace.beam
    from apache_beam.options.pipeline_options import PipelineOptions
    from apache_beam.testing.util import assert_that, equal_to

    headrace.install_as_grain()
    from array_record.beam import arrayrecordio, pipelines

    def options(**more):
        return PipelineOptions([], runner="FnApiRunner", **more)

    processes = options(direct_num_workers=2, direct_running_mode="multi_processing")
    args = {"input": "in/x.tfrecord*", "output": "kept/x"}
    pipeline = pipelines.convert_tf_to_arrayrecord_disk_match_shards(args, processes)
    assert not os.path.exists("kept")
    pipeline.run().wait_until_finish()

    sys.argv[1:] = ["--input", "in/*", "--output=anew/x", "--runner=FnApiRunner"]
    pipelines.convert_tf_to_arrayrecord_disk(num_shards=2).run().wait_until_finish()

    with beam.Pipeline(options=options()) as pipeline:
        paths = pipeline | headrace.beam.ConvertToArrayRecord("in/*", "kept/x", verify=True)
        assert_that(paths, equal_to([os.path.abspath(f"kept/{n}") for n in os.listdir("kept")]))
        elements = pipeline | beam.Create([b"a", b"b"])
        elements | arrayrecordio.WriteToArrayRecord("sunk/x", ".ar", num_shards=1)

    try:
        args["input"] = "in/x.tfrecord-00000*", "in/x.tfrecord-00002*", "in/x.tfrecord-00001*"
        pipelines.convert_tf_to_arrayrecord_disk_match_shards(args, options()).run()
    except Exception as error:
        print(error)
"""


def contents(folder):
    return {path.name: read(path) for path in folder.iterdir()}


@pytest.mark.skipif(not BEAM_FOLDER.exists(), reason="`./dev test` installs Beam")
def test_the_pipelines_keep_each_record_in_its_place(tmp_path, monkeypatch):
    shards = [[b"%d-%d" % (at, n) for n in range(size)] for at, size in enumerate((70, 0, 30))]
    for at, items in enumerate(shards):
        records.write(items, tmp_path / "in" / f"x.tfrecord-0000{at}-of-00003")
    monkeypatch.chdir(tmp_path)
    path = os.pathsep.join(filter(None, [str(BEAM_FOLDER), os.environ.get("PYTHONPATH")]))
    result = run_script(SCRIPT, PYTHONPATH=path)
    assert contents(tmp_path / "kept") == {
        f"x-0000{at}-of-00003.arrayrecord": items for at, items in enumerate(shards)
    }
    assert contents(tmp_path / "anew") == {
        "x-00000-of-00002.arrayrecord": shards[0][:50],
        "x-00001-of-00002.arrayrecord": shards[0][50:] + shards[2],
    }
    assert sorted(contents(tmp_path / "sunk")["x-00000-of-00001.ar"]) == [b"a", b"b"]
    assert "holds other records" in result.stdout


def test_the_missing_package_is_named():
    script = "import sys; sys.modules['apache_beam'] = None; import headrace.beam"
    assert "needs the package apache-beam" in run_script(script, status=1).stderr
