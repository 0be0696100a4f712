"""A snapshot warns when the Python code that made it has changed."""

import sys
import types

import pytest

from headrace import MapDataset
from headrace._snapshot import code
from support import run_script

_PIPELINE = '''
import argparse, dataclasses, functools, logging, re, threading
import numpy as np
import headrace
from headrace import MapDataset

SCALE = 2
FLAGS = argparse.Namespace(offset=3)
TABLE = np.arange(4)
WORDS = {"one", "two", "three"}
PATTERN = re.compile("a+")
lock, log = threading.Lock(), logging.getLogger("mine")
UNUSED = 1

@functools.cache
def helper(number):
    """Does little."""
    return number + 5 if number < 9 else helper(number - 1)

def outer(bias):
    def inner(number, power, default=7):
        with lock:
            log.debug("%s", PATTERN)
        return sum(helper(number) * SCALE for _ in WORDS) + bias + FLAGS.offset + int(TABLE[0])
    return inner

@dataclasses.dataclass
class Shift(headrace.transforms.Map):
    by: int
    def map(self, number):
        return self.shifted(number)
    def shifted(self, number):
        return number + self.by + 13

class Source:
    def __init__(self, path):
        self.path = path
    def __len__(self):
        return 3
    def __getitem__(self, index):
        return index + 17

ds = MapDataset.source(Source("train")).map(functools.partial(outer(11), power=1)).map(Shift(19))
ds = headrace.experimental.InterleaveIterDataset([ds], cycle_length=1)
'''


def pipeline(text, monkeypatch):
    module = types.ModuleType("users_pipeline")
    module.__file__ = "/project/users_pipeline.py"
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec(text, vars(module))
    return module.ds


@pytest.mark.parametrize(
    ("old", "new", "stage"),
    [
        ("+ bias", "- bias", "inner"),
        ("SCALE = 2", "SCALE = 2.0", "inner"),
        ("offset=3", "offset=4", "inner"),
        ("arange(4)", "arange(1, 5)", "inner"),
        ('"two"', '"four"', "inner"),
        ('"a+"', '"b+"', "inner"),
        ("number + 5", "number + 6", "inner"),
        ("default=7", "default=8", "inner"),
        ("outer(11)", "outer(12)", "inner"),
        ("power=1", "power=2", "inner"),
        ("+ 13", "+ 14", "Shift"),
        ("Shift(19)", "Shift(20)", "Shift"),
        ("+ 17", "+ 18", "Source"),
        ('"train"', '"test"', "Source"),
        ("UNUSED = 1", "\n\n# A remark\nUNUSED = 2", None),
        ("Does little.", "Does a little.", None),
    ],
)
def test_a_change_is_told_of(tmp_path, monkeypatch, caplog, old, new, stage):
    elements = list(pipeline(_PIPELINE, monkeypatch).snapshot(tmp_path))
    assert old in _PIPELINE
    assert list(pipeline(_PIPELINE.replace(old, new), monkeypatch).snapshot(tmp_path)) == elements
    assert f"the code of {stage}, or a value" in caplog.text if stage else caplog.text == ""


def test_another_process_finds_no_change(tmp_path):
    script = f"{_PIPELINE}\nimport sys\nds.snapshot(sys.argv[1])"
    for seed in "12":
        assert run_script(script, tmp_path, PYTHONHASHSEED=seed).stderr == ""


def test_a_function_of_another_module_counts(monkeypatch):
    helpers = types.ModuleType("helpers")
    helpers.__file__, helpers.clean = "/project/helpers.py", str
    monkeypatch.setitem(globals(), "helpers", helpers)
    ds = MapDataset.range(3).map(eval("lambda number: helpers.clean(number)", globals()))
    before = code.digests_of(ds)
    helpers.clean = int
    assert code.digests_of(ds) != before


def test_another_python_is_not_compared(tmp_path, monkeypatch, caplog):
    MapDataset.range(3).map(lambda number: 1).snapshot(tmp_path)
    monkeypatch.setattr(code, "SCHEME", "another")
    assert list(MapDataset.range(3).map(lambda number: 2).snapshot(tmp_path)) == [1, 1, 1]
    assert caplog.text == ""
