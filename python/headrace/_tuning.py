"""Python's part in self-tuning: the line for a trainer that waits, and settings to compare with."""

import contextlib
import dataclasses
import inspect
import sys
import threading
from collections.abc import Iterator
from types import FrameType

from headrace import _context, _lowering, _native, _runtime

# A trainer is told once it has waited this long, if that is a quarter of its time.
PATIENCE_SECONDS = 5.0

_once = threading.Lock()  # Whoever logs the line keeps it.


def watch(engine: _native.Iterator) -> None:
    """Has the engine report a stall, unless another pipeline is what reads it."""
    if _context.current().resources is None and not _once.locked():
        _native.watch_for_stall(engine, round(PATIENCE_SECONDS * 1e9))


def report_stall(waited_nanoseconds: int, elapsed_nanoseconds: int) -> None:
    """The engine calls this from `next`, before it gives up an element."""
    if _is_users_loop(sys._getframe().f_back) and _once.acquire(blocking=False):
        waited, elapsed = waited_nanoseconds / 1e9, elapsed_nanoseconds / 1e9
        _runtime.log_notice(
            f"The training loop has waited for input for {waited:.1f} of the last {elapsed:.1f} "
            "seconds; `print(headrace.doctor(ds))` names the slow stage and what to change.",
            None,
        )


def _is_users_loop(frame: FrameType | None) -> bool:
    """False if Headrace drives the loop, as in the doctor, a conversion or a worker process."""
    torch_data = sys.modules.get("torch.utils.data")
    if threading.current_thread() in _runtime._threads or (
        torch_data and torch_data.get_worker_info()
    ):
        return False
    # The outermost of Headrace's frames decides. An iterator of its own only passes elements on.
    is_users = True
    while frame is not None:
        if frame.f_globals.get("__name__", "").partition(".")[0] == "headrace":
            code = frame.f_code
            is_users = code.co_name == "__next__" or bool(code.co_flags & inspect.CO_GENERATOR)
        frame = frame.f_back
    return is_users


@contextlib.contextmanager
def pinned(
    *, block: int = 0, tasks_ahead: int = 0, reads_ahead: int = 0, threads: int = 0
) -> Iterator[None]:
    """For tests and benchmarks: iterators made within keep these settings. Zero is left to tune.

    Args:
        block: The positions in each block and task.
        tasks_ahead: The tasks that are made ahead of the consumer.
        reads_ahead: The reads that are started ahead of the tasks.
        threads: The threads in the user's code, though never more than `ReadOptions` allows.
    """
    resources = _native.pinned_resources(tasks_ahead, reads_ahead, threads)
    before, _lowering.FIXED_BLOCK_SLOTS = _lowering.FIXED_BLOCK_SLOTS, block
    try:
        with _context.within(dataclasses.replace(_context.current(), resources=resources)):
            yield
    finally:
        _lowering.FIXED_BLOCK_SLOTS = before
