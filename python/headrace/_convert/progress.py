"""The line that tells how far a conversion has come."""

import sys
import threading
import time

_SECONDS_BETWEEN_LOG_LINES = 10


class Progress:
    """Any thread may count. One shows: in place on a terminal, and now and then in a log."""

    def __init__(self, shards: int, is_shown: bool) -> None:
        self._shards, self._is_shown = shards, is_shown
        self._lock = threading.Lock()
        self._done = self._records = self._bytes = 0
        self._began = self._shown = time.monotonic()

    def count(self, records: int = 0, size: int = 0, shards: int = 0) -> None:
        with self._lock:
            self._records += records
            self._bytes += size
            self._done += shards

    def show(self, is_last: bool = False) -> None:
        if not self._is_shown:
            return
        now = time.monotonic()
        megabytes = self._bytes / 1e6
        line = (
            f"{self._done} of {self._shards} shards, {self._records:,} records written, "
            f"{megabytes:,.0f} MB, {megabytes / max(now - self._began, 1e-3):,.0f} MB/s"
        )
        if sys.stderr.isatty():
            print(f"\r{line}\x1b[K", end="\n" if is_last else "", file=sys.stderr, flush=True)
        elif is_last or now - self._shown >= _SECONDS_BETWEEN_LOG_LINES:
            self._shown = now
            print(line, file=sys.stderr, flush=True)
