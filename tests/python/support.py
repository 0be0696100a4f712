"""What many tests need."""

import contextlib
import os
import subprocess
import sys
import textwrap
import time

import numpy as np

from headrace import _lowering, records


def assert_same(actual, expected):
    """Equal in types, key order, dtypes, shapes and values."""
    if isinstance(expected, np.ndarray):
        assert isinstance(actual, np.ndarray), (actual, expected)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), (actual, expected)
        np.testing.assert_array_equal(actual, expected)
        return
    assert type(actual) is type(expected), (actual, expected)
    if isinstance(expected, dict):
        assert list(actual) == list(expected)
        actual, expected = list(actual.values()), list(expected.values())
    if isinstance(expected, list | tuple):
        assert len(actual) == len(expected), (actual, expected)
        for one, other in zip(actual, expected, strict=True):
            assert_same(one, other)
    else:
        assert actual == expected or (actual != actual and expected != expected)


@contextlib.contextmanager
def block_size(slots):
    """Iterators made meanwhile use blocks of just this size; zero leaves it to the engine."""
    before, _lowering.FIXED_BLOCK_SLOTS = _lowering.FIXED_BLOCK_SLOTS, slots
    try:
        yield
    finally:
        _lowering.FIXED_BLOCK_SLOTS = before


def write_array_record(path, items, options=""):
    with records.ArrayRecordWriter(path, options) as writer:
        for item in items:
            writer.write(item)
    return str(path)


def script_command(code, *arguments):
    return [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]


def run_script(code, *arguments, status=0, **environment):
    """Runs Python code in a process of its own, which must end with `status`."""
    result = subprocess.run(
        script_command(code, *arguments),
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)
