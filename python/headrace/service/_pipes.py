"""Runs of bytes over a blocking socket, in the clear or under TLS."""

from __future__ import annotations

import socket
import ssl
import threading
from collections.abc import Sequence
from typing import Any

_MOST_PARTS = 1024  # That `sendmsg` takes.
_TLS_CHUNK = 256 << 10


class Pipe:
    """One thread may read while another writes. Silence past the limit is a BlockingIOError."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection

    def read_into(self, view: memoryview) -> None:
        while view:
            # One call for a whole batch, and so one wait for the GIL.
            view = view[self._receive(view, socket.MSG_WAITALL) :]

    def read(self, size: int) -> bytes:
        data = bytearray(size)
        self.read_into(memoryview(data))
        return bytes(data)

    def write(self, parts: Sequence[Any]) -> None:
        for start in range(0, len(parts), _MOST_PARTS):
            left = list(parts[start : start + _MOST_PARTS])
            size = sum(map(len, left))
            while size := size - (sent := self._socket.sendmsg(left, (), socket.MSG_NOSIGNAL)):
                while sent >= len(left[0]):
                    sent -= len(left.pop(0))
                left[0] = memoryview(left[0])[sent:]

    def _receive(self, view: memoryview, flags: int = 0) -> int:
        if count := self._socket.recv_into(view, 0, flags):
            return count
        raise ConnectionResetError("the connection was closed")


class TlsPipe(Pipe):
    """An `SSLSocket` cannot be read and written at once, so the socket stays outside of TLS."""

    def __init__(self, connection: socket.socket, context: ssl.SSLContext, is_server: bool) -> None:
        super().__init__(connection)
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, is_server)
        self._lock = threading.Lock()
        self._scratch = memoryview(bytearray(_TLS_CHUNK))
        while True:
            try:
                self._tls.do_handshake()
                break
            except ssl.SSLWantReadError:
                self._flush()
                self._fill()
        self._flush()

    def peer_certificate(self) -> bytes:
        return self._tls.getpeercert(binary_form=True) or b""

    def read_into(self, view: memoryview) -> None:
        read: Any = self._tls.read
        while view:
            try:
                with self._lock:
                    while view:
                        if not (count := read(min(len(view), _TLS_CHUNK), view)):
                            raise ConnectionResetError("the connection was closed")
                        view = view[count:]
            except ssl.SSLWantReadError:
                self._fill()

    def write(self, parts: Sequence[Any]) -> None:
        for view in (memoryview(part) for part in parts):
            for start in range(0, len(view), _TLS_CHUNK):
                with self._lock:
                    self._tls.write(view[start : start + _TLS_CHUNK])
                if self._outgoing.pending >= _TLS_CHUNK:
                    self._flush()
        self._flush()

    def _fill(self) -> None:
        count = self._receive(self._scratch)
        with self._lock:
            self._incoming.write(self._scratch[:count])

    def _flush(self) -> None:
        with self._lock:
            data = self._outgoing.read()
        if data:
            super().write([data])
