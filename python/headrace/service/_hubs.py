"""A worker's hubs, and their consumers' connections. To a consumer a hub is a `StreamRunner`."""

from __future__ import annotations

import collections
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from headrace._workers._outbox import BLOCK_BYTES
from headrace._workers._protocol import Begin, Open, Reply, Run
from headrace._workers._stream_runner import Seek
from headrace.service._hub import Hub, Reader
from headrace.service._identity import dates_of
from headrace.service._link import Json, Link, TooLarge
from headrace.service._messages import Leaving, Terms, Waiting
from headrace.service._processes import Processes
from headrace.service._relay import report_failure
from headrace.service._server import spawn
from headrace.service._window import Plan


class Hubs:
    def __init__(self, processes: Processes, window_bytes: int, on_news: Callable[[], None]):
        self.lock = threading.RLock()
        self._processes, self._window_bytes, self._on_news = processes, window_bytes, on_news
        self._hubs: dict[str, Hub] = {}
        self._has_closed = threading.Event()
        self._sweeper: threading.Thread | None = None

    def keys(self) -> list[str]:
        with self.lock:
            return list(self._hubs)

    def size(self) -> int:
        with self.lock:
            return sum(window.size for hub in self._hubs.values() for window in hub.windows)

    def serve(self, link: Link, hello: Json, terms: Terms, draining: threading.Event) -> None:
        _Session(self, link, hello, terms, draining).run()

    def enter(self, key: str, plan: Plan, reader: Reader, terms: Terms) -> Hub:
        """Under the lock."""
        if key not in self._hubs:
            self._hubs[key] = Hub(plan, self._processes, self.lock, self._room)
            self._on_news()
        self._sweeper = self._sweeper or spawn("sweep", self._keep_sweeping, terms)
        self._hubs[key].readers.append(reader)
        return self._hubs[key]

    def close(self) -> None:
        with self.lock:
            self._has_closed.set()
            for reader in (reader for hub in self._hubs.values() for reader in hub.readers):
                reader.changed.notify()

            windows = [window for hub in self._hubs.values() for window in hub.windows]
            self._hubs = {}
        if self._sweeper is not None:
            self._sweeper.join()
        for window in windows:
            window.close()

    @property
    def is_closed(self) -> bool:
        return self._has_closed.is_set()

    def _room(self) -> int:
        return self._window_bytes // max(1, sum(len(hub.windows) for hub in self._hubs.values()))

    def _keep_sweeping(self, terms: Terms) -> None:
        while not self._has_closed.wait(terms.beat):
            self._sweep(terms.lost_after)

    def _sweep(self, seconds: float) -> None:
        with self.lock:
            unread = [window for hub in self._hubs.values() for window in hub.sweep(seconds)]
            self._hubs = {key: hub for key, hub in self._hubs.items() if hub.windows or hub.readers}
        for window in unread:
            window.close()


class _Session:
    def __init__(
        self, hubs: Hubs, link: Link, hello: Json, terms: Terms, draining: threading.Event
    ) -> None:
        self._hubs, self._link, self._terms, self._draining = hubs, link, terms, draining
        self._changed = threading.Condition(hubs.lock)
        self._key = hello["key"]
        shard, self._consumers = hello["shard"]
        self._reader = Reader(shard, hello["may_skip"], dates_of(hello["files"]), self._changed)
        self._hub: Hub | None = None
        self._requests: collections.deque[tuple[Any, list[Any]]] = collections.deque()
        self._has_gone = False
        self._is_seeking = False
        self._obstacle: str | None = None

    def run(self) -> None:
        receiver = spawn("requests", self._receive_all)
        try:
            while not self._has_gone:
                self._send(self._next_message())
        finally:
            self._link.hang_up()
            receiver.join()
            with self._changed:
                if self._hub is not None:
                    self._hub.readers.remove(self._reader)
                    self._hub.look_again()

    def _receive_all(self) -> None:
        try:
            while True:
                request = self._link.receive()
                with self._changed:
                    self._requests.append(request)
                    self._changed.notify()
        except OSError:
            pass
        finally:
            with self._changed:
                self._has_gone = True
                self._changed.notify()

    def _send(self, message: Any) -> None:
        if message is None:
            self._link.send_heartbeat()
            return
        buffers: Sequence[Any] = ()
        if isinstance(message, Reply):
            buffers, message.buffers = message.buffers, ()
        try:
            self._link.send(message, buffers)
        except TooLarge as error:
            report_failure(self._link, error)
        if isinstance(message, Leaving):
            with self._changed:
                self._changed.wait_for(lambda: self._has_gone, self._terms.lost_after)

    def _next_message(self) -> Any:
        """None after a beat without one."""
        deadline = time.monotonic() + self._terms.beat
        with self._changed:
            while not self._has_gone:
                if self._draining.is_set() or self._hubs.is_closed:
                    return Leaving()
                if self._requests and self._obstacle is None and (reply := self._try_to_answer()):
                    return reply
                obstacle = self._find_obstacle()
                if obstacle != self._obstacle:
                    self._obstacle = obstacle
                    return Waiting(obstacle)
                if (seconds := deadline - time.monotonic()) <= 0:
                    break
                self._changed.wait(seconds)
        return None

    def _find_obstacle(self) -> str | None:
        reader = self._reader
        if self._hub is None or not self._requests or self._is_overtaken():
            return None
        window = reader.window
        if window is None or (self._is_seeking and window.first_state is not None):
            return None
        return self._hub.obstacle(reader)

    def _is_overtaken(self) -> bool:
        """Whether a later request makes the oldest pointless."""
        later = list(self._requests)[1:]
        return any(isinstance(each, Run) and isinstance(each.request, Seek) for each, _ in later)

    def _try_to_answer(self) -> Reply | None:
        while self._requests and not isinstance(self._requests[0][0], Run):
            message, buffers = self._requests.popleft()
            if isinstance(message, Begin):
                return Reply(None)
            if isinstance(message, Open) and self._hub is None:
                settings, lost_after = message.arguments[0], self._terms.lost_after
                plan = Plan(bytes(buffers[0]), settings, self._consumers, lost_after)
                self._hub = self._hubs.enter(self._key, plan, self._reader, self._terms)
        if not self._requests:
            return None
        run = self._requests[0][0]
        reply = Reply(run.task)
        if not (self._is_overtaken() or self._fill_in(run.request, reply)):
            return None
        self._requests.popleft()
        self._is_seeking = False
        return reply

    def _fill_in(self, request: Any, reply: Reply) -> bool:
        assert self._hub is not None
        self._hub.look_again()
        if not isinstance(request, Seek):
            return self._hub.pull(self._reader, min(request.most_bytes, BLOCK_BYTES), reply)
        if not self._is_seeking:
            self._is_seeking = True
            self._hub.seek(self._reader, request.state)
        window = self._reader.window
        assert window is not None
        reply.state = window.first_state
        reply.failure = None if reply.state else window.failure
        return bool(reply.state or reply.failure)
