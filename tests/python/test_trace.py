"""`headrace.trace` and HEADRACE_TRACE."""

import collections
import decimal
import json
import os
import signal
import time

import pytest

import headrace
from headrace import MapDataset, ReadOptions, _tracing
from support import run_script


def slow(element):
    time.sleep(0.001)
    return element


def events_in(path):
    return json.loads(path.read_bytes(), parse_float=decimal.Decimal)["traceEvents"]


def spans_in(path, name=None):
    return [e for e in events_in(path) if e["ph"] == "X" and name in (None, e["name"])]


def test_spans_nest_on_named_threads(tmp_path):
    path = tmp_path / "trace.json"
    with headrace.trace(path):
        dataset = MapDataset.range(60).shuffle(1).map(slow).to_iter_dataset(ReadOptions(2, 4))
        assert len(list(dataset.batch(4))) == 15
    assert {"shuffle", "map(slow)", "batch", "next"} <= {span["name"] for span in spans_in(path)}
    assert len(spans_in(path, "map(slow)")) == 60
    names = {e["tid"]: e["args"]["name"] for e in events_in(path) if e["name"] == "thread_name"}
    assert all(names[s["tid"]].startswith("grain-prefetch") for s in spans_in(path, "map(slow)"))
    open_until = collections.defaultdict(list)
    for span in sorted(spans_in(path), key=lambda span: (span["ts"], -span["dur"])):
        ends = open_until[span["tid"]]
        while ends and ends[-1] <= span["ts"]:
            ends.pop()
        assert not ends or span["ts"] + span["dur"] <= ends[-1]
        ends.append(span["ts"] + span["dur"])
    assert any(e["ph"] == "C" and e["name"] == "read-ahead bytes" for e in events_in(path))


def test_any_name_stays_text(tmp_path):
    def odd(element):
        return slow(element)

    odd.__name__ = odd.__qualname__ = 'a"\\\n\x01é]}'
    with headrace.trace(tmp_path / "trace.json"):
        list(MapDataset.range(2).map(odd))
    assert spans_in(tmp_path / "trace.json", f"map({odd.__name__})")


def test_an_error_ends_the_trace_and_another_may_follow(tmp_path):
    first, second = tmp_path / "1.json", tmp_path / "2.json"
    with pytest.raises(FileNotFoundError), headrace.trace(tmp_path / "missing" / "trace.json"):
        pytest.fail("The block ran")
    environment = dict(os.environ)
    with pytest.raises(ZeroDivisionError), headrace.trace(first):
        with pytest.raises(RuntimeError, match=r"already, in .*1\.json"), headrace.trace(second):
            pytest.fail("The block ran")
        list(MapDataset.range(3).map(slow).map(lambda x: 1 / (2 - x)))
    assert dict(os.environ) == environment
    with headrace.trace(second):
        list(MapDataset.range(5).map(slow))
    assert [len(spans_in(path, "map(slow)")) for path in (first, second)] == [3, 5]


def test_the_file_stops_at_its_limit(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(_tracing, "_MOST_BYTES", 400_000)
    with headrace.trace(tmp_path / "trace.json"):
        dataset = MapDataset.range(10_000).to_iter_dataset().map(int).batch(1)
        assert len(list(dataset)) == 10_000
    assert (tmp_path / "trace.json").stat().st_size <= 400_000
    assert spans_in(tmp_path / "trace.json")
    assert "limit of 400000 bytes" in caplog.text


def test_an_unedited_program_is_traced_with_its_workers(tmp_path):
    code = """
        import time, headrace
        def slow(element):
            time.sleep(0.001)
            return element
        dataset = headrace.MapDataset.range(20).map(slow).to_iter_dataset()
        assert len(list(dataset.mp_prefetch(headrace.MultiprocessingOptions(2)))) == 20
    """
    run_script(code, HEADRACE_TRACE=str(tmp_path / "{pid}.json"))
    (path,) = tmp_path.iterdir()
    calls = collections.Counter(span["pid"] for span in spans_in(path, "map(slow)"))
    assert list(calls.values()) == [10, 10]
    assert int(path.stem) in {span["pid"] for span in spans_in(path, "next")} - set(calls)


def test_a_killed_program_leaves_a_whole_file(tmp_path):
    code = """
        import os, pathlib, time, headrace
        list(headrace.MapDataset.range(3).map(str))
        while "map(str)" not in pathlib.Path(os.environ["HEADRACE_TRACE"]).read_text():
            time.sleep(0.01)
        os.kill(os.getpid(), 9)
    """
    run_script(code, status=-signal.SIGKILL, HEADRACE_TRACE=str(tmp_path / "trace.json"))
    assert spans_in(tmp_path / "trace.json")


def test_a_forked_child_neither_ends_the_trace_nor_adds_to_it_afterwards(tmp_path):
    code = """
        import os, sys, time, headrace
        def run(name):
            function = lambda x: time.sleep(0.001)
            function.__name__ = function.__qualname__ = name
            list(headrace.MapDataset.range(1).map(function))
        with headrace.trace(sys.argv[1]):
            if os.fork() == 0:
                run("child")
                sys.exit()
            os.wait()
            run("parent")
            wait, release = os.pipe()
            if os.fork() == 0:
                os.read(wait, 1)
                run("late")
                sys.exit()
        os.write(release, b".")
        os.wait()
    """
    run_script(code, tmp_path / "trace.json")
    names = {span["name"] for span in spans_in(tmp_path / "trace.json")}
    assert {name for name in names if name.startswith("map(")} == {"map(child)", "map(parent)"}


def test_a_child_of_a_traced_program_may_keep_a_trace_of_its_own(tmp_path):
    code = """
        import sys, headrace
        with headrace.trace(sys.argv[1]):
            list(headrace.MapDataset.range(1).map(str))
    """
    with headrace.trace(tmp_path / "parent.json"):
        run_script(code, tmp_path / "child.json")
    assert spans_in(tmp_path / "child.json", "map(str)")
    assert not spans_in(tmp_path / "parent.json")


def test_a_useless_variable_does_not_stop_the_program(tmp_path):
    result = run_script("import headrace", HEADRACE_TRACE=str(tmp_path / "missing" / "trace.json"))
    assert "HEADRACE_TRACE" in result.stderr


def test_a_path_with_a_null_character_empties_no_other_file(tmp_path):
    (tmp_path / "kept").write_text("text")
    with pytest.raises(ValueError, match="null"), headrace.trace(f"{tmp_path}/kept\0.json"):
        pass
    assert (tmp_path / "kept").read_text() == "text"
