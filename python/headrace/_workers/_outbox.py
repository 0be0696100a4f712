"""Collects the reply to one task, in a worker."""

from __future__ import annotations

import collections
import threading
import time
from typing import Any

from headrace._errors import unskippable
from headrace._workers._failures import pack_error
from headrace._workers._pickling import Packer
from headrace._workers._protocol import Reply, Transport

BLOCK_BYTES = 2 << 20

obstacle: str | None = None  # For every reply of this process.


class Outbox:
    """Elements are pickled at once, since the user's code may go on to change them."""

    def __init__(self, transport: Transport, task: int | None, notices: collections.deque[str]):
        self.reply = Reply(task)
        self.size = 0  # Of all that was added, sent or not.
        self.began = time.perf_counter()
        self._cpu_began = time.process_time()
        self._transport = transport
        self._notices = notices
        self._lock = threading.Lock()
        self._is_sent = False
        self._obstacle_told: str | None = None
        self._buffers: list[Any] = []
        self._borrowed: list[Any] = []
        self._packer = Packer(self._borrowed)

    def add(self, element: Any, state: Any, most_bytes: int = BLOCK_BYTES) -> None:
        """Once `size` has reached `most_bytes`, no user's code may run before `send`."""
        borrowed = self._borrowed
        try:
            data = self._packer.pack(element)
        except Exception as error:
            borrowed.clear()
            note = f"A worker process could not pickle an element: a {type(element).__name__}."
            self.add_error(unskippable(error, note), state)
            return
        size = len(data) + sum(map(len, borrowed))
        self.size += size
        with self._lock:
            self._buffers += borrowed if self.size >= most_bytes else map(bytes, borrowed)
            self.reply.items.append((False, data, len(borrowed), state))
            self.reply.size += size
        borrowed.clear()

    def add_error(self, error: BaseException, state: Any) -> None:
        if isinstance(error, SystemExit | KeyboardInterrupt):
            raise error  # It ends the worker. In the client it would pass for a signal.
        data = pack_error(error)
        self.size += len(data)
        with self._lock:
            self.reply.items.append((True, data, 0, state))
            self.reply.size += len(data)

    def send_so_far(self) -> None:
        """For any thread."""
        with self._lock:
            if not self._is_sent and (self.reply.items or self._obstacle_told != obstacle):
                partial = Reply(self.reply.task, self.reply.items, self.reply.size, is_partial=True)
                self._send(partial)

    def send(self) -> None:
        self.reply.seconds = time.perf_counter() - self.began
        self.reply.cpu_seconds = time.process_time() - self._cpu_began
        with self._lock:
            self._is_sent = True
            self._send(self.reply)

    def _send(self, reply: Reply) -> None:
        try:
            while True:
                reply.notices = (*reply.notices, self._notices.popleft())
        except IndexError:
            pass
        reply.obstacle = self._obstacle_told = obstacle
        self._transport.send(reply, self._buffers)
        self._buffers, self.reply.items, self.reply.size = [], [], 0
