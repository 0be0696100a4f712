import json
import os
import subprocess
import sys
import textwrap

import pytest

from support import run_script, script_command


def headrace(*arguments, status=0, **options):
    command = [sys.executable, "-m", "headrace", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=200, **options)
    assert result.returncode == status, result.stdout + result.stderr
    return result


def test_run_gives_grain_and_array_record(tmp_path):
    code = """
        import sys
        from absl import flags
        import array_record.python.array_record_data_source as data_source
        from array_record.python import array_record_module
        import grain, grain.python as flat, grain.experimental, grain.python.experimental
        from grain._src.python.dataset import dataset
        from grain._src.python.dataset.sources.tfrecord_dataset import _TFRecordReader
        import headrace

        assert grain.MapDataset is flat.MapDataset is dataset.MapDataset is headrace.MapDataset
        assert flat.MapTransform is grain.transforms.Map is headrace.transforms.Map
        assert grain.__version__ == "0.2.19"
        flags.FLAGS(["train", "--grain_num_threads_fetching_records=4"])
        writer = array_record_module.ArrayRecordWriter(sys.argv[1], "group_size:1")
        writer.write(b"record")
        writer.close()
        source = data_source.ArrayRecordDataSource(sys.argv[1])
        assert type(source) is headrace.sources.ArrayRecordDataSource and source[0] == b"record"
        try:
            import grain.tensorflow
        except ModuleNotFoundError:
            sys.exit(7)
    """
    headrace("run", *script_command(code, tmp_path / "data"), status=7)


CHILDREN = """
    import multiprocessing, subprocess, sys
    {prelude}

    def check():
        import grain
        assert grain.MapDataset.__module__.startswith("headrace")

    if __name__ == "__main__":
        check()
        child = multiprocessing.get_context("spawn").Process(target=check)
        child.start()
        child.join()
        assert child.exitcode == 0
        code = "import grain, headrace; assert grain.MapDataset is headrace.MapDataset"
        subprocess.run([sys.executable, "-c", code], check=True)
"""


def test_the_alias_reaches_child_processes(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(textwrap.dedent(CHILDREN.format(prelude="")))
    headrace("run", sys.executable, script)
    prelude = "if __name__ == '__main__': import headrace; headrace.install_as_grain()"
    script.write_text(textwrap.dedent(CHILDREN.format(prelude=prelude)))
    subprocess.run([sys.executable, script], check=True)


def test_run_passes_arguments_and_the_search_path_on():
    arguments = ["--help", "a b", "$HOME;", "--"]
    code = "import os, sys; print(sys.argv[1:], os.environ['PYTHONPATH'].split(':')[1:])"
    search_path = [*filter(None, [os.environ.get("PYTHONPATH")]), "/elsewhere"]
    environment = os.environ | {"PYTHONPATH": ":".join(search_path)}
    output = headrace("run", "--", *script_command(code, *arguments), env=environment).stdout
    assert output == f"{arguments} {search_path}\n"
    assert "no-such-program" in headrace("run", "no-such-program", status=127).stderr
    assert "headrace run python" in headrace("run", "train.py", status=127).stderr
    assert "show the first records" in headrace(status=2).stderr
    assert "name a command" in headrace("run", status=2).stderr


def test_the_doctor_says_how_to_examine_a_grain_program(tmp_path):
    (file := tmp_path / "train.py").write_text("import grain\nds = grain.MapDataset.range(9)")
    doctor = ("doctor", f"{file}:ds", "--seconds=0.2")
    assert "put `headrace run` before" in headrace(*doctor, status=2).stderr
    assert (
        "bottleneck" in headrace("run", sys.executable, "-m", "headrace", *doctor, "--json").stdout
    )


def test_installing_too_late_is_refused():
    code = "import array_record, headrace; headrace.install_as_grain()"
    assert "imported already" in run_script(code, status=1).stderr


PIPELINES = """
    {imports}
    import functools
    import numpy as np

    def same():
        ds = grain.MapDataset.range(50).seed(1).shuffle()
        return ds.random_map(lambda x, rng: {{"x": x, "noise": rng.random(3)}}).batch(4)

    def defect():
        return grain.MapDataset.source([{{"x": b"a"}}, {{"x": b"b"}}, {{"x": b"c\\0"}}]).batch(2)

    def unseeded():
        return grain.MapDataset.range(9).map(lambda _: np.random.rand())

    class WithoutRepr:
        def __len__(self):
            return 6

        def __getitem__(self, index):
            return {{"x": np.full(2, index)}}

    def loader():
        from headrace import ops
        sampler = grain.samplers.SequentialSampler(6, grain.sharding.NoSharding())
        operations = [ops.Cast("x", dtype="float32")]
        return grain.DataLoader(data_source=WithoutRepr(), sampler=sampler, operations=operations)

    def has_library(module, element):
        return element | {{"same": grain.MapDataset.__module__ == module}}

    def beyond_grain():
        from headrace import ops
        ds = grain.MapDataset.source(WithoutRepr()).apply([ops.Cast("x", dtype="float32")])
        ds = ds.map(functools.partial(has_library, grain.MapDataset.__module__)).to_iter_dataset()
        options = grain.multiprocessing.MultiprocessingOptions(1)
        return ds.distribute(processes=1).mp_prefetch(options)
"""


@pytest.fixture
def compare(tmp_path):
    def run(function, *arguments, imports="import grain", status=0):
        path = tmp_path / "my pipeline.py"
        path.write_text(textwrap.dedent(PIPELINES.format(imports=imports)))
        return headrace("compare", f"{path}:{function}", *arguments, status=status)

    return run


def test_compare_proves_a_pipeline_equal(compare):
    result = json.loads(compare("same", "--steps", 5, "--json").stdout)
    assert (result["agree"], result["steps"], result["compared_states"]) == (True, 5, True)
    assert result["grain_rate"] > 0
    assert result["headrace_rate"] > 0
    assert set(result["rate_includes_start"]) <= {"Grain", "Headrace"}


def test_compare_names_the_difference_after_the_import_has_changed(compare):
    output = compare("defect", imports="import headrace as grain", status=1).stdout
    assert "differ at step 1, in element['x']" in output
    assert "on purpose" in output


def test_compare_passes_over_the_addresses_in_a_loaders_state(compare):
    output = compare("loader").stdout
    assert "elements and states agree for 6 steps" in output
    assert "elements a second" in output


def test_compare_takes_what_grain_lacks_and_gives_grain_to_its_workers(compare):
    output = compare("beyond_grain", imports="import headrace as grain").stdout
    assert "elements and states agree for 6 steps" in output


def test_compare_notices_a_pipeline_that_is_not_deterministic(compare):
    assert "not deterministic" in compare("unseeded", status=1).stdout


def test_compare_explains_misuse(compare):
    assert "has no function absent" in compare("absent", status=2).stderr
    assert "FILE.py:FUNCTION" in headrace("compare", "pipeline.py", status=2).stderr
    assert "there is no file" in headrace("compare", "absent.py:f", status=2).stderr
