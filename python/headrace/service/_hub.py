"""The streams with one key, and who reads where in them."""

from __future__ import annotations

import dataclasses
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from headrace._workers._protocol import Reply
from headrace._workers._stats import added
from headrace.service._processes import Processes
from headrace.service._window import Plan, Window, size_of

_MOST_BLOCK_ELEMENTS = 512
_MOST_NOTICES = 100


@dataclasses.dataclass(eq=False)
class Reader:
    shard: int
    may_skip: bool
    dates: int  # Of the stream's files, when the reader came.
    changed: threading.Condition  # Each has its own, or n readers would wake n times a round.
    window: Window | None = None
    position: int = 0
    state: bytes | None = None  # After what it was sent.
    news: Reply = dataclasses.field(default_factory=lambda: Reply(None))  # Notices and counters.
    missed: list[int] = dataclasses.field(default_factory=list)  # The consumers it was told of.


class Hub:
    """Readers that are near each other share a window. One that is left behind gets another.

    Everything is used under `lock`.
    """

    def __init__(
        self,
        plan: Plan,
        processes: Processes,
        lock: threading.RLock,
        room: Callable[[], int],
    ) -> None:
        self.readers: list[Reader] = []
        self.windows: list[Window] = []  # Oldest first.
        self._dates: weakref.WeakKeyDictionary[Window, int] = weakref.WeakKeyDictionary()
        self._plan, self._processes, self._lock = plan, processes, lock
        self._room = room  # The bytes that each window may have.
        self._last_seen = dict.fromkeys(range(plan.consumers), time.monotonic())

    def seek(self, reader: Reader, state: bytes | None) -> None:
        reader.window, reader.state = None, state
        windows = self._windows_for(reader)
        for window in windows:
            if (position := window.position_after(state)) is not None:
                reader.window, reader.position = window, position
                return
        live = [window for window in windows if window.failure is None]
        # From anywhere but the beginning, another window might lie behind it.
        may_skip = reader.may_skip and state is None
        if may_skip and (joinable := list(filter(self._still_reading, live))):
            reader.window, reader.position = joinable[0], joinable[0].first
            return
        reader.position = 0
        callbacks = self._is_wanted, self._on_block, self._on_growth
        reader.window = Window(self._plan, state, self._processes, self._lock, *callbacks)
        self.windows.append(reader.window)
        self._dates[reader.window] = reader.dates

    def _windows_for(self, reader: Reader) -> list[Window]:
        """Not those that were made from other versions of the files."""
        return [window for window in self.windows if self._dates[window] == reader.dates]

    def look_again(self) -> None:
        """A reader has come, gone or moved."""
        for window in self.windows:
            window.demand.notify()

    def pull(self, reader: Reader, most_bytes: int, reply: Reply) -> bool:
        """Fills in the reply, if there is anything for it yet."""
        self._keep_up(reader)
        window = reader.window
        assert window is not None
        if window.first_state is None and window.failure is None:
            return False
        buffers: list[Any] = []
        while reader.position < window.end and len(reply.items) < _MOST_BLOCK_ELEMENTS:
            slots, state, _ = window.rounds[reader.position - window.first]
            slot = slots[reader.shard % len(slots)]
            if reply.items and reply.size + size_of(slot) > most_bytes:
                break
            reply.items.append((slot[0], slot[1], len(slot[2]), state))
            reply.size += size_of(slot)
            buffers += slot[2]
            reader.position, reader.state = reader.position + 1, state
        reply.buffers = buffers
        if reader.position == window.end:
            reply.has_ended, reply.state = window.end_state is not None, window.end_state
            reply.failure = None if reply.items else window.failure
        if not (reply.items or reply.has_ended or reply.failure):
            return False
        news, reader.news = reader.news, Reply(None)
        reply.notices = (*news.notices, *self._notice_of_missing(reader, window))
        reply.stages, reply.counts = news.stages, news.counts
        self._trim(window)
        return True

    def _keep_up(self, reader: Reader) -> None:
        window = reader.window
        assert window is not None
        if reader.position < window.first:
            if reader.may_skip:
                reader.position = window.first
            else:
                self.seek(reader, reader.state)
        elif len(self.windows) > 1 and window.position_after(reader.state) == reader.position:
            # Readers gather in whichever window is further on, or else in the older.
            ahead = window.end - reader.position
            older = self.windows[: self.windows.index(window)]
            for other in self._windows_for(reader):
                if (position := other.position_after(reader.state)) is not None:
                    lead = other.end - position - ahead
                    if lead > 0 or (lead == 0 and other in older):
                        reader.window, reader.position = other, position
                        return

    def _readers_of(self, window: Window) -> list[Reader]:
        return [reader for reader in self.readers if reader.window is window]

    def _still_reading(self, window: Window) -> list[Reader]:
        """A reader that has had it all, such as that of a job's last epoch, sets no pace."""
        readers = self._readers_of(window)
        return [each for each in readers if not window.is_finished or each.position < window.end]

    def _absent(self) -> list[int]:
        present = {reader.shard for reader in self.readers}
        return [shard for shard in range(self._plan.consumers) if shard not in present]

    def _holding_back(self, window: Window) -> list[int]:
        """The consumers that need the oldest round. Of several jobs' the quickest counts."""
        readers = self._still_reading(window)
        have_passed = {reader.shard for reader in readers if reader.position > window.first}
        behind = {reader.shard for reader in readers} - have_passed
        return sorted({*behind, *self._absent()})

    def _trim(self, window: Window) -> None:
        room = self._room()
        while window.size > room and window.rounds and not self._holding_back(window):
            window.drop_oldest()

    def _is_wanted(self, window: Window) -> bool:
        self._trim(window)
        has_room = window.size <= self._room()
        return has_room and any(r.position == window.end for r in self._readers_of(window))

    def _on_growth(self, window: Window) -> None:
        for reader in self._readers_of(window):
            reader.changed.notify()

    def _on_block(self, window: Window, block: Reply) -> None:
        for news in (reader.news for reader in self._readers_of(window)):
            news.notices = (*news.notices, *block.notices)[-_MOST_NOTICES:]
            if block.stages:
                before = news.counts if news.stages == block.stages else {}
                news.stages, news.counts = block.stages, added(before, block.counts)

    def obstacle(self, reader: Reader) -> str | None:
        """Why a reader that has had everything can get no more."""
        if reader.window is None or reader.position != reader.window.end:
            return None
        self._keep_up(reader)  # Another window may have got further meanwhile.
        window = reader.window
        if window.is_finished or reader.position < window.end:
            return None
        if window.size <= self._room():
            return window.obstacle and f"at the stream's hub, {window.obstacle}"
        absent = self._absent()
        shards = absent or self._holding_back(window)
        return self._name(shards, "missing" if absent else "far behind") if shards else None

    def _notice_of_missing(self, reader: Reader, window: Window) -> list[str]:
        now = time.monotonic()
        self._last_seen.update((each.shard, now) for each in self.readers)
        missing = [s for s, seen in self._last_seen.items() if now - seen > self._plan.lost_after]
        is_news, reader.missed = not set(missing) <= set(reader.missed), missing
        if not is_news or window.is_finished:
            return []
        return [
            f"The stream goes on until its window is full, but {self._name(missing, 'missing')}."
        ]

    def _name(self, shards: list[int], condition: str) -> str:
        noun, verb = ("consumer", "is") if len(shards) == 1 else ("consumers", "are")
        numbers = ", ".join(map(str, shards))
        hint = " (a host with a different pipeline counts as such)" * (condition == "missing")
        return f"{noun} {numbers} of {self._plan.consumers} {verb} {condition}{hint}"

    def sweep(self, seconds: float) -> list[Window]:
        """Gives up the windows that nobody reads. The last stays a while, for latecomers."""
        now = time.monotonic()
        for window in self.windows:
            window.last_used = now if self._readers_of(window) else window.last_used
        latest = max(self.windows, key=lambda window: window.last_used, default=None)
        unread = [
            window
            for window in self.windows
            if not self._readers_of(window)
            and (window is not latest or window.failure or now - window.last_used > seconds)
        ]
        self.windows = [window for window in self.windows if window not in unread]
        return unread
