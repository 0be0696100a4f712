"""Carries out the engine's transfers, on fsspec's event loop."""

import asyncio
import contextlib
import errno
import functools
import os
import resource
import select
from typing import Any

from headrace import _native
from headrace._storage import connections, faults
from headrace._storage.stores import Store, Version, in_thread
from headrace._storage.urls import url_at

_MOST_IN_FLIGHT = 256
_SHARE_OF_DESCRIPTORS = 4
_UPLOAD_WATCH_SECONDS = 0.05

_servers: list["_Server"] = []  # A parent's stays here after a fork, with its tasks.


def serve(bell: int) -> None:
    """Takes jobs whenever the eventfd `bell` rings. Called once in each process."""
    try:
        from fsspec.asyn import get_loop
    except ImportError as error:
        raise ImportError(
            "URLs need fsspec: `pip install gcsfs` for gs://, `pip install s3fs` for s3://, "
            "or `pip install 'fsspec[http]'` for https://"
        ) from error

    loop = get_loop()
    _servers.append(server := _Server(loop, bell))
    loop.call_soon_threadsafe(loop.add_reader, bell, server.answer_bell)
    os.register_at_fork(after_in_child=functools.partial(_part_from_parent, loop))


def _part_from_parent(loop: Any) -> None:
    """A child shares the loop's epoll. Closing its sockets at exit would deafen the parent."""
    if selector := getattr(loop, "_selector", None):
        with select.epoll() as own:
            os.dup2(own.fileno(), selector.fileno(), inheritable=False)


class _Server:
    def __init__(self, loop: asyncio.AbstractEventLoop, bell: int) -> None:
        self._loop = loop
        self._bell = bell
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._limit = max(1, min(_MOST_IN_FLIGHT, descriptors // _SHARE_OF_DESCRIPTORS))
        self._running: set[asyncio.Task[None]] = set()
        self._connecting: dict[object, asyncio.Future[Store]] = {}

    def answer_bell(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.eventfd_read(self._bell)
        self._take_jobs()

    def _take_jobs(self) -> None:
        for job in _native.take_store_jobs(self._limit - len(self._running)):
            task = self._loop.create_task(self._run(job))
            self._running.add(task)
            task.add_done_callback(self._replace)

    def _replace(self, task: "asyncio.Task[None]") -> None:
        self._running.discard(task)
        self._take_jobs()

    async def _run(self, job: Any) -> None:
        kind, location, *arguments = job.request()
        url = _url_at(location)
        backoff = faults.Backoff(url)
        try:
            while job.is_wanted():
                try:
                    store = connections.known_store(url) or await self._connect(url)
                    await _attempt(store, job, kind, url, *arguments)
                    backoff.succeeded()
                except Exception as error:
                    if (pause := backoff.pause_after(error)) is None:
                        raise
                    await asyncio.sleep(pause)
        except Exception as error:
            job.fail(faults.code_of(error), faults.final_error(error, url))
        except asyncio.CancelledError:
            cancelled = OSError(errno.ECANCELED, os.strerror(errno.ECANCELED))
            job.fail(errno.ECANCELED, faults.final_error(cancelled, url))
            raise

    async def _connect(self, url: str) -> Store:
        """Once for all the jobs that come together."""
        key = connections.key_of(url)
        if key not in self._connecting:
            self._connecting[key] = asyncio.ensure_future(in_thread(connections.store_of, url))
            self._connecting[key].add_done_callback(lambda _: self._connecting.pop(key))
        return await self._connecting[key]


_url_at = functools.lru_cache(maxsize=4096)(url_at)


async def _attempt(
    store: Store,
    job: Any,
    kind: Any,
    url: str,
    offset: int,
    size: int,
    whole: int,
    tag: str,
    descriptor: int,
) -> None:
    if kind == _native.JobKind.READ:
        pieces = await store.read(url, offset, size, Version(whole, tag))
        if (count := sum(map(len, pieces))) != size:
            raise faults.short_read(count, size)
        job.finish_read(pieces)
    elif kind == _native.JobKind.DESCRIBE:
        job.finish(*await store.describe(url))
    else:
        await _upload(store, job, url, f"/proc/self/fd/{descriptor}")


async def _upload(store: Store, job: Any, url: str, local: str) -> None:
    upload = asyncio.ensure_future(store.upload(url, local))
    while job.is_wanted() and not upload.done():
        await asyncio.wait([upload], timeout=_UPLOAD_WATCH_SECONDS)
    # A thread cannot be stopped, and needs the job's descriptor until it ends.
    if type(store) is not Store:
        upload.cancel()
    await upload
    job.finish(0, "")
