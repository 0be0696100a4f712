"""Messages between two processes of one machine, in anonymous shared memory unless they are tiny.

Each packet on the socket names a segment of the sender's, and brings its descriptor along the first
time. The receiver hands segments back for reuse, since fresh pages are slow.
"""

from __future__ import annotations

import array
import collections
import contextlib
import itertools
import os
import pickle
import socket
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from headrace import _native
from headrace._workers._frames import Frame, aligned, parts_of

T = TypeVar("T")

_MOST_INLINE_BYTES = 4 << 10
_MOST_PACKET_BYTES = 16 << 10
_MOST_NUMBERS_IN_PACKET = 256
_SMALLEST_SEGMENT = 256 << 10
_MOST_SPARE_SEGMENTS = 8

# A peer would never see the end of a socket that a forked child holds open.
closed_in_forks: weakref.WeakSet[Channel | socket.socket] = weakref.WeakSet()
_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


def _leave_to_parent() -> None:
    for each in list(closed_in_forks):
        each.close()


os.register_at_fork(
    before=_count_fork, after_in_parent=_count_fork, after_in_child=_leave_to_parent
)


def socket_pair() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def _drain(queue: collections.deque[T]) -> Iterator[T]:
    for _ in range(min(len(queue), _MOST_NUMBERS_IN_PACKET)):
        yield queue.popleft()


def _hand_back(returned: collections.deque[tuple[int, bool]], number: int, forks: int) -> None:
    # A child that was forked meanwhile still sees these pages, so they must never change.
    returned.append((number, forks == _forks))


class Channel:
    """A `Transport`. Any thread may send, and one may receive."""

    def __init__(self, connection: socket.socket, reuses_memory: bool) -> None:
        self._socket = connection
        self._reuses_memory = reuses_memory
        self._sending = threading.Lock()
        self._numbers = itertools.count()
        self._ours: dict[int, memoryview] = {}
        self._spare: list[int] = []
        self._came_back: collections.deque[tuple[int, bool]] = collections.deque()
        self._retired: collections.deque[int] = collections.deque()
        self._theirs: dict[int, memoryview] = {}
        self._returned: collections.deque[tuple[int, bool]] = collections.deque()
        closed_in_forks.add(self)

    def fileno(self) -> int:
        return self._socket.fileno()

    def hang_up(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()
        self._ours.clear()
        self._theirs.clear()

    def send(self, message: Any, buffers: Sequence[Any] = ()) -> None:
        parts = parts_of(message, buffers)
        starts = list(itertools.accumulate((aligned(len(part)) for part in parts), initial=0))
        size = starts.pop()
        with self._sending, contextlib.ExitStack() as cleanup:
            number, inline, rights = None, None, []
            if size <= _MOST_INLINE_BYTES:
                body = memoryview(inline := bytearray(size))
            elif (number := self._spare_segment(size)) is not None:
                body = self._ours[number]
            else:
                descriptor = _native.anonymous_file()
                cleanup.callback(os.close, descriptor)
                rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [descriptor]))]
                number, body = self._new_segment(descriptor, size)
            for start, part in zip(starts, parts, strict=True):
                body[start : start + len(part)] = part
            news = list(_drain(self._returned)), list(_drain(self._retired))
            packet = pickle.dumps((number, inline, len(parts[0]), size, *news), 5)
            with contextlib.suppress(ConnectionError):
                self._socket.sendmsg([packet], rights, socket.MSG_NOSIGNAL)

    def receive(self) -> tuple[Any, list[Any]]:
        return self.receive_frame().unpack()

    def receive_frame(self) -> Frame:
        packet, segment = self._receive_packet()
        number, inline, head_size, size, returned, retired = pickle.loads(packet)
        self._came_back.extend(returned)
        if segment is not None and number is not None:
            self._theirs[number] = segment
        body = memoryview(inline) if inline is not None else segment or self._theirs[number]
        for gone in retired:
            del self._theirs[gone]

        # NumPy makes this the base of every array that is derived from a part of it.
        lease = np.frombuffer(body, np.uint8, size)
        if number is not None:
            weakref.finalize(lease, _hand_back, self._returned, number, _forks).atexit = False
        return Frame(head_size, lease)

    def _receive_packet(self) -> tuple[bytes, memoryview | None]:
        while True:
            # A reset is reported ahead of the packets that the peer had still sent.
            with contextlib.suppress(ConnectionResetError):
                packet, rights, flags, _ = self._socket.recvmsg(
                    _MOST_PACKET_BYTES, socket.CMSG_SPACE(4), socket.MSG_CMSG_CLOEXEC
                )
                break
        if not packet:
            raise EOFError
        if flags & socket.MSG_CTRUNC:
            raise OSError("No file descriptor is free to receive shared memory; see `ulimit -n`.")
        if not rights:
            return packet, None
        (descriptor,) = array.array("i", rights[0][2])
        try:
            return packet, memoryview(_native.map_shared(descriptor, os.fstat(descriptor).st_size))
        finally:
            os.close(descriptor)

    def _spare_segment(self, size: int) -> int | None:
        for number, is_reusable in _drain(self._came_back):
            self._spare.append(number) if is_reusable else self._retire(number)
        while len(self._spare) > _MOST_SPARE_SEGMENTS:
            self._retire(self._spare.pop(0))
        for number in reversed(self._spare):
            if size <= len(self._ours[number]) <= max(4 * size, _SMALLEST_SEGMENT):
                self._spare.remove(number)
                return number
        return None

    def _new_segment(self, descriptor: int, size: int) -> tuple[int | None, memoryview]:
        # Pages that are never written cost nothing.
        capacity = max(_SMALLEST_SEGMENT, 1 << size.bit_length())
        os.ftruncate(descriptor, capacity)
        segment = memoryview(_native.map_shared(descriptor, capacity))
        if not self._reuses_memory:
            return None, segment
        self._ours[number := next(self._numbers)] = segment
        return number, segment

    def _retire(self, number: int) -> None:
        del self._ours[number]
        self._retired.append(number)
