"""A web server for a folder that adds a delay to every request: `slow_store.py FOLDER SECONDS`.

It prints its port, and ends with its standard input. It does the least it can, since it shares the
machine with the client that is measured.
"""

import asyncio
import functools
import os
import re
import sys
from typing import Any

_REQUEST = re.compile(rb"GET /([\w/-]+(?:\.\w+)*)[ ?].*?range: bytes=(\d+)-(\d+)", re.I | re.S)
_MISSING = b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n"


@functools.cache
def _open(path: str) -> tuple[int, int]:
    descriptor = os.open(path, os.O_RDONLY)
    return descriptor, os.fstat(descriptor).st_size


def _answer(folder: str, request: bytes) -> bytes:
    found = _REQUEST.match(request)
    if not found or not os.path.isfile(path := os.path.join(folder, found[1].decode().lstrip("/"))):
        return _MISSING
    descriptor, size = _open(os.path.realpath(path) if os.path.islink(path) else path)
    first, last = int(found[2]), min(int(found[3]), size - 1)
    head = (
        f'HTTP/1.1 206 Partial Content\r\nETag: "{size}"\r\nContent-Length: {last + 1 - first}\r\n'
        f"Content-Range: bytes {first}-{last}/{size}\r\n\r\n"
    )
    return head.encode() + os.pread(descriptor, last + 1 - first, first)


class _Connection(asyncio.Protocol):
    def __init__(self, folder: str, delay: float) -> None:
        self._folder, self._delay, self._request = folder, delay, b""

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._request += data
        if self._request.endswith(b"\r\n\r\n"):
            asyncio.get_running_loop().call_later(self._delay, self._reply, self._request)
            self._request = b""

    def _reply(self, request: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(_answer(self._folder, request))


async def _serve(folder: str, delay: float) -> None:
    server = await asyncio.get_running_loop().create_server(
        lambda: _Connection(folder, delay), "127.0.0.1", 0, backlog=1024
    )
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(_serve(sys.argv[1], float(sys.argv[2])))
