"""The stores that are read with plain range requests: web servers and S3."""

import errno
import functools
import logging
import os
import re
import ssl
import time
import urllib.request
from typing import Any

import aiohttp
import fsspec
import yarl

from headrace._storage import faults
from headrace._storage.stores import Bucket, Store, Version, byte_range, content_range

_TIMEOUT = aiohttp.ClientTimeout(sock_connect=30, sock_read=30)
_LINK_SECONDS = 900
_LINK_RENEWAL_SECONDS = 300
_LINK_REST_SECONDS = 60
_MOST_LINKS = 1 << 16
_UNESCAPED = re.compile(r"[^\w.~:/?@\[\]!$&'()*+,;=%-]|%(?![0-9a-fA-F]{2})", re.ASCII)


async def new_session(**options: Any) -> aiohttp.ClientSession:
    """Unlike aiohttp's default, it limits neither the connections nor a transfer that moves."""
    if "connector" not in options:
        options["connector"] = aiohttp.TCPConnector(limit=0)
    # A redirect may lead to a signed link, which holds only as it is spelled.
    defaults = {"timeout": _TIMEOUT, "read_bufsize": 1 << 20, "requote_redirect_url": False}
    return aiohttp.ClientSession(**defaults | options)


@functools.cache
def _warn_of_no_ranges(host: str | None) -> None:
    logging.getLogger("headrace").warning(
        "%s ignores range requests, so each read downloads its file from the start", host
    )


async def _get(
    session: Any,
    link: Any,
    offset: int,
    size: int,
    expected: Version | None,
    *,
    is_bucket: bool = False,
    **options: Any,
) -> tuple[Version, list[bytes]]:
    """With no version `expected`, the bytes do not matter."""
    headers = {"Range": byte_range(offset, size), "Accept-Encoding": "identity"}
    options["headers"] = {**options.get("headers", {}), **headers}
    options["auto_decompress"] = False
    async with session.get(link, **options) as response:
        answer = response.headers
        if response.status not in (200, 206, 416):
            raise faults.Refusal(response.status, response.reason, answer.get("Retry-After", ""))
        is_encoded = answer.get("Content-Encoding", "identity") != "identity"
        # S3 repeats the header that an object was uploaded with, and gives the stored bytes.
        is_as_stored = is_bucket and response.status == 206 and response.content_length == size
        if is_encoded and not is_as_stored and response.status != 416:
            raise OSError(errno.ENOTSUP, "An answer with a Content-Encoding has no ranges")
        if not expected and response.content_type == "text/html" and not response.url.name:
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        if response.status == 200:
            if response.content_length is None:
                raise OSError(errno.ENOTSUP, "The server gives neither ranges nor a size")
            start, whole = 0, response.content_length
        elif response.status == 416 and "Content-Range" not in answer:
            start = whole = 0  # S3's answer for an empty object.
        else:
            start, whole = content_range(answer.get("Content-Range", ""))
        version = Version(whole, answer.get("ETag") or answer.get("Last-Modified", ""))
        if expected is None:
            if response.status == 206:
                await response.read()  # So that the connection can be used again.
            return version, []
        if version != expected:
            raise faults.replaced()
        if response.status == 416 or start > offset:
            raise faults.short_read(0, size)

        if start < offset:
            _warn_of_no_ranges(response.url.host)
        return version, await _cut(response.content, offset - start, size)


async def _cut(content: Any, skip: int, size: int) -> list[bytes]:
    pieces = []
    while size and (piece := await content.readany()):
        pieces.append(piece[skip : skip + size])
        skip, size = max(0, skip - len(piece)), size - len(pieces[-1])
    return pieces


class HttpStore(Store):
    async def describe(self, url: str) -> Version:
        # A signed URL allows GET, but not HEAD.
        return (await self._get(url, 0, 1, None))[0]

    async def read(self, url: str, offset: int, size: int, version: Version) -> list[bytes]:
        return (await self._get(url, offset, size, version))[1]

    async def upload(self, url: str, local: str) -> None:
        session = await self.filesystem.set_session()
        link = self._link(url)
        with open(local, "rb") as content:
            # With the length given, a server can tell an upload that was cut off.
            async with session.put(link, data=content, **self.filesystem.kwargs) as response:
                if response.status >= 300:
                    raise faults.Refusal(response.status, response.reason)

    async def _get(
        self, url: str, offset: int, size: int, expected: Version | None
    ) -> tuple[Version, list[bytes]]:
        session = await self.filesystem.set_session()
        link = self._link(url)
        return await _get(session, link, offset, size, expected, **self.filesystem.kwargs)

    def _link(self, url: str) -> Any:
        """A signature may cover the very spelling, so a query that needs no escapes is kept."""
        if "?" in url and not _UNESCAPED.search(url):
            return yarl.URL(str(url), encoded=True)
        return self.filesystem.encode_url(str(url))


def _tls_of(verify: Any) -> ssl.SSLContext | bool:
    """The authorities that botocore would trust."""
    if verify is None:
        verify = os.environ.get("AWS_CA_BUNDLE") or os.environ.get("REQUESTS_CA_BUNDLE") or True
    if isinstance(verify, bool):
        return verify
    return ssl.create_default_context(**{"capath" if os.path.isdir(verify) else "cafile": verify})


class S3Store(Bucket):
    """s3fs signs a link once for each object, since signing each request takes far more CPU.

    Where links are refused, or would get around the user's proxy or certificate, s3fs does it all.
    """

    def __init__(self, filesystem: Any) -> None:
        super().__init__(filesystem)
        self._web = fsspec.filesystem("http", get_client=new_session, skip_instance_cache=True)
        self._links: dict[str, tuple[yarl.URL, float]] = {}
        has_own_transport = filesystem.config_kwargs.keys() & {
            "proxies",
            "client_cert",
        } or urllib.request.getproxies_environment().keys() & {"http", "https"}
        tls = _tls_of(filesystem.client_kwargs.get("verify"))
        self._options: dict[str, Any] = {"is_bucket": True, "allow_redirects": False, "ssl": tls}
        self._links_from = float("inf") if has_own_transport else 0.0

    async def describe(self, url: str) -> Version:
        if not self.filesystem.split_path(url)[1] or url.endswith("/"):
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        return (await self._get(url, 0, 1, None))[0]

    async def read(self, url: str, offset: int, size: int, version: Version) -> list[bytes]:
        return (await self._get(url, offset, size, version))[1]

    async def _get(
        self, url: str, offset: int, size: int, expected: Version | None
    ) -> tuple[Version, list[bytes]]:
        if time.monotonic() < self._links_from:
            return await self._get_through_s3fs(url, offset, size, expected)
        session = await self._web.set_session()
        try:
            link = await self._link(url)
            return await _get(session, link, offset, size, expected, **self._options)
        except faults.Refusal as refusal:
            if refusal.status > 403:
                raise
        except aiohttp.ClientSSLError:
            pass
        self._links.pop(url, None)
        reply = await self._get_through_s3fs(url, offset, size, expected)
        self._links_from = time.monotonic() + _LINK_REST_SECONDS
        return reply

    async def _link(self, url: str) -> yarl.URL:
        now = time.monotonic()
        if (known := self._links.get(url)) and now < known[1]:
            return known[0]
        link = yarl.URL(await self.filesystem._url(url, expires=_LINK_SECONDS), encoded=True)
        if len(self._links) == _MOST_LINKS:
            self._links.clear()
        self._links[url] = link, now + _LINK_RENEWAL_SECONDS
        return link

    async def _get_through_s3fs(
        self, url: str, offset: int, size: int, expected: Version | None
    ) -> tuple[Version, list[bytes]]:
        bucket, key, version_id = self.filesystem.split_path(url)
        names = {"Bucket": bucket, "Key": key, **self.filesystem.req_kw}
        if version_id:
            names["VersionId"] = version_id
        if expected is None:
            head = await self.filesystem._call_s3("head_object", **names)
            return Version(head["ContentLength"], head.get("ETag", "")), []
        part = await self.filesystem._call_s3("get_object", Range=byte_range(offset, size), **names)
        try:
            if Version(content_range(part["ContentRange"])[1], part.get("ETag", "")) != expected:
                raise faults.replaced()
            return expected, [await part["Body"].read()]
        finally:
            part["Body"].close()
