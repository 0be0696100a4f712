"""Versions and ranges of objects, through fsspec's file systems."""

import asyncio
import concurrent.futures
import contextlib
import errno
import functools
import os
import posixpath
import re
import secrets
import threading
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from headrace._storage import faults

T = TypeVar("T")

# What file systems call the part of an object's details that changes with it; the surest first.
_TAGS = (
    *("generation", "ETag", "etag", "version_id", "blob_id", "sha", "md5", "CRC"),
    *("mtime", "LastModified", "last_modified", "modified", "modify", "updated", "created"),
)
_BLOCKING_CALLS = 64
# Each has one cursor or one connection for all its calls, which threads would mix up.
_NOT_FOR_THREADS = {"AbstractArchiveFileSystem", "FTPFileSystem", "SFTPFileSystem"}

# By process and file system, which the stores of an archive's members may share.
_locks: dict[tuple[int, int], threading.Lock] = {}


class Version(NamedTuple):
    size: int
    tag: str


def version_in(details: Mapping[str, Any]) -> Version:
    tag = next((details[key] for key in _TAGS if details.get(key)), "")
    if details["size"] is None:
        raise OSError(errno.ENOTSUP, "The file system gives no size")
    return Version(int(details["size"]), str(tag))


@functools.cache
def _threads(process: int) -> concurrent.futures.Executor:
    return concurrent.futures.ThreadPoolExecutor(_BLOCKING_CALLS, "headrace-store")


def in_thread(function: Callable[..., T], *arguments: Any) -> Awaitable[T]:
    return asyncio.get_running_loop().run_in_executor(_threads(os.getpid()), function, *arguments)


def _is_for_threads(filesystem: Any) -> bool:
    inner = vars(filesystem).get("fs")  # Of a wrapper, such as a cache.
    names = {kind.__name__ for kind in type(filesystem).__mro__}
    return not names & _NOT_FOR_THREADS and (inner is None or _is_for_threads(inner))


class Store:
    """Any file system, by its blocking methods. The coroutines run on fsspec's event loop."""

    has_folders = True

    def __init__(self, filesystem: Any, only_path: str | None = None) -> None:
        self.filesystem = filesystem
        self._only_path = only_path
        self.turn: contextlib.AbstractContextManager[Any] = contextlib.nullcontext()
        if not _is_for_threads(filesystem):
            self.turn = _locks.setdefault((os.getpid(), id(filesystem)), threading.Lock())

    def path_of(self, url: str) -> str:
        path = self._only_path
        return str(self.filesystem._strip_protocol(url)) if path is None else path

    async def describe(self, url: str) -> Version:
        return await in_thread(self._in_turn, self._describe, self.path_of(url))

    async def read(self, url: str, offset: int, size: int, version: Version) -> list[bytes]:
        """The range of that very version, in pieces."""
        return await in_thread(self._in_turn, self._read, self.path_of(url), offset, size, version)

    async def upload(self, url: str, local: str) -> None:
        """Replaces the object all at once."""
        await in_thread(self._in_turn, self._upload, self.path_of(url), local)

    def _in_turn(self, method: Callable[..., T], *arguments: Any) -> T:
        with self.turn:
            return method(*arguments)

    def _read(self, path: str, offset: int, size: int, version: Version) -> list[bytes]:
        content = self.filesystem.cat_file(path, start=offset, end=offset + size)
        if self._describe(path) != version:
            raise faults.replaced()
        return [bytes(content)]

    def _describe(self, path: str) -> Version:
        self.filesystem.invalidate_cache(posixpath.dirname(path))
        details = self.filesystem.info(path)
        if details["type"] == "directory":
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        return version_in(details)

    def _upload(self, path: str, local: str) -> None:
        hidden = posixpath.join(
            posixpath.dirname(path), f".headrace-{secrets.token_hex(8)}.partial"
        )
        try:
            self.filesystem.put_file(local, hidden)
            self.filesystem.mv(hidden, path)
        except Exception:
            if self.filesystem.exists(hidden):
                self.filesystem.rm_file(hidden)
            raise


class Bucket(Store):
    """A store where an upload is atomic by itself, and a folder is only the start of names."""

    has_folders = False

    async def upload(self, url: str, local: str) -> None:
        await self.filesystem._put_file(local, self.path_of(url))


class GcsStore(Bucket):
    async def describe(self, url: str) -> Version:
        bucket, key, generation = self.filesystem.split_path(url)
        if not key or url.endswith("/"):
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        details = await self.filesystem._call(
            "GET", "b/{}/o/{}", bucket, key, json_out=True, generation=generation
        )
        if details.get("contentEncoding") == "gzip":
            raise OSError(errno.ENOTSUP, "An object with Content-Encoding gzip has no ranges")
        return version_in(details)

    async def read(self, url: str, offset: int, size: int, version: Version) -> list[bytes]:
        try:
            headers, content = await self.filesystem._call(
                "GET",
                self.filesystem.url(url),
                headers={"Range": byte_range(offset, size)},
                ifGenerationMatch=version.tag,
            )
        except FileExistsError:  # gcsfs's word for a failed condition.
            raise faults.replaced() from None
        # Emulators ignore the condition, and leave the header out.
        if (headers.get("x-goog-generation") or (await self.describe(url)).tag) != version.tag:
            raise faults.replaced()
        return [content]


def byte_range(offset: int, size: int) -> str:
    return f"bytes={offset}-{offset + size - 1}"


def content_range(header: str) -> tuple[int, int]:
    """Where the part begins, and the size of the whole."""
    found = re.fullmatch(r"bytes (?:([0-9]+)--?[0-9]+|\*)/([0-9]+)", header)
    if not found:
        raise OSError(errno.EPROTO, f"The store gave no size in its Content-Range, {header!r}")
    return int(found[1] or 0), int(found[2])
