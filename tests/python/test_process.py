"""Exits, signals, forks, leaks and memory, each in a process of its own."""

import signal
import subprocess

import pytest

import headrace
from headrace import _native, records
from support import run_script, script_command, write_array_record

PIPELINES = {
    "native": "headrace.MapDataset.range(10**6).shuffle(1).repeat().batch(100)",
    "native stream": "headrace.MapDataset.range(10**6).repeat().to_iter_dataset().batch(100)",
    "python": "headrace.MapDataset.range(10**6).map(lambda x: np.ones(9) * x).repeat().batch(9)",
    "sleeping": "headrace.MapDataset.range(10**6).map(lambda x: time.sleep(0.001) or x)",
}
each_pipeline = pytest.mark.parametrize("pipeline", PIPELINES.values(), ids=PIPELINES)

PRELUDE = """
import gc, itertools, os, sys, threading, time
import numpy as np
import headrace

def megabytes(key="VmRSS"):
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(key)) // 1024
"""


def script(*lines):
    return "\n".join([PRELUDE, *lines])


@each_pipeline
@pytest.mark.parametrize(
    ("ending", "status"), [("pass", 0), ("sys.exit(3)", 3), ("raise KeyError", 1)]
)
def test_a_script_ends_in_mid_stream(pipeline, ending, status):
    code = script(f"it = iter({pipeline})", "for _ in range(200): next(it)", ending)
    lines = run_script(code, status=status).stderr.splitlines()
    assert [line for line in lines if not line.startswith(("Traceback", " "))] == ["KeyError"] * (
        status == 1
    )


@each_pipeline
def test_a_script_ends_while_its_daemon_thread_iterates(pipeline):
    code = script(
        "def consume():",
        f"    sum(1 for _ in {pipeline})",
        "threading.Thread(target=consume, daemon=True).start()",
        "time.sleep(0.1)",
    )
    assert run_script(code).stderr == ""


@pytest.mark.parametrize("stuck", ["time.sleep(600)", "spin()"])
@pytest.mark.parametrize("threads", [0, 16])
def test_ctrl_c_while_a_function_is_stuck(stuck, threads):
    code = script(
        "def spin():",
        "    while True: pass",
        "def function(x):",
        "    print('stuck', flush=True)",
        f"    {stuck}",
        f"next(iter(headrace.MapDataset.range(99).map(function).to_iter_dataset(headrace.ReadOptions({threads}))))",
    )
    with subprocess.Popen(
        script_command(code), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        errors = process.communicate(timeout=60)[1]
    assert process.returncode == -signal.SIGINT
    assert errors.count("Traceback") == 1
    assert errors.endswith("KeyboardInterrupt\n")


@pytest.mark.parametrize("threads", [0, 16])
def test_an_interruption_loses_no_element(threads):
    run_script(
        script(
            "import signal",
            "once = {25}",
            "def function(x):",
            "    if x in once:",
            "        once.clear()",
            "        while threading.current_thread().daemon and len(seen) < 20: time.sleep(0.01)",
            "        os.kill(os.getpid(), signal.SIGINT)",
            "        time.sleep(0.3)",
            "    return x",
            "headrace._lowering.FIXED_BLOCK_SLOTS = 5",
            "ds = headrace.MapDataset.range(50).map(function)",
            f"it = iter(ds.to_iter_dataset(headrace.ReadOptions({threads})).batch(10))",
            "seen = []",
            "try:",
            "    for batch in it: seen += batch.tolist()",
            "except KeyboardInterrupt:",
            "    assert it.get_state() == {'next_index': 20}",
            "    for batch in it: seen += batch.tolist()",
            "    sys.exit(0 if seen == list(range(50)) else 1)",
            "sys.exit(2)",
        )
    )


def test_a_bound_next_keeps_its_iterator_open():
    next_number = iter(headrace.MapDataset.range(3).map(abs).to_iter_dataset()).__next__
    assert list(iter(next_number, None)) == [0, 1, 2]


def test_dropped_iterators_leave_nothing_behind(tmp_path):
    path = write_array_record(tmp_path / "data", (bytes(20_000) for _ in range(2000)))
    code = script(
        "class Trainer:",
        "    def __init__(self):",
        "        source = headrace.sources.ArrayRecordDataSource(sys.argv[1])",
        "        ds = headrace.MapDataset.source(source)",
        "        self.cycle = iter(ds.shuffle(1).map(self.parse).batch(4))",
        "        self.native = iter(ds.to_iter_dataset().batch(4))",
        "        next(self.cycle), next(self.native)",
        "    def parse(self, record):",
        "        return np.frombuffer(record, np.uint8)",
        "def use(count):",
        "    for _ in range(count):",
        "        Trainer()",
        "        gc.collect(1)",
        "    gc.collect()",
        "    for _ in range(3000):",
        "        if len(os.listdir('/proc/self/task')) <= 3: break",
        "        time.sleep(0.01)",
        "    counts = [len(os.listdir(f'/proc/self/{kind}')) for kind in ('task', 'fd')]",
        "    return *counts, megabytes()",
        "before, after = use(50), use(300)",
        "assert after[0] <= 3 and after[1] <= before[1], (before, after)",
        "assert after[2] < before[2] + 50, (before, after)",
    )
    run_script(code, path, HEADRACE_THREADS="2", HEADRACE_MEMORY="64MiB", OPENBLAS_NUM_THREADS="1")


@each_pipeline
def test_fork_after_use(pipeline):
    code = script(
        f"ds = {pipeline}",
        "it = iter(ds)",
        "for _ in range(5):",
        "    next(it)",
        "    reader, writer = os.pipe()",
        "    if (child := os.fork()) == 0:",
        "        try: next(it)",
        "        except RuntimeError as error: assert 'fork' in str(error)",
        "        else: sys.exit(2)",
        "        anew = iter(ds)",
        "        anew.set_state(it.get_state())",
        "        os.write(writer, repr(next(anew)).encode())",
        "        sys.exit(0)",
        "    assert os.waitpid(child, 0)[1] == 0",
        "    assert os.read(reader, 9999).decode() == repr(next(it))",
    )
    assert run_script(code, PYTHONWARNINGS="ignore::DeprecationWarning").stderr == ""


@pytest.fixture(scope="module")
def large_records(tmp_path_factory):
    """Small records first, so that the large ones come as a surprise."""
    sizes = [8] * 3000 + [8 << 20] * 150
    return write_array_record(
        tmp_path_factory.mktemp("large") / "data", map(bytes, sizes), "zstd:1"
    )


@pytest.mark.parametrize(
    "stages",
    [
        "ds.map(headrace.ops.DecodeRaw(None, 'uint8'))",
        "ds[3000:].map(headrace.ops.DecodeRaw(None, 'uint8')).batch(2)",
        "ds.map(lambda record: np.frombuffer(record, np.uint8) + 1)",
        "ds.map(len).map(lambda size: np.ones(size, np.uint8))",
        "headrace.MapDataset.range(3150).map(lambda i: np.ones(8 << 20 if i >= 3000 else 1, 'u1'))",
    ],
)
def test_read_ahead_stays_inside_the_budget(large_records, stages):
    if "lambda" in stages:  # Each thread's working memory is no part of the budget.
        stages += ".to_iter_dataset(headrace.ReadOptions(num_threads=2))"
    code = script(
        "ds = headrace.MapDataset.source(headrace.sources.ArrayRecordDataSource(sys.argv[1]))",
        "before = megabytes()",
        f"it = iter({stages})",
        "large = (x for x in it if x.nbytes > 8)",
        "for _ in range(3):",
        "    for _ in itertools.islice(large, 10): pass",
        "    time.sleep(0.2)",
        "print(megabytes('VmHWM') - before)",
    )
    assert (
        int(run_script(code, large_records, HEADRACE_MEMORY="64MiB", HEADRACE_THREADS="2").stdout)
        < 64 + 100
    )


def test_import_loads_no_framework():
    modules = run_script("import sys, headrace; print(*sys.modules)").stdout.split()
    assert not {"jax", "tensorflow", "torch", "pyarrow", "grain", "google"} & set(modules)


def test_only_the_entry_point_is_exported():
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", _native.__file__], text=True)
    assert [line.split()[-1] for line in symbols.splitlines()] == ["PyInit__native"]


@pytest.mark.parametrize(
    "order", ["headrace, tensorflow, jax, pyarrow", "pyarrow, jax, tensorflow, headrace"]
)
def test_loads_beside_the_frameworks(tmp_path, order):
    record = records.encode_example({"x": 7})
    paths = [
        write_array_record(tmp_path / codec, [record], codec)
        for codec in ("zstd", "brotli", "snappy")
    ]
    code = f"""
        import sys, {order}
        ds = headrace.MapDataset.source(headrace.sources.ArrayRecordDataSource(sys.argv[1:]))
        batch = ds.map(headrace.ops.ParseExample()).batch(3)[0]["x"]
        assert jax.numpy.sum(batch) == 21 and tensorflow.reduce_sum(batch) == 21
        for codec in ("zstd", "brotli", "snappy"):
            assert pyarrow.decompress(pyarrow.compress(b"abc", codec), 3, codec, True) == b"abc"
    """
    run_script(code, *paths)
